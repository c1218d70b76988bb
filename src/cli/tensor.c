#include "cli/tensor.h"

#include <stdlib.h>

#include "core/error.h"
#include "core/util.h"

void tensor_store(void *data, size_t index, slw_dtype dtype, double value)
{
    uint8_t *bytes = data;
    tensor_scalar stored;
    switch (dtype) {
    case SLW_FLOAT32:
    case SLW_INT32:
        stored = dtype == SLW_FLOAT32 ? (tensor_scalar){.f32 = (float)value}
                                      : (tensor_scalar){.i32 = (int32_t)value};
        memcpy(bytes + 4 * index, &stored, 4);
        break;
    case SLW_FLOAT16:
    case SLW_BFLOAT16:
        stored.half =
            dtype == SLW_FLOAT16 ? slw_float_to_fp16((float)value) : slw_float_to_bf16((float)value);
        memcpy(bytes + 2 * index, &stored, 2);
        break;
    case SLW_FLOAT64:
    case SLW_INT64:
        stored =
            dtype == SLW_FLOAT64 ? (tensor_scalar){.f64 = value} : (tensor_scalar){.i64 = (int64_t)value};
        memcpy(bytes + 8 * index, &stored, 8);
        break;
    default:
        bytes[index] = (uint8_t)value;
    }
}

slw_status tensor_to_floats(tensor *array, const char *what)
{
    const tensor_type *type = array->type;
    if (type->dtype == SLW_FLOAT32)
        return SLW_OK;
    float *values = type->dtype < 0 ? NULL : malloc(slw_max(array->count, 1) * sizeof *values);
    for (size_t i = 0; values && i < array->count; i++)
        values[i] = (float)tensor_load(array->data, i, (slw_dtype)type->dtype);
    free(array->data);
    array->data = values;
    array->type = tensor_type_of(SLW_FLOAT32);
    if (type->dtype < 0)
        return slw_fail(SLW_ERR_FORMAT, "%s holds %s; save it as float32", what, type->name);
    return values ? SLW_OK
                  : slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu values for %s", array->count, what);
}
