#include <math.h>

#include "bench/common/bench.h"
#include "core/dtype.h"

/* Box-Muller on a SplitMix64 hash, so that any rank can work out any other's input. */
static double gaussian(int stream, size_t index)
{
    uint64_t bits = (((uint64_t)stream << 44) + index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    bits ^= bits >> 31;
    float radius = sqrtf(-2 * logf((float)((bits >> 32) + 1) * 0x1p-32f));
    /* Multiplied as doubles, so that fp64 input has more bits than fp32 can hold. */
    return (double)radius * cosf((float)(uint32_t)bits * (float)(2 * M_PI * 0x1p-32));
}

double bench_input(const tensor *data, int stream, size_t index, slw_dtype dtype)
{
    double value, stored;
    if (data && data->count) {
        /* The golden ratio spreads any number of streams evenly over the file. */
        size_t start = (size_t)(fmod(stream * 0.6180339887498949, 1) * (double)data->count);
        value = ((const float *)data->data)[(start + index) % data->count];
    } else {
        value = gaussian(stream, index) * (slw_dtype_is_float(dtype) ? 1 : 16);
    }
    if (!slw_dtype_is_float(dtype))
        value = fmin(fmax(rint(value), dtype == SLW_UINT8 ? 0 : -0x1p20), dtype == SLW_UINT8 ? 255 : 0x1p20);
    tensor_store(&stored, 0, dtype, value);
    return tensor_load(&stored, 0, dtype);
}

void bench_fill(const tensor *data, int stream, void *values, size_t count, slw_dtype dtype)
{
    for (size_t i = 0; i < count; i++)
        tensor_store(values, i, dtype, bench_input(data, stream, i, dtype));
}
