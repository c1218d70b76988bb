/* Seeded rows and settings that lean towards ties, masks and extremes. */
#ifndef TESTS_SAMPLE_RANDOM_ROW_H
#define TESTS_SAMPLE_RANDOM_ROW_H

#include <slimwire/sample.h>

#include "support/test.h"

enum { RANDOM_ROW_EDITS = 12 };

typedef struct random_row {
    size_t vocab;
    slw_dtype dtype;
    void *logits;  /* One byte past an aligned address. */
    float *values; /* The same logits, widened. */
    slw_sampling settings;
    int32_t history[RANDOM_ROW_EDITS], bias_tokens[RANDOM_ROW_EDITS];
    float bias_values[RANDOM_ROW_EDITS];
    uint32_t *allowed;
} random_row;

/* The draw is Gumbel. Now and then the row allows nothing. */
void random_row_make(random_row *row, uint64_t *state, size_t vocab, slw_dtype dtype);
void random_row_set(random_row *row, size_t token, float logit);
void random_row_free(random_row *row);

#define RANDOM_PICK(state, type, ...)                                                                        \
    ((const type[]){__VA_ARGS__}[test_random(state) % (sizeof((const type[]){__VA_ARGS__}) / sizeof(type))])

#endif
