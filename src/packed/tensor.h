/* An array as a file stores it. Its type may be one that the library cannot compute with, such as bool. */
#ifndef SLW_PACKED_TENSOR_H
#define SLW_PACKED_TENSOR_H

#include <stdbool.h>
#include <string.h>

#include <slimwire/core.h>

#include "core/half.h"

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
const tensor_type *tensor_type_of_name(const char *name);
const tensor_type *tensor_type_of_npy(const char *code);
const tensor_type *tensor_type_of_safetensors(const char *code);

/* Whether the type is one of the float types that lossy codecs accept. */
bool tensor_is_float(const tensor *array);

/* Sets `count` from the shape, or refuses one of more than 2^48 values. Errors begin with `what`. */
slw_status tensor_count(tensor *array, const char *what);

static inline size_t tensor_bytes(const tensor *array)
{
    return array->count * array->type->size;
}

typedef union tensor_scalar {
    float f32;
    double f64;
    uint16_t half;
    int32_t i32;
    int64_t i64;
} tensor_scalar;

/* Value `index` of `data`, which may have any alignment. */
static inline double tensor_load(const void *data, size_t index, slw_dtype dtype)
{
    const uint8_t *bytes = data;
    tensor_scalar value;
    switch (dtype) {
    case SLW_FLOAT32:
    case SLW_INT32:
        memcpy(&value, bytes + 4 * index, 4);
        return dtype == SLW_FLOAT32 ? (double)value.f32 : (double)value.i32;
    case SLW_FLOAT16:
    case SLW_BFLOAT16:
        memcpy(&value, bytes + 2 * index, 2);
        return dtype == SLW_FLOAT16 ? slw_fp16_to_float(value.half) : slw_bf16_to_float(value.half);
    case SLW_FLOAT64:
    case SLW_INT64:
        memcpy(&value, bytes + 8 * index, 8);
        return dtype == SLW_FLOAT64 ? value.f64 : (double)value.i64;
    default:
        return bytes[index];
    }
}

#endif
