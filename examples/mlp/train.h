/* The trainer's command line and its reports. */
#ifndef TRAIN_H
#define TRAIN_H

#include <stdio.h>

#include <slimwire/core.h>

#include "mlp.h"

enum { MAX_RUNS = 16 };

typedef struct settings {
    const char *folder, *history, *gradient, *codecs[MAX_RUNS];
    int runs, epochs, steps, hidden, seed;
} settings;

settings parse_settings(int argc, char **argv, int speaks);
int needs_feedback(const char *list);

typedef struct result {
    double step_seconds, exchange_seconds, step_bytes, accuracy;
    slw_report reports[TENSORS];
} result;

void print_table(const settings *set, const result *results);

/* Each is NULL unless it was asked for. They are opened before training, so that a bad path fails early. */
typedef struct outputs {
    FILE *history, *gradient;
} outputs;

outputs outputs_open(const settings *set);
void outputs_close(const outputs *files, const settings *set);
void write_history(FILE *file, const char *codec, int step, double seconds, double accuracy);

/* Writes the velocities of all tensors as one flat .npy array. */
void write_gradient(FILE *file, const model *net);

#endif
