#include "packed/tensor.h"

#include <string.h>

#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"

static const tensor_type types[] = {
    {"float32", "F32", "f4", 4, SLW_FLOAT32},
    {"float16", "F16", "f2", 2, SLW_FLOAT16},
    {"bfloat16", "BF16", NULL, 2, SLW_BFLOAT16},
    {"float64", "F64", "f8", 8, SLW_FLOAT64},
    {"int32", "I32", "i4", 4, SLW_INT32},
    {"int64", "I64", "i8", 8, SLW_INT64},
    {"uint8", "U8", "u1", 1, SLW_UINT8},
    {"bool", "BOOL", "b1", 1, -1},
    {"int8", "I8", "i1", 1, -1},
    {"int16", "I16", "i2", 2, -1},
    {"uint16", "U16", "u2", 2, -1},
    {"uint32", "U32", "u4", 4, -1},
    {"uint64", "U64", "u8", 8, -1},
    {"complex64", "C64", "c8", 8, -1},
    {"complex128", "C128", "c16", 16, -1},
    {"float8_e4m3fn", "F8_E4M3", NULL, 1, -1},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", NULL, 1, -1},
    {"float8_e5m2", "F8_E5M2", NULL, 1, -1},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", NULL, 1, -1},
    {"float8_e8m0fnu", "F8_E8M0", NULL, 1, -1},
};

const tensor_type *tensor_type_of(slw_dtype dtype)
{
    for (size_t i = 0; i < SLW_COUNT_OF(types); i++)
        if (types[i].dtype == (int)dtype)
            return &types[i];
    return NULL;
}

const tensor_type *tensor_type_of_name(const char *name)
{
    for (size_t i = 0; i < SLW_COUNT_OF(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    return NULL;
}

const tensor_type *tensor_type_of_npy(const char *code)
{
    for (size_t i = 0; i < SLW_COUNT_OF(types); i++)
        if (types[i].npy && strcmp(types[i].npy, code) == 0)
            return &types[i];
    return NULL;
}

const tensor_type *tensor_type_of_safetensors(const char *code)
{
    for (size_t i = 0; i < SLW_COUNT_OF(types); i++)
        if (strcmp(types[i].safetensors, code) == 0)
            return &types[i];
    return NULL;
}

bool tensor_is_float(const tensor *array)
{
    return array->type->dtype >= 0 && slw_dtype_is_float((slw_dtype)array->type->dtype);
}

slw_status tensor_count(tensor *array, const char *what)
{
    size_t product = 1;
    bool empty = false;
    for (int i = 0; i < array->dims; i++) {
        empty |= array->shape[i] == 0;
        if (__builtin_mul_overflow(product, slw_max(array->shape[i], 1), &product) || product > SLW_MAX_COUNT)
            return slw_fail(SLW_ERR_FORMAT, "%s has a shape of more than 2^48 values", what);
    }
    array->count = empty ? 0 : product;
    return SLW_OK;
}
