#include "codec/exact.h"

#include <math.h>

#include "codec/kernels/kernels.h"
#include "core/copy.h"
#include "core/util.h"

enum { TILE = 512 };

/* total = total `op` term. Integers are summed as unsigned, so that they wrap.
 * A NaN wins every comparison. */
#define DEFINE_FOLD(name, type, sum_type)                                                                    \
    static void name(slw_op op, void *restrict total, const void *restrict term, size_t count)               \
    {                                                                                                        \
        typedef type value;                                                                                  \
        value *a = total;                                                                                    \
        const value *b = term;                                                                               \
        if (op == SLW_MAX)                                                                                   \
            for (size_t i = 0; i < count; i++)                                                               \
                a[i] = ((b[i] > a[i]) | (b[i] != b[i])) ? b[i] : a[i];                                       \
        else if (op == SLW_MIN)                                                                              \
            for (size_t i = 0; i < count; i++)                                                               \
                a[i] = ((b[i] < a[i]) | (b[i] != b[i])) ? b[i] : a[i];                                       \
        else                                                                                                 \
            for (size_t i = 0; i < count; i++)                                                               \
                a[i] = (value)(0 + (sum_type)a[i] + (sum_type)b[i]);                                         \
    }

DEFINE_FOLD(fold_float32, slw_f32, float)
DEFINE_FOLD(fold_float64, slw_f64, double)
DEFINE_FOLD(fold_int32, slw_i32, uint32_t)
DEFINE_FOLD(fold_int64, slw_i64, uint64_t)
DEFINE_FOLD(fold_uint8, uint8_t, unsigned)

typedef union tile {
    float f32[TILE];
    double f64[TILE];
    int32_t i32[TILE];
    int64_t i64[TILE];
    uint8_t u8[TILE];
} tile;

static void finish(tile *total, size_t count, slw_dtype dtype, int divisor)
{
    for (size_t i = 0; i < count && divisor != 1; i++)
        if (dtype == SLW_FLOAT64)
            total->f64[i] /= divisor;
        else if (dtype == SLW_INT32)
            total->i32[i] /= divisor;
        else if (dtype == SLW_INT64)
            total->i64[i] /= divisor;
        else
            total->u8[i] = (uint8_t)(total->u8[i] / divisor);
    for (size_t i = 0; i < count && dtype == SLW_FLOAT64; i++)
        total->f64[i] = isnan(total->f64[i]) ? NAN : total->f64[i];
}

static void reduce_in_own_type(const slw_combination *job, size_t offset, size_t count, size_t size)
{
    void (*fold)(slw_op, void *, const void *, size_t) = job->dtype == SLW_FLOAT64 ? fold_float64
                                                         : job->dtype == SLW_INT32 ? fold_int32
                                                         : job->dtype == SLW_INT64 ? fold_int64
                                                                                   : fold_uint8;
    tile total;
    slw_copy_bytes(&total, (const uint8_t *)job->terms[0].data + offset, size);
    for (size_t t = 1; t < job->term_count; t++)
        fold(job->op, &total, (const uint8_t *)job->terms[t].data + offset, count);
    finish(&total, count, job->dtype, job->divisor);
    slw_copy_bytes((uint8_t *)job->output + offset, &total, size);
}

static void reduce_in_fp32(const slw_combination *job, size_t offset, size_t count)
{
    const slw_kernels *kernels = slw_kernels_get();
    slw_codec_id id = slw_ops_of_dtype(job->dtype)->id;
    float total[TILE], term[TILE];
    for (size_t t = 0; t < job->term_count; t++) {
        kernels->decode[id]((const uint8_t *)job->terms[t].data + offset, count, 1, NULL, t ? term : total);
        if (t)
            fold_float32(job->op, total, term, count);
    }
    kernels->encode[id](total, count, (float)job->divisor, (uint8_t *)job->output + offset);
}

void slw_reduce_exactly(const slw_combination *combination)
{
    slw_dtype dtype = combination->dtype;
    size_t width = slw_dtype_size(dtype);
    for (size_t start = 0; start < combination->count; start += TILE) {
        size_t count = slw_min(combination->count - start, TILE);
        if (dtype == SLW_FLOAT32 || dtype == SLW_FLOAT16 || dtype == SLW_BFLOAT16)
            reduce_in_fp32(combination, start * width, count);
        else
            reduce_in_own_type(combination, start * width, count, count * width);
    }
}
