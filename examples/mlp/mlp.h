/* The data and the model of the training example. Neither knows about ranks: that is all in train.c. */
#ifndef MLP_H
#define MLP_H

#include <stddef.h>
#include <stdint.h>

enum { PIXELS = 28 * 28, CLASSES = 10, BATCH = 128, LAYERS = 3, TENSORS = 2 * LAYERS };

/* Ends the whole job. */
void die(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Zeroed, and never NULL. */
void *allocate(size_t count, size_t size);

typedef struct dataset {
    int count;
    uint8_t *images, *labels;
} dataset;

/* Reads the IDX files of `part` ("train" or "t10k") from `folder`, gzipped or not. */
dataset dataset_load(const char *folder, const char *part);
void dataset_free(dataset *data);

/* Puts 0 to count - 1 in a random order, which depends on `seed` alone. */
void shuffle(int *order, int count, uint64_t seed);

/* From [0, 1). The state is its own seed. */
double uniform(uint64_t *state);

typedef struct parameter {
    int count;
    float *values;
    float *velocity; /* This rank's gradients, summed with momentum. */
    float *update;   /* Room for the mean of all ranks' velocities. */
} parameter;

typedef struct model {
    int widths[LAYERS + 1];
    parameter tensors[TENSORS]; /* Each layer's weights, then its biases. */
    float *activations[LAYERS + 1], *deltas[LAYERS + 1];
} model;

model model_create(int hidden, uint64_t seed);
void model_free(model *net);

/* Adds the gradient of the BATCH images numbered in `batch` to the velocities. Returns their mean loss. */
double model_backward(model *net, const dataset *data, const int *batch, float momentum);

/* Moves each tensor against its `update`. */
void model_step(model *net, float learning_rate);

/* How many it classifies rightly, of the images from `first` up to `end`. */
int model_test(model *net, const dataset *data, int first, int end);

#endif
