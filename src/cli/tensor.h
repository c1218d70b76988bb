/* An array as a file holds it: of any plain type, not only those that the library computes with. */
#ifndef SLW_CLI_TENSOR_H
#define SLW_CLI_TENSOR_H

#include <stdbool.h>

#include <slimwire/core.h>

enum { TENSOR_MAX_DIMS = 64 };

typedef struct tensor_type {
    const char *name;        /* "float32" */
    const char *safetensors; /* "F32" */
    const char *npy;         /* "f4", or NULL if NumPy lacks the type. */
    size_t size;
    int dtype; /* Its slw_dtype, or -1. */
} tensor_type;

/* `data` is little-endian and in C order. */
typedef struct tensor {
    const tensor_type *type;
    int dims;
    size_t shape[TENSOR_MAX_DIMS];
    size_t count;
    void *data;
} tensor;

/* Each gives NULL if there is no such type. */
const tensor_type *tensor_type_of(slw_dtype dtype);
const tensor_type *tensor_type_of_npy(const char *code);
const tensor_type *tensor_type_of_safetensors(const char *code);

/* Whether lossy codecs take the type. */
bool tensor_is_float(const tensor *array);

/* Sets `count` from the shape, or refuses one of more than 2^48 values. Errors begin with `what`. */
slw_status tensor_count(tensor *array, const char *what);

static inline size_t tensor_bytes(const tensor *array)
{
    return array->count * array->type->size;
}

/* Value `index` of `data`, which may have any alignment. */
double tensor_load(const void *data, size_t index, slw_dtype dtype);

/* Rounds to nearest for a float type. For an integer type, `value` must be in range. */
void tensor_store(void *data, size_t index, slw_dtype dtype, double value);

/* Replaces `data`, which came from malloc(), by its values as float32. A failure frees it. */
slw_status tensor_to_floats(tensor *array, const char *what);

#endif
