/* Prints a hash of what each codec and the sampler make of fixed inputs, to compare between machines. It
 * needs no test library, so that it can be cross-compiled, and its inputs need no maths library. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>
#include <slimwire/sample.h>

#include "core/half.h"
#include "core/util.h"

enum { COUNT = 5001, STYLES = 4 };

static uint8_t input[8 * COUNT], frame[9 * COUNT], output[8 * COUNT];
static float floats[COUNT];
static uint64_t state, hash;

static void check(slw_status status)
{
    if (status == SLW_OK)
        return;
    fprintf(stderr, "%s\n", slw_last_error());
    exit(1);
}

static uint32_t next(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

static void mix(const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
}

/* Usual values; subnormal ones; mostly zeros; and a few of any bits, NaNs among them. */
static void fill(int style, slw_dtype dtype)
{
    for (size_t i = 0; i < COUNT; i++) {
        float value = (float)(int32_t)next() * 0x1p-29f * (style == 1 ? 0x1p-135f : 1);
        value = style == 2 && next() % 200        ? 0
                : style == 3 && next() % 600 == 0 ? slw_bits_float(next() | 0x7f000000)
                                                  : value;
        uint16_t half = dtype == SLW_FLOAT16 ? slw_float_to_fp16(value) : slw_float_to_bf16(value);
        double wide = value / 3.0;
        size_t width = slw_dtype_size(dtype);
        memcpy(input + i * width,
               width == 2   ? (void *)&half
               : width == 4 ? (void *)&value
                            : (void *)&wide,
               width);
    }
}

static void print_codec(const char *codec, slw_dtype dtype)
{
    slw_feedback *feedback;
    check(slw_feedback_create(COUNT, NULL, &feedback));
    hash = 1;
    for (int round = 0; round < 2 * STYLES; round++) {
        size_t size;
        fill(round % STYLES, dtype);
        check(slw_encode(input, COUNT, dtype, frame, sizeof frame, &size,
                         SLW_CALL(.codec = codec, .feedback = round < STYLES ? NULL : feedback)));
        check(slw_decode(frame, size, output, COUNT, dtype));
        check(slw_feedback_read(feedback, floats, COUNT));
        check(slw_decode_add(frame, size, 0.3f, floats, COUNT));
        mix(frame, size);
        mix(output, COUNT * slw_dtype_size(dtype));
        mix(floats, sizeof floats);
    }
    slw_feedback_destroy(feedback);
    printf("%016" PRIx64 " %s of %s\n", hash, codec, slw_dtype_name(dtype));
}

static void print_sampler(slw_draw draw, slw_dtype dtype)
{
    slw_sampler *sampler;
    slw_sampling settings = SLW_SAMPLING_INIT;
    check(slw_sampler_create(COUNT, &sampler));
    check(slw_mt19937_create(1, &settings.generator));
    settings.draw = draw;
    settings.multiprocessors = 132;
    settings.threads_per_multiprocessor = 2048;
    hash = 1;
    for (int row = 0; row < 24; row++) {
        int32_t token;
        fill(0, dtype);
        settings.seed = next();
        settings.temperature = (float)(row % 4) / 2;
        settings.top_k = row % 3 ? 0 : 50;
        settings.top_p = row % 5 < 2 ? 0.9f : 1;
        check(slw_sample(sampler, SLW_LOGITS(.data = input, .rows = 1, .dtype = dtype), &settings, &token));
        check(slw_sample_probs(sampler, SLW_LOGITS(.data = input, .rows = 1, .dtype = dtype), &settings,
                               floats));
        mix(&token, sizeof token);
        mix(floats, sizeof floats);
    }
    slw_mt19937_destroy(settings.generator);
    slw_sampler_destroy(sampler);
    printf("%016" PRIx64 " draw %d of %s\n", hash, (int)draw, slw_dtype_name(dtype));
}

int main(void)
{
    static const char *const codecs[] = {"none",
                                         "float32",
                                         "float16",
                                         "bfloat16",
                                         "int8",
                                         "int8:block=0",
                                         "int4",
                                         "int4:block=99",
                                         "sign",
                                         "sign:block=0",
                                         "fp8",
                                         "fp8:block=99",
                                         "rot2",
                                         "rot3",
                                         "rot4",
                                         "rot5",
                                         "rot6",
                                         "rot8",
                                         "rot4:row=99",
                                         "topk",
                                         "topk_int8:ratio=0.01",
                                         "topk_float16:ratio=0.1,block=1000"};
    for (slw_dtype dtype = SLW_FLOAT32; dtype <= SLW_FLOAT64; dtype++) {
        for (size_t i = 0; i < SLW_COUNT_OF(codecs); i++)
            print_codec(codecs[i], dtype);
        for (slw_draw draw = SLW_DRAW_GUMBEL; draw <= SLW_DRAW_MT19937 && dtype != SLW_FLOAT64; draw++)
            print_sampler(draw, dtype);
    }
    return 0;
}
