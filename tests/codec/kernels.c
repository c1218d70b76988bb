/* Every kernel of every instruction set that this CPU has, against the scalar one. It needs no test library,
 * so that it can be cross-compiled. */
#include "codec/kernels/kernels.h"

#include <math.h>
#include <stdio.h>

#include "codec/dense.h"
#include "codec/kernels/shared.h"
#include "core/util.h"

enum { MOST = 2400, ROOM = 8 * MOST + 128, TRIALS = 2000 };

/* Entry 0 of each pair is the scalar one. */
static slw_kernels tables[2];
static _Alignas(SLW_LINE) uint8_t inputs[2][ROOM], outputs[2][ROOM];
static uint64_t state;
static size_t count, shift, quick_values;
static int trial, failures;

static uint32_t next(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

static slw_f32 *floats(uint8_t *buffer)
{
    return (slw_f32 *)(buffer + shift);
}

/* Any bits; or near one exponent; or there with few bits, so that ties in rounding are common. */
static void fill(slw_f32 *x, bool finite)
{
    static const uint32_t specials[] = {0,          1,          0x7f7fffff, 0x477ff000,
                                        0x33000000, 0x7f800000, 0x7f800001, 0x7fffffff};
    uint32_t style = next() % 4, exponent = next() % 4 ? 100 + next() % 50 : next() % 2 * 247;
    uint32_t fraction = style < 2 ? 0x7fffff : 0x7fffffu << (11 + next() % 10) & 0x7fffff;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = style == 0 ? next() : (exponent + next() % 8) << 23 | (next() & fraction);
        if (style == 3 && next() % 16 == 0)
            bits = specials[next() % SLW_COUNT_OF(specials)];
        float value = slw_bits_float(bits | (next() & 0x80000000));
        x[i] = finite && !slw_is_finite(value) ? 0 : value;
    }
}

static void expect(bool same, const char *kernel, unsigned codec)
{
    if (!same && failures++ < 20)
        printf("%s (codec %u) differs in trial %d, on %zu values\n", kernel, codec, trial, count);
}

/* The bytes after the results must match too. */
static void compare_outputs(const char *kernel, unsigned codec, bool any_nan)
{
    for (int t = 0; t < 2 && any_nan; t++)
        for (size_t i = 0; i < count; i++)
            floats(outputs[t])[i] = slw_canonical(floats(outputs[t])[i]);
    expect(memcmp(outputs[0], outputs[1], ROOM) == 0, kernel, codec);
    memcpy(outputs[1], outputs[0], ROOM);
}

static void check_codec(const slw_codec_ops *ops)
{
    static const float divisors[] = {1, 1, 2, 3, 1024, 7};
    slw_f32 *x = floats(inputs[0]);
    fill(x, ops->scale);
    slw_block_stats stats = {.count = 1, .largest = slw_bits_float(tables[0].largest(x, count))};
    float scale = ops->scale ? ops->scale(&stats) : divisors[next() % SLW_COUNT_OF(divisors)];
    /* Under a power of two, values with few bits fall on half steps. */
    if (ops->scale && isnormal(scale) && next() % 2)
        scale = slw_bits_float((slw_float_bits(scale) & SLW_INFINITY_BITS) + (1 << 23));
    for (int t = 0; t < 2; t++)
        tables[t].encode[ops->id](x, count, scale, outputs[t] + shift);
    compare_outputs("encode", ops->id, false);

    for (size_t i = 0; i < slw_div_up(count * ops->bits, 8); i++)
        inputs[1][shift + i] = (uint8_t)next();
    fill(x, false);
    const slw_f32 *base = next() % 2 ? x : NULL;
    for (int t = 0; t < 2; t++)
        tables[t].decode[ops->id](inputs[1] + shift, count, scale, base, floats(outputs[t]));
    compare_outputs("decode", ops->id, !base);
}

static void check_cast_stream(const slw_codec_ops *ops)
{
    static _Alignas(16) float streamed[MOST];
    static float want[MOST];
    slw_dense_layout layout = slw_dense_layout_of(ops, 0, count);
    for (size_t i = 0; i < layout.size; i++)
        inputs[1][shift + i] = (uint8_t)next();
    size_t done = slw_dense_stream(&tables[1], &layout, inputs[1] + shift, NULL, 1, streamed);
    tables[0].decode[ops->id](inputs[1] + shift, done, 1, NULL, want);
    for (size_t i = 0; i < done; i++)
        want[i] = slw_canonical(want[i]);
    expect(memcmp((const void *)streamed, (const void *)want, done * sizeof(float)) == 0 &&
               (count - done < SLW_DEFAULT_BLOCK || !tables[1].blocks[ops->id]),
           "stream", ops->id);
    if (!done)
        return;

    /* Equal terms make sums that overflow, and two zeros of one sign. */
    for (size_t i = 0; i < layout.size; i++)
        inputs[0][i] = trial % 2 ? (uint8_t)next() : inputs[1][shift + i];
    float divisor = (float)(1 << next() % 3);
    slw_dense_stream(&tables[1], &layout, inputs[1] + shift, inputs[0], divisor, streamed);
    tables[0].decode[ops->id](inputs[0], done, 1, want, want);
    tables[0].encode[SLW_CODEC_FLOAT32](want, done, divisor, (uint8_t *)want);
    expect(memcmp((const void *)streamed, (const void *)want, done * sizeof(float)) == 0, "stream_sum",
           ops->id);
}

static void zero_a_block_at_times(slw_f32 *x, size_t block)
{
    for (size_t i = 0; i < count && i < block && trial % 5 == 0; i++)
        x[i] = copysignf(0, x[i]);
}

/* The scalar table has no block kernels, so these are held to the general path that they cut short. */
static void check_blocks(const slw_codec_ops *ops)
{
    static uint8_t payload[ROOM];
    static float sums[MOST], quotients[MOST], decoded[MOST];
    size_t block = SLW_DEFAULT_BLOCK >> next() % 2 * (next() % 6);
    slw_dense_layout layout = slw_dense_layout_of(ops, block, count);
    slw_f32 *x = floats(inputs[0]);
    float divisor = (float)(1 << next() % 2 * (next() % 31));
    fill(x, next() % 4);
    zero_a_block_at_times(x, block);
    memcpy(sums, (const void *)x, count * sizeof(float));
    tables[0].encode[SLW_CODEC_FLOAT32](sums, count, divisor, (uint8_t *)quotients);
    slw_dense_encode(&tables[0], &layout, payload, 0, count, quotients);
    slw_dense_decode(&tables[0], &layout, payload, 0, count, NULL, decoded);

    static _Alignas(16) float streamed[MOST];
    slw_f32 *out = memset(streamed, 0xff, count * sizeof(float));
    size_t stream_count = slw_dense_stream(&tables[1], &layout, payload, NULL, 1, out);
    size_t done =
        slw_dense_encode_quickly(&tables[1], &layout, inputs[1], 0, count, x, divisor, floats(outputs[1]));
    quick_values += done;
    tables[0].keep_error(sums, decoded, done, divisor, floats(outputs[0]));
    compare_outputs("the residual of blocks", ops->id, false);
    expect(memcmp(payload, inputs[1], done * ops->bits / 8) == 0 &&
               memcmp(payload + layout.scales, inputs[1] + layout.scales,
                      done / layout.block * sizeof(float)) == 0,
           "encode of blocks", ops->id);

    const slw_f32 *base = next() % 2 ? x : NULL;
    for (int t = 0; t < 2; t++)
        slw_dense_decode(&tables[t], &layout, payload, 0, count, base, floats(outputs[t]));
    compare_outputs("decode of blocks", ops->id, false);
    expect(memcmp((const void *)out, (const void *)decoded, stream_count * sizeof(float)) == 0 &&
               (stream_count == count || isnan(out[stream_count])),
           "stream of blocks", ops->id);
}

static void check_rotated(const slw_codec_ops *ops)
{
    slw_dense_layout layout = slw_dense_layout_of(ops, next() % 4 ? 0 : 40 + next() % 200, count);
    slw_f32 *x = floats(inputs[0]);
    fill(x, next() % 4);
    zero_a_block_at_times(x, SLW_ROT_BLOCK);
    /* Around the magnitudes at which the vector kernels give a block to the scalar ones. */
    float factor = ldexpf(1, (next() % 2 ? 1 : -1) * (int)(30 + next() % 40));
    for (size_t i = 0; i < count && trial % 3 == 0; i++)
        x[i] *= factor;
    for (int t = 0; t < 2; t++)
        slw_dense_encode(&tables[t], &layout, outputs[t] + shift, 0, count, x);
    uint8_t *payload = memcpy(inputs[1] + shift, outputs[0] + shift, layout.size);
    compare_outputs("encode", ops->id, false);

    for (size_t i = 0; i < layout.size && trial % 2; i++)
        payload[i] = (uint8_t)next();
    const slw_f32 *base = next() % 2 ? x : NULL;
    for (int t = 0; t < 2; t++)
        slw_dense_decode(&tables[t], &layout, payload, 0, count, base, floats(outputs[t]));
    compare_outputs("decode", ops->id, false);

    static _Alignas(16) float streamed[MOST];
    size_t done = base ? 0 : slw_dense_stream(&tables[1], &layout, payload, NULL, 1, streamed);
    expect(memcmp((const void *)streamed, outputs[0] + shift, done * sizeof(float)) == 0, "stream", ops->id);
}

static void check_helpers(void)
{
    slw_f32 *a = floats(inputs[0]), *b = floats(inputs[1]);
    fill(a, false);
    fill(b, false);
    expect(tables[0].largest(a, count) == tables[1].largest(a, count), "largest", 0);
    for (int t = 0; t < 2; t++)
        tables[t].add(a, b, count, floats(outputs[t]));
    compare_outputs("add", 0, true);
    for (int t = 0; t < 2; t++)
        tables[t].fill(trial % 2 ? -0.0f : 3, count, floats(outputs[t]));
    compare_outputs("fill", 0, false);
    if (tables[1].stream) {
        memcpy(outputs[0], a, count / 16 * SLW_LINE);
        tables[1].stream(outputs[1], (const uint8_t *)a, count / 16);
        tables[1].fence();
        compare_outputs("stream", 0, false);
    }
    for (int t = 0; t < 2; t++)
        tables[t].keep_error(b, a, count, (float)(1 + trial % 3), floats(outputs[t]));
    compare_outputs("keep_error", 0, false);

    static uint32_t offsets[2][MOST + SLW_FILTER_SLACK];
    uint32_t least = count && next() % 8 ? slw_magnitude_bits(a[next() % count]) : 0;
    slw_fetch fetch = {SLW_TILE, count / 4};
    size_t found = tables[0].filter(a, count, least, fetch, offsets[0]);
    expect(tables[1].filter(a, count, least, fetch, offsets[1]) == found &&
               memcmp(offsets[0], offsets[1], found * sizeof **offsets) == 0,
           "filter", 0);

    uint32_t crc = next();
    size_t size = 8 * count + next() % 8;
    expect(tables[0].crc32c(crc, b, size) == tables[1].crc32c(crc, b, size), "crc32c", 0);
#if defined(__x86_64__)
    /* A table has this one only on older CPUs. */
    expect(tables[0].crc32c(crc, b, size) == slw_crc32c_x86(crc, b, size), "crc32c without wide products", 0);
#endif

    fill(a, true);
    for (size_t i = 0; i < count && trial % 8 == 0; i++)
        a[i] = 0x1.fffffep0f;
    float unit = slw_last_place(slw_bits_float(tables[0].largest(a, count)));
    expect(tables[0].count_units(a, count, unit) == tables[1].count_units(a, count, unit), "count_units", 0);
}

int main(void)
{
    tables[0] = slw_kernels_for(SLW_CPU_SCALAR);
    expect(tables[0].crc32c(0, "123456789", 9) == 0xe3069283, "the scalar crc32c", 0);
    if (slw_cpu_level() == SLW_CPU_SCALAR) {
        puts("Skipped: there are no vector kernels to compare.");
        return failures ? 1 : 77;
    }
    tables[1] = slw_kernels_for(slw_cpu_level());
    expect(tables[1].largest != tables[0].largest, "the table, being scalar,", 0);
    for (trial = 0; trial < TRIALS; trial++) {
        count = trial % 8 ? next() % 300 : next() % (MOST + 1);
        shift = next() % 64;
        for (const slw_codec_ops *ops = slw_codecs; ops < slw_codecs + SLW_CODEC_ID_COUNT; ops++) {
            if (ops->family == SLW_FAMILY_CAST || ops->family == SLW_FAMILY_SCALED)
                check_codec(ops);
            if (ops->family == SLW_FAMILY_CAST)
                check_cast_stream(ops);
            if (ops->family == SLW_FAMILY_SCALED)
                check_blocks(ops);
            if (ops->family == SLW_FAMILY_ROTATED)
                check_rotated(ops);
        }
        check_helpers();
    }
    expect(quick_values > 0, "the block encoder, which never ran,", 0);
    printf("Kernels of %s: %d failures.\n", slw_cpu_name(), failures);
    return failures > 0;
}
