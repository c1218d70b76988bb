/* Converts the values of a tensor. */
#ifndef SLW_CLI_TENSOR_H
#define SLW_CLI_TENSOR_H

#include "packed/tensor.h"

/* Rounds to nearest for a float type. For an integer type, `value` must be in range. */
void tensor_store(void *data, size_t index, slw_dtype dtype, double value);

/* Replaces `data`, which came from malloc(), by its values as float32. A failure frees it. */
slw_status tensor_to_floats(tensor *array, const char *what);

#endif
