/* Runs combinations on the device and with slw_combine(), and compares every byte. */
#ifndef TESTS_CUDA_KERNELS_TRIAL_H
#define TESTS_CUDA_KERNELS_TRIAL_H

#include "core/util.h"
#include "cuda/gpu.h"
#include "cuda/kernels/combine.h"

#define FOR_EACH(i, array) for (size_t i = 0; (i) < SLW_COUNT_OF(array); (i)++)

typedef enum pattern {
    GAUSSIAN,
    ANY_BITS,   /* With NaNs of every payload, infinities and subnormals. */
    EVERY_SIZE, /* Each 256 values have their own magnitude, from subnormal to the largest. */
    HALFWAY,    /* Within a few last places of the points at which int8 and int4 round the other way. */
    FEW_VALUES, /* -1, -0, +0 and 1. */
    CLOSE,      /* 1 + i * 2^-23. */
    OUTLIERS,   /* Gaussian, with a rare NaN, infinity or largest float. */
    PATTERN_COUNT
} pattern;

typedef struct trial {
    size_t count;
    slw_dtype dtype;
    const char *codec; /* NULL means "none". */
    /* The terms' codecs, separated by spaces. The first "none" is the input. NULL means "none". */
    const char *terms;
    int repeats; /* Of the terms. 0 means 1, as for the divisor. */
    int divisor;
    slw_op op;
    pattern pattern;
    const float *values; /* The first term's, in place of the pattern. */
    bool has_residual, has_weights;
    bool is_in_place;    /* The output is the first term. */
    size_t misalignment; /* Of every buffer, in bytes. */
} trial;

/* Equal bytes on the host and on the device, between guards. */
typedef struct twin {
    uint8_t *host, *device;
    size_t size, before;
} twin;

typedef struct staged_trial {
    trial trial;
    slw_codec codec, *term_codecs;
    twin output, residual, *inputs;
    slw_term *host_terms, *device_terms;
    slw_combination host;
} staged_trial;

typedef struct batch {
    size_t count;
    staged_trial *trials;
    slw_combination *device;
    void *scratch;
    size_t scratch_size;
    uint64_t seed;
} batch;

void batch_add(batch *b, trial t);

/* Adds the trial, and the decoding of its codec to a tensor. */
void batch_add_both_ways(batch *b, trial encoding);
void batch_free(batch *b);

/* Gives the terms new values on both sides. The residuals stay. */
void batch_refill(batch *b);
void batch_enqueue(batch *b, cudaStream_t stream);

/* Runs the host's side once, and fails if the device's outputs or residuals differ. */
void batch_compare(batch *b);

/* Refills, runs and compares in each order of threads, and then frees the batch. */
void batch_check(batch *b);

void twin_upload(const twin *t);

#endif
