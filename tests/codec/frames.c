/* Frames: stored ones, damaged ones, and the calls around them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "reference.h"
#include "round_trip.h"

enum { COUNT = 300, UNTOUCHED = 0xa5 };

/* What the stored frames hold. Every float type has these values exactly. */
static uint8_t *sample_tensor(slw_dtype dtype)
{
    float x[COUNT];
    for (int i = 0; i < COUNT; i++)
        x[i] = (float)(i * 37 % 101 - 50) / 8;
    return ref_encode(&(ref_codec){.id = REF_NONE, .dtype = dtype}, x, COUNT);
}

/* The file is one frame after another: every codec on fp32, then two on each other float type. */
static void stored_frames_decode_and_are_made_again(void **state)
{
    (void)state;
    bytes file = read_sample("frames-v1.bin");
    size_t frames = 0;
    for (size_t at = 0; at < file.size; frames++) {
        slw_frame_info info = SLW_FRAME_INFO_INIT;
        assert_ok(slw_frame_inspect(file.data + at, SLW_FRAME_HEADER_SIZE, &info));
        size_t count;
        float got[COUNT], *want = ref_decode_frame(file.data + at, info.size, &count);
        assert_true(count == COUNT && info.count == COUNT);
        assert_ok(slw_decode(file.data + at, info.size, got, COUNT, SLW_FLOAT32));
        assert_memory_equal(got, want, sizeof got);

        uint8_t *x = sample_tensor(info.dtype);
        bytes again = make_frame(info.codec, x, COUNT, info.dtype, NULL);
        assert_int_equal(again.size, info.size);
        assert_memory_equal(again.data, file.data + at, info.size);
        at += info.size;
        free(want);
        free(x);
        free(again.data);
    }
    assert_int_equal(frames, 22);
    free(file.data);
}

static void every_codec_and_type_decodes_to_every_type_at_any_address(void **state)
{
    (void)state;
    for (const char *const *codec = every_codec; *codec; codec++)
        for (slw_dtype from = SLW_FLOAT32; from <= SLW_FLOAT64; from++) {
            uint8_t *x = sample_tensor(from), shifted[8 * COUNT + 8], got[8 * COUNT + 1];
            size_t count, width = slw_dtype_size(from);
            bytes frame = make_frame(*codec, x, COUNT, from, NULL);
            bytes same = make_frame(*codec, memcpy(shifted + width, x, COUNT * width), COUNT, from, NULL);
            assert_memory_equal(frame.data, same.data, frame.size);
            float *values = ref_decode_frame(frame.data, frame.size, &count);
            for (slw_dtype to = SLW_FLOAT32; to <= SLW_FLOAT64; to++) {
                uint8_t *want = ref_encode(&(ref_codec){.id = REF_NONE, .dtype = to}, values, COUNT);
                assert_ok(slw_decode(frame.data, frame.size, got + 1, COUNT, to));
                assert_memory_equal(got + 1, want, COUNT * slw_dtype_size(to));
                free(want);
            }
            void *owned[] = {x, frame.data, same.data, values};
            for (size_t i = 0; i < SLW_COUNT_OF(owned); i++)
                free(owned[i]);
        }
}

/* From 8 MiB on, parts of an output take different ways to memory. */
static void large_outputs_are_whole(void **state)
{
    (void)state;
    enum { LARGE = (2 << 20) + 1777 };
    static const char *const codecs[] = {"fp8", "int4:block=64", "rot4"};
    float *x = test_alloc(LARGE * sizeof *x), *got = test_alloc(LARGE * sizeof *got);
    double *want = test_alloc(LARGE * sizeof *want);
    for (size_t i = 0; i < LARGE; i++)
        x[i] = (float)(i * i % 1009) * (float)(1 + i / 64 % 7);
    for (size_t c = 0; c < SLW_COUNT_OF(codecs); c++) {
        bytes frame = make_frame(codecs[c], x, LARGE, SLW_FLOAT32, NULL);
        assert_ok(
            slw_decode(frame.data, frame.size, memset(got, 0xff, LARGE * sizeof *got), LARGE, SLW_FLOAT32));
        /* An fp64 output goes a tile at a time, as small ones do. */
        assert_ok(slw_decode(frame.data, frame.size, want, LARGE, SLW_FLOAT64));
        for (size_t i = 0; i < LARGE; i++)
            if (got[i] != want[i])
                test_fail("%s: value %zu is %g, not %g", codecs[c], i, got[i], want[i]);
        free(frame.data);
    }
    free(x);
    free(got);
    free(want);
}

static void frames_are_summed_with_weights(void **state)
{
    (void)state;
    float x[COUNT], sum[COUNT] = {0}, want[COUNT] = {0}, weight = -1.7f;
    for (const char *const *codec = every_codec; *codec; codec++) {
        size_t count;
        fill_gaussian((uint64_t)(codec - every_codec), x, COUNT);
        bytes frame = make_frame(*codec, x, COUNT, SLW_FLOAT32, NULL);
        float *values = ref_decode_frame(frame.data, frame.size, &count);
        weight += 0.3f;
        for (size_t i = 0; i < COUNT; i++)
            want[i] += weight * values[i];
        assert_ok(slw_decode_add(frame.data, frame.size, weight, sum, COUNT));
        assert_fails(slw_decode_add(frame.data, frame.size, NAN, sum, COUNT), SLW_ERR_ARG, "weight");
        assert_memory_equal(sum, want, sizeof sum);
        free(frame.data);
        free(values);
    }
}

static void expect_refusal(const uint8_t *frame, size_t size, size_t count, const char *words)
{
    float out[COUNT], before[COUNT];
    memset(before, UNTOUCHED, sizeof before);
    memset(out, UNTOUCHED, sizeof out);
    assert_fails(slw_decode(frame, size, out, count, SLW_FLOAT32), SLW_ERR_FORMAT, words);
    assert_fails(slw_decode_add(frame, size, 1, out, count), SLW_ERR_FORMAT, words);
    assert_memory_equal(out, before, sizeof out);
}

static void any_changed_bit_or_length_is_refused(void **state)
{
    (void)state;
    enum { FEW = 70 };
    float x[FEW];
    fill_gaussian(1, x, FEW);
    for (const char *const *codec = every_codec; *codec; codec++) {
        bytes frame = make_frame(*codec, x, FEW, SLW_FLOAT32, NULL);
        for (size_t bit = 0; bit < 8 * frame.size; bit++) {
            frame.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
            expect_refusal(frame.data, frame.size, FEW, "frame");
            frame.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        }
        for (size_t size = 0; size <= frame.size + 1; size++) {
            uint8_t *copy = memcpy(test_alloc(size), frame.data, slw_min(size, frame.size));
            if (size != frame.size)
                expect_refusal(copy, size, FEW, size < frame.size ? "cut short" : "too long");
            free(copy);
        }
        free(frame.data);
    }
}

/* The frames hold 0 to 299. Top 1% is three values, a word with their 6 low bits each, and a word in which
 * bits 4 to 6 are set. */
static void a_right_checksum_does_not_excuse_a_malformed_frame(void **state)
{
    (void)state;
    static const struct {
        const char *codec;
        size_t offset;
        uint32_t word;
        const char *words;
    } cases[] = {
        {"int8", 4, 0x00040002, "version 2"},
        {"int8", 4, 0x00040401, "no codec of int32"},
        {"int8", 4, 0x000f0001, "codec 15"},
        {"int8", 12, 0x10001, "header is damaged"},
        {"float16", 16, 256, "block 256"},
        {"topk", 28, 0x40000000, "ratio 2"},
        {"topk", 4, 0x07070001, "values 7"},
        {"topk", 4, 0x0b070001, "values 11"},
        {"fp8", 332, 0xbf800000, "scale of block 0 is -1"},
        {"int8", 332, 0xbf800000, "scale of block 0 is -1"},
        {"int8", 336, 0x7f800000, "scale of block 1 is inf"},
        {"topk_int8:ratio=0.01", 36, 0xbf800000, "scale of block 0"},
        {"topk:ratio=0.01", 44, 41 | 41 << 6 | 43 << 12, "index number 1"},
        {"topk:ratio=0.01", 44, 41 | 42 << 6 | 44 << 12, "index number 2"},
        {"topk:ratio=0.01", 48, 0x30, "index number 2"},
        {"topk:ratio=0.01", 48, 0xf0, "more than its 3 indices"},
    };
    float x[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        x[i] = (float)i;
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        bytes frame = make_frame(cases[i].codec, x, COUNT, SLW_FLOAT32, NULL);
        memcpy(frame.data + cases[i].offset, &cases[i].word, sizeof cases[i].word);
        ref_reseal(frame.data, frame.size);
        expect_refusal(frame.data, frame.size, COUNT, cases[i].words);
        free(frame.data);
    }
}

static void no_values_need_no_buffers(void **state)
{
    (void)state;
    for (const char *const *codec = every_codec; *codec; codec++) {
        bytes frame = make_frame(*codec, NULL, 0, SLW_FLOAT16, NULL);
        assert_int_equal(frame.size, 36);
        assert_ok(slw_decode(frame.data, frame.size, NULL, 0, SLW_FLOAT32));
        assert_ok(slw_decode_add(frame.data, frame.size, 1, NULL, 0));
        free(frame.data);
    }
}

static void integers_are_exact_and_bad_calls_are_named(void **state)
{
    (void)state;
    int64_t x[] = {INT64_MIN, (1ll << 60) + 1}, got[2];
    uint8_t room[52] = {0};
    bytes frame = make_frame(NULL, x, 2, SLW_INT64, NULL);
    assert_ok(slw_decode(frame.data, frame.size, got, 2, SLW_INT64));
    assert_memory_equal(got, x, sizeof x);
    assert_fails(slw_decode(frame.data, frame.size, got, 2, SLW_FLOAT64), SLW_ERR_ARG, "holds int64");
    assert_fails(slw_decode(frame.data, frame.size, got, 1, SLW_INT64), SLW_ERR_ARG, "holds 2 values");
    assert_fails(slw_decode(frame.data, frame.size, NULL, 2, SLW_INT64), SLW_ERR_ARG, "NULL");
    assert_fails(slw_encode(x, 2, SLW_INT64, room, 52, NULL, SLW_CALL(.codec = "int8")), SLW_ERR_ARG,
                 "exact");
    assert_fails(slw_encode(x, 2, SLW_INT64, room, 51, NULL, NULL), SLW_ERR_ARG, "needs 52 bytes");
    assert_fails(slw_encode(NULL, 2, SLW_INT64, room, 52, NULL, NULL), SLW_ERR_ARG, "NULL");
    assert_int_equal(room[0], 0);
    free(frame.data);
}

static void one_percent_is_180_times_smaller(void **state)
{
    (void)state;
    size_t size;
    assert_ok(slw_frame_size("topk_int8:ratio=0.01", 4 << 20, SLW_FLOAT32, &size));
    assert_in_range(size, 1, (16 << 20) / 180);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stored_frames_decode_and_are_made_again),
        cmocka_unit_test(every_codec_and_type_decodes_to_every_type_at_any_address),
        cmocka_unit_test(large_outputs_are_whole),
        cmocka_unit_test(frames_are_summed_with_weights),
        cmocka_unit_test(any_changed_bit_or_length_is_refused),
        cmocka_unit_test(a_right_checksum_does_not_excuse_a_malformed_frame),
        cmocka_unit_test(no_values_need_no_buffers),
        cmocka_unit_test(integers_are_exact_and_bad_calls_are_named),
        cmocka_unit_test(one_percent_is_180_times_smaller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
