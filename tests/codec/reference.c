#include "reference.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "support/test.h"

typedef union number {
    float f32;
    double f64;
    uint32_t u32;
    uint64_t u64;
} number;

static const unsigned widths[] = {0, 32, 16, 16, 8, 4, 1, 0, 8, 2, 3, 4, 5, 6, 8};

static uint64_t get(const uint8_t *bytes, size_t bit, unsigned width)
{
    uint64_t field = 0;
    for (unsigned i = 0; i < width; i++, bit++)
        field |= (uint64_t)(bytes[bit / 8] >> bit % 8 & 1) << i;
    return field;
}

static void put(uint8_t *bytes, size_t bit, unsigned width, uint64_t field)
{
    for (unsigned i = 0; i < width; i++, bit++)
        bytes[bit / 8] |= (uint8_t)((field >> i & 1) << bit % 8);
}

static size_t ceiling(size_t a, size_t b)
{
    return (a + b - 1) / b;
}

static size_t lesser(size_t a, size_t b)
{
    return a < b ? a : b;
}

static uint32_t bits_of(float x)
{
    return isnan(x) ? 0x7fc00000 : (number){.f32 = x}.u32;
}

/* A 16-bit float with this many bits of fraction. */
static uint64_t narrow(float x, int fraction)
{
    int bias = (1 << (14 - fraction)) - 1, infinity = (2 * bias + 1) << fraction;
    if (isnan(x))
        return (uint64_t)(infinity | 1 << (fraction - 1));
    int exponent = x == 0 || isinf(x) ? 1 - bias : (int)fmax(ilogbf(x), 1 - bias);
    double code = rint(ldexp(fabsf(x), fraction - exponent)) + ((exponent + bias - 1) << fraction);
    return (uint64_t)fmin(code, infinity) | (signbit(x) ? 0x8000 : 0);
}

static float widen(uint64_t code, int fraction)
{
    int bias = (1 << (14 - fraction)) - 1, field = (int)(code & 0x7fff) >> fraction,
        low = (int)code & ((1 << fraction) - 1);
    float magnitude = field == 2 * bias + 1 ? (low ? NAN : INFINITY)
                      : field               ? ldexpf((float)(low + (1 << fraction)), field - bias - fraction)
                                            : ldexpf((float)low, 1 - bias - fraction);
    return code >> 15 ? -magnitude : magnitude;
}

static float e4m3_value(uint64_t code)
{
    int field = (int)(code >> 3 & 15), low = (int)(code & 7);
    float magnitude = field ? ldexpf((float)(8 + low), field - 10) : ldexpf((float)low, -9);
    return code >> 7 ? -magnitude : magnitude;
}

/* The nearest code, by search, and of two as near the even one. */
static uint64_t e4m3_code(float x)
{
    uint64_t code = 0;
    for (uint64_t step = 64; step > 0; step /= 2)
        code += code + step <= 126 && e4m3_value(code + step) <= fabsf(x) ? step : 0;
    float middle = (e4m3_value(code) + e4m3_value(code + 1)) / 2;
    code += code < 126 && (fabsf(x) > middle || (fabsf(x) == middle && code % 2));
    return code | (signbit(x) ? 128 : 0);
}

static float rot_sign(size_t i)
{
    return UINT64_C(0x7e7117e7d4db42b2) >> i & 1 ? -1 : 1;
}

/* The widest stride comes last. */
static void hadamard(float *y, size_t n)
{
    if (n == 1)
        return;
    hadamard(y, n / 2);
    hadamard(y + n / 2, n / 2);
    for (size_t i = 0; i < n / 2; i++) {
        float a = y[i], b = y[n / 2 + i];
        y[i] = a + b;
        y[n / 2 + i] = a - b;
    }
}

/* The sum of the products at i, i + stride, i + 2 * stride and so on. */
static float folded(const float *a, const float *b, size_t i, size_t stride)
{
    return stride == 64 ? a[i] * b[i] : folded(a, b, i, 2 * stride) + folded(a, b, i + stride, 2 * stride);
}

/* Gives the scale. */
static uint64_t encode_rot_block(unsigned width, const float *x, size_t n, uint8_t *codes)
{
    static const float steps[] = {[2] = 0.9957f, 0.586f, 0.3352f, 0.1881f, 0.1041f, [8] = 1};
    float m = 0, y[64], levels[64], peak = 0, top = ldexpf(1, (int)width - 1);
    for (size_t i = 0; i < n; i++) {
        if (!isfinite(x[i]))
            return 0xffff;
        m = fmaxf(m, fabsf(x[i]));
    }
    if (m == 0)
        return 0;
    int k = m >= 0x1p56f ? -100 : m < 0x1p-56f ? 100 : 0, exponent;
    for (size_t i = 0; i < 64; i++)
        y[i] = rot_sign(i) * ldexpf(i < n ? x[i] : 0, k);
    hadamard(y, 64);
    for (size_t i = 0; i < 64; i++)
        peak = fmaxf(peak, fabsf(y[i]));
    float energy = folded(y, y, 0, 1), step = fminf(sqrtf(energy) * (steps[width] / 8), peak / (top - 0.5f));
    for (size_t i = 0; i < 64; i++) {
        float code = fminf(fmaxf(floorf(y[i] * (1 / step)), -top), top - 1);
        put(codes, i * width, width, (uint64_t)(int64_t)code);
        levels[i] = code + 0.5f;
    }
    double fraction = frexp(ldexp(energy / folded(y, levels, 0, 1), -6 - k), &exponent);
    return (uint64_t)(128 * (exponent + 255) + (int)floor(256 * fraction + 0.5) - 128);
}

static void decode_rot_block(unsigned width, const uint8_t *codes, uint64_t scale, size_t n, float *x)
{
    float z[64];
    for (size_t i = 0; i < 64; i++) {
        uint64_t code = get(codes, i * width, width);
        z[i] = (float)((int)code - (code >> (width - 1) ? 1 << width : 0)) + 0.5f;
    }
    hadamard(z, 64);
    double factor = ldexp(1 + (double)(scale % 128) / 128, (int)(scale / 128) - 256);
    for (size_t i = 0; i < n; i++)
        x[i] = scale == 0xffff ? NAN : 0 + (float)fmin(fmax(rot_sign(i) * z[i] * factor, -FLT_MAX), FLT_MAX);
}

/* The values of the block that starts at `start`. */
static size_t rot_length(const ref_codec *codec, size_t start, size_t n)
{
    return lesser(lesser(64, n - start), codec->block ? codec->block - start % codec->block : 64);
}

static size_t rot_blocks(const ref_codec *codec, size_t n)
{
    size_t blocks = 0;
    for (size_t start = 0; start < n; start += rot_length(codec, start, n))
        blocks++;
    return blocks;
}

static void encode_rot(const ref_codec *codec, const float *x, size_t n, uint8_t *payload)
{
    size_t bytes = 8 * (size_t)widths[codec->id], scales = rot_blocks(codec, n) * bytes;
    for (size_t start = 0, b = 0; start < n; start += rot_length(codec, start, n), b++)
        put(payload + scales, 16 * b, 16,
            encode_rot_block(widths[codec->id], x + start, rot_length(codec, start, n), payload + b * bytes));
}

static void decode_rot(const ref_codec *codec, const uint8_t *payload, size_t n, float *x)
{
    size_t bytes = 8 * (size_t)widths[codec->id], scales = rot_blocks(codec, n) * bytes;
    for (size_t start = 0, b = 0; start < n; start += rot_length(codec, start, n), b++)
        decode_rot_block(widths[codec->id], payload + b * bytes, get(payload + scales, 16 * b, 16),
                         rot_length(codec, start, n), x + start);
}

typedef struct dense {
    int id; /* REF_NONE is fp64. */
    unsigned width;
    size_t block, scales, size;
} dense;

static dense dense_of(const ref_codec *codec, size_t n)
{
    static const int casts[] = {REF_FLOAT32, REF_FLOAT16, REF_BFLOAT16, REF_NONE};
    int id = codec->id == REF_NONE ? casts[codec->dtype] : codec->id;
    dense d = {id, id == REF_NONE ? 64 : widths[id], codec->block ? codec->block : n, 0, 0};
    d.scales =
        4 * ceiling(n / d.block * ceiling(d.block * d.width, 8) + ceiling(n % d.block * d.width, 8), 4);
    d.size = id >= REF_INT8 ? d.scales + 4 * ceiling(n, d.block) : n * d.width / 8;
    return d;
}

static size_t code_position(const dense *d, size_t i)
{
    return 8 * (i / d->block) * ceiling(d->block * d->width, 8) + i % d->block * d->width;
}

static float block_scale(int id, const float *x, size_t n)
{
    float m = 0, qmax = id == REF_FP8 ? 448 : id == REF_INT8 ? 127 : 7;
    for (size_t i = 0; i < n; i++) {
        if (!isfinite(x[i]))
            return NAN;
        m = fmaxf(m, fabsf(x[i]));
    }
    if (id == REF_SIGN) {
        float unit = ldexpf(1, (int)fmax(bits_of(m) >> 23, 1) - 150);
        uint64_t sum = 0;
        for (size_t i = 0; i < n; i++)
            sum += (uint64_t)rintf(fabsf(x[i]) / unit);
        return (float)((double)sum / (double)n * unit);
    }
    float scale = m / qmax;
    if (id == REF_FP8 && scale < FLT_MIN && qmax * scale < m)
        return nextafterf(scale, 1);
    return m == 0 ? 1 : scale == 0 ? 0x1p-149f : isinf(qmax * scale) ? nextafterf(scale, 0) : scale;
}

static uint64_t code_of(int id, float x, float scale)
{
    float qmax = id == REF_INT8 ? 127 : 7;
    switch (id) {
    case REF_NONE:
        return isnan(x) ? 0x7ff8000000000000 : (number){.f64 = x}.u64;
    case REF_FLOAT32:
        return bits_of(x);
    case REF_FLOAT16:
    case REF_BFLOAT16:
        return narrow(x, id == REF_FLOAT16 ? 10 : 7);
    case REF_FP8:
        return isnan(scale) ? 0 : e4m3_code(x / scale);
    case REF_SIGN:
        return !isnan(scale) && signbit(x);
    default:
        return isnan(scale) ? 0 : (uint64_t)(int64_t)fminf(fmaxf(rintf(x / scale), -qmax), qmax);
    }
}

static void encode_dense(const ref_codec *codec, const float *x, size_t n, uint8_t *payload)
{
    dense d = dense_of(codec, n);
    float scale = 1;
    for (size_t i = 0; i < n; i++) {
        if (d.id >= REF_INT8 && i % d.block == 0) {
            scale = block_scale(d.id, x + i, lesser(d.block, n - i));
            put(payload + d.scales, 32 * (i / d.block), 32, bits_of(scale));
        }
        put(payload, code_position(&d, i), d.width, code_of(d.id, x[i], scale));
    }
}

static float dense_value(const dense *d, const uint8_t *payload, size_t i)
{
    uint64_t code = get(payload, code_position(d, i), d->width);
    if (d->id == REF_NONE)
        return (float)(number){.u64 = code}.f64;
    if (d->id == REF_FLOAT32)
        return (number){.u32 = (uint32_t)code}.f32;
    if (d->id < REF_INT8)
        return widen(code, d->id == REF_FLOAT16 ? 10 : 7);
    float scale;
    memcpy(&scale, payload + d->scales + 4 * (i / d->block), sizeof scale);
    if (d->id == REF_FP8)
        return e4m3_value(code) * scale;
    if (d->id == REF_SIGN)
        return code ? -scale : scale;
    return (float)((int)code - (code >> (d->width - 1) ? 1 << d->width : 0)) * scale;
}

typedef struct span {
    ref_codec values;
    size_t k, indices, low, size;
    unsigned split;
    bool is_bitmap;
} span;

static span span_of(const ref_codec *codec, size_t n)
{
    span s = {.values = {.id = codec->values, .block = 256}};
    s.k = (size_t)fmin(fmax(rint((double)n * codec->ratio), 1), (double)n);
    size_t gap = n / s.k;
    s.indices = 4 * ceiling(dense_of(&s.values, s.k).size, 4);
    s.split = (unsigned)ilogb((double)gap);
    s.low = 4 * ceiling(s.k * s.split, 32);
    size_t bitmap = 4 * ceiling(n, 32), high = 4 * ceiling(s.k + ((n - 1) >> s.split), 32);
    s.is_bitmap = bitmap <= s.low + high;
    s.size = s.indices + (s.is_bitmap ? bitmap : s.low + high);
    return s;
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void encode_span(const span *s, const float *x, size_t n, uint8_t *payload)
{
    uint64_t *order = test_alloc(n * sizeof *order);
    float *kept = test_alloc(s->k * sizeof *kept);
    for (size_t i = 0; i < n; i++)
        order[i] = (uint64_t) ~(bits_of(x[i]) & 0x7fffffff) << 32 | i;
    qsort(order, n, sizeof *order, compare);
    for (size_t j = 0; j < s->k; j++)
        order[j] &= UINT32_MAX;
    qsort(order, s->k, sizeof *order, compare);
    for (size_t j = 0; j < s->k; j++) {
        kept[j] = x[order[j]];
        if (s->is_bitmap) {
            put(payload + s->indices, order[j], 1, 1);
        } else {
            put(payload + s->indices, j * s->split, s->split, order[j]);
            put(payload + s->indices + s->low, (order[j] >> s->split) + j, 1, 1);
        }
    }
    encode_dense(&s->values, kept, s->k, payload);
    free(order);
    free(kept);
}

static void decode_span(const span *s, const uint8_t *payload, float *x)
{
    dense values = dense_of(&s->values, s->k);
    for (size_t bit = 0, j = 0; j < s->k; bit++)
        if (get(payload + s->indices + (s->is_bitmap ? 0 : s->low), bit, 1)) {
            size_t index = s->is_bitmap
                               ? bit
                               : (bit - j) << s->split | get(payload + s->indices, j * s->split, s->split);
            x[index] = dense_value(&values, payload, j++);
        }
}

static size_t span_count(const ref_codec *codec, size_t left)
{
    return codec->block ? lesser(codec->block, left) : left;
}

size_t ref_size(const ref_codec *codec, size_t count)
{
    if (codec->id >= REF_ROT2)
        return rot_blocks(codec, count) * (8 * widths[codec->id] + 2);
    if (codec->id != REF_TOPK)
        return count ? dense_of(codec, count).size : 0;
    size_t size = 0;
    for (; count > 0; count -= span_count(codec, count))
        size += span_of(codec, span_count(codec, count)).size;
    return size;
}

uint8_t *ref_encode(const ref_codec *codec, const float *x, size_t count)
{
    uint8_t *payload = test_alloc(ref_size(codec, count));
    if (codec->id >= REF_ROT2)
        encode_rot(codec, x, count, payload);
    else if (codec->id != REF_TOPK && count > 0)
        encode_dense(codec, x, count, payload);
    for (size_t start = 0, offset = 0; codec->id == REF_TOPK && start < count;) {
        size_t n = span_count(codec, count - start);
        span s = span_of(codec, n);
        encode_span(&s, x + start, n, payload + offset);
        start += n;
        offset += s.size;
    }
    return payload;
}

float *ref_decode(const ref_codec *codec, const uint8_t *payload, size_t count)
{
    float *x = test_alloc(count * sizeof *x);
    if (codec->id >= REF_ROT2) {
        decode_rot(codec, payload, count, x);
    } else if (codec->id != REF_TOPK && count > 0) {
        dense d = dense_of(codec, count);
        for (size_t i = 0; i < count; i++)
            x[i] = dense_value(&d, payload, i);
    }
    for (size_t start = 0; codec->id == REF_TOPK && start < count;
         start += span_count(codec, count - start)) {
        span s = span_of(codec, span_count(codec, count - start));
        decode_span(&s, payload, x + start);
        payload += s.size;
    }
    for (size_t i = 0; i < count; i++)
        x[i] = (number){.u32 = bits_of(x[i])}.f32;
    return x;
}

uint32_t ref_crc32c(const void *data, size_t size)
{
    uint32_t crc = 0xffffffff;
    for (size_t bit = 0; bit < 8 * size; bit++)
        crc = crc >> 1 ^ ((crc ^ get(data, bit, 1)) & 1 ? 0x82f63b78 : 0);
    return ~crc;
}

float *ref_decode_frame(const uint8_t *frame, size_t size, size_t *count)
{
    assert_memory_equal(frame, "SLWF\1", 5);
    ref_codec codec = {frame[6], frame[7], get(frame + 16, 0, 64),
                       (number){.u64 = get(frame + 24, 0, 64)}.f64, (slw_dtype)frame[5]};
    *count = get(frame + 8, 0, 64);
    assert_int_equal(size, 36 + ref_size(&codec, *count));
    assert_int_equal(get(frame + size - 4, 0, 32), ref_crc32c(frame, size - 4));
    return ref_decode(&codec, frame + 32, *count);
}

void ref_reseal(uint8_t *data, size_t size)
{
    uint32_t crc = ref_crc32c(data, size - 4);
    memcpy(data + size - 4, &crc, sizeof crc);
}
