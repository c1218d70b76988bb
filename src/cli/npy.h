/* NumPy's .npy files, versions 1 to 3, of numbers and booleans. */
#ifndef SLW_CLI_NPY_H
#define SLW_CLI_NPY_H

#include "cli/tensor.h"

bool npy_has_magic(const void *bytes, size_t size);

/* Converts big-endian and Fortran-order data to little-endian C order. The header may be up to 64 KiB. Errors
 * begin with `what`. The caller frees `array->data`, which is NULL after a failure. */
slw_status npy_parse(const void *bytes, size_t size, const char *what, tensor *array);
slw_status npy_read(const char *path, tensor *array);

/* The same, converted to float32 from any type that has an slw_dtype. */
slw_status npy_read_floats(const char *path, tensor *array);

/* Replaces the file atomically. */
slw_status npy_write(const char *path, const tensor *array);

#endif
