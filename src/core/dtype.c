#include "core/dtype.h"

#include "core/error.h"
#include "core/text.h"
#include "core/util.h"

static const struct {
    size_t size;
    const char *names[3];
} dtypes[] = {
    [SLW_FLOAT32] = {4, {"float32", "fp32", "float"}},
    [SLW_FLOAT16] = {2, {"float16", "fp16", "half"}},
    [SLW_BFLOAT16] = {2, {"bfloat16", "bf16"}},
    [SLW_FLOAT64] = {8, {"float64", "fp64", "double"}},
    [SLW_INT32] = {4, {"int32", "int"}},
    [SLW_INT64] = {8, {"int64"}},
    [SLW_UINT8] = {1, {"uint8"}},
};

size_t slw_dtype_size(slw_dtype dtype)
{
    return (size_t)dtype < SLW_COUNT_OF(dtypes) ? dtypes[dtype].size : 0;
}

const char *slw_dtype_name(slw_dtype dtype)
{
    return (size_t)dtype < SLW_COUNT_OF(dtypes) ? dtypes[dtype].names[0] : "unknown";
}

slw_status slw_dtype_parse(const char *name, slw_dtype *dtype)
{
    SLW_REQUIRE(name);
    SLW_REQUIRE(dtype);
    for (size_t i = 0; i < SLW_COUNT_OF(dtypes); i++)
        for (size_t j = 0; j < SLW_COUNT_OF(dtypes[i].names) && dtypes[i].names[j]; j++)
            if (slw_is_name(name, dtypes[i].names[j])) {
                *dtype = (slw_dtype)i;
                return SLW_OK;
            }
    return slw_fail(SLW_ERR_ARG,
                    "unknown data type \"%s\"; the types are float32, float16, bfloat16, float64, int32, "
                    "int64 and uint8",
                    name);
}

const char *slw_op_name(slw_op op)
{
    static const char *const names[] = {"sum", "avg", "max", "min"};
    return (size_t)op < SLW_COUNT_OF(names) ? names[op] : "unknown";
}

slw_status slw_op_parse(const char *name, slw_op *op)
{
    SLW_REQUIRE(name);
    SLW_REQUIRE(op);
    for (slw_op each = SLW_SUM; each <= SLW_MIN; each++)
        if (slw_is_name(name, slw_op_name(each))) {
            *op = each;
            return SLW_OK;
        }
    return slw_fail(SLW_ERR_ARG, "unknown operation \"%s\"; the operations are sum, avg, max and min", name);
}

slw_status slw_check_shape(size_t count, slw_dtype dtype)
{
    if (slw_dtype_size(dtype) == 0)
        return slw_fail(SLW_ERR_ARG, "data type %d is not an slw_dtype", (int)dtype);
    if (count > SLW_MAX_COUNT)
        return slw_fail(SLW_ERR_ARG, "count is %zu, but must be at most 2^48", count);
    return SLW_OK;
}
