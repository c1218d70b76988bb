/* Reads the vectors that tests/golden/README.md describes. */
#ifndef TESTS_SUPPORT_GOLDEN_H
#define TESTS_SUPPORT_GOLDEN_H

#include <jansson.h>
#include <stdbool.h>

#include "support/test.h"

typedef struct golden_case {
    const char *op, *name;
    json_t *in, *want;
    bool wants_error;
} golden_case;

typedef struct golden_op {
    const char *op;
    void (*check)(const golden_case *test);
} golden_op;

/* Runs each case of `file`, from SLW_GOLDEN_DIR or else tests/golden, as one test, and gives main()'s result.
 * A missing or empty file fails, and so does a case whose op is not in `ops`. */
int golden_run(const char *file, const golden_op *ops, size_t op_count);

/* Fails the test unless `status` is what the case wants. True if there is a result to compare. */
bool golden_succeeded(const golden_case *test, slw_status status);

double golden_real(const json_t *text);

/* The caller frees the result. */
uint8_t *golden_bytes(const json_t *hex, size_t *size);
float *golden_floats(const json_t *hex, size_t *count);

#endif
