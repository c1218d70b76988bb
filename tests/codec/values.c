/* The error bounds of docs/codecs.md, and values that are known to break compressors. */
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "codec/codec.h"
#include "core/half.h"
#include "core/util.h"
#include "round_trip.h"

/* |error| <= relative * (the largest magnitude in the block) + absolute, up to the largest input that does
 * not overflow. */
static const struct bound {
    const char *codec;
    size_t block;
    double relative, absolute;
    float most;
} bounds[] = {
    {"float32", 1, 0, 0, FLT_MAX},
    {"float16", 1, 0x1p-11, 0x1p-25, 65504},
    {"bfloat16", 1, 0x1p-8, 0x1p-134, 0x1.fep127f},
    {"int8", 256, 1.0 / 254 + 0x1p-22, 0x1p-143, FLT_MAX},
    {"int8:block=0", 1000, 1.0 / 254 + 0x1p-22, 0x1p-143, FLT_MAX},
    {"int4", 256, 1.0 / 14 + 0x1p-22, 0x1p-147, FLT_MAX},
    {"int4:block=33", 33, 1.0 / 14 + 0x1p-22, 0x1p-147, FLT_MAX},
    {"sign", 256, 1, 0, FLT_MAX},
    {"topk:ratio=0.1", 1000, 1, 0, FLT_MAX},
    {"topk_int8:ratio=1", 256, 1.0 / 254 + 0x1p-22, 0x1p-143, FLT_MAX},
};

enum { COUNT = 1000 };

static void check_bound(const struct bound *bound, const float *x)
{
    float got[COUNT];
    round_trip(bound->codec, x, COUNT, NULL, got);
    for (size_t start = 0; start < COUNT; start += bound->block) {
        size_t end = slw_min(start + bound->block, COUNT);
        float largest = 0;
        for (size_t i = start; i < end; i++)
            largest = fmaxf(largest, fabsf(x[i]));
        for (size_t i = start; i < end; i++)
            if (!(fabs((double)got[i] - x[i]) <= bound->relative * largest + bound->absolute))
                test_fail("%s turns %a into %a, in a block up to %a", bound->codec, x[i], got[i], largest);
    }
}

/* The sweep has blocks of zeros, blocks up to 1e-42 and blocks that hold FLT_MAX. */
static void errors_stay_within_the_bounds_at_every_magnitude(void **state)
{
    (void)state;
    uint64_t random = 1;
    float x[COUNT];
    for (const struct bound *bound = bounds; bound < bounds + SLW_COUNT_OF(bounds); bound++) {
        for (int exponent = -155; exponent <= 130; exponent++) {
            for (size_t i = 0; i < COUNT; i++)
                x[i] = (float)fmax(fmin(ldexp(test_gaussian(&random), exponent), bound->most), -bound->most);
            check_bound(bound, x);
        }
        slw_codec codec;
        assert_ok(slw_codec_parse(bound->codec, strlen(bound->codec), &codec));
        assert_true(slw_codec_error_bound(&codec, SLW_FLOAT32) == bound->relative);
    }
}

static void zeros_stay_zeros(void **state)
{
    (void)state;
    static const float zeros[COUNT];
    float got[COUNT];
    for (const char *const *codec = every_codec; *codec; codec++) {
        round_trip(*codec, zeros, COUNT, NULL, got);
        for (size_t i = 0; i < COUNT; i++)
            assert_true(got[i] == 0);
    }
}

static void large_bf16_values_do_not_pass_through_fp16(void **state)
{
    (void)state;
    uint16_t x[] = {slw_float_to_bf16(3e6f), slw_float_to_bf16(-1e6f), slw_float_to_bf16(1)};
    float got[3];
    bytes frame = make_frame("int8", x, 3, SLW_BFLOAT16, NULL);
    assert_ok(slw_decode(frame.data, frame.size, got, 3, SLW_FLOAT32));
    for (size_t i = 0; i < 3; i++)
        assert_true(fabsf(got[i] - slw_bf16_to_float(x[i])) <= 3e6f / 253);
    free(frame.data);
}

static void values_that_are_not_finite_are_never_hidden(void **state)
{
    (void)state;
    const float odd[] = {NAN, INFINITY, -INFINITY};
    float x[COUNT], got[COUNT];
    for (const char *const *codec = every_codec; *codec; codec++) {
        round_trip(*codec, (float[]){1, NAN, -2, 500}, 4, NULL, got);
        assert_true(isnan(got[1]));
        for (size_t at = 0; at < COUNT; at += 37) {
            fill_gaussian(at, x, COUNT);
            x[at] = odd[at % 3];
            round_trip(*codec, x, COUNT, NULL, got);
            if (isfinite(got[at]))
                test_fail("%s turns %g at %zu into %g", *codec, x[at], at, got[at]);
        }
    }
}

static void topk_ranks_what_is_not_finite_first(void **state)
{
    (void)state;
    float got[5];
    round_trip("topk:ratio=0.4", (float[]){2, NAN, -INFINITY, 1, 0}, 5, NULL, got);
    assert_true(got[0] == 0 && isnan(got[1]) && got[2] == -INFINITY && got[3] == 0 && got[4] == 0);
}

static void topk_is_exact_among_near_and_true_ties(void **state)
{
    (void)state;
    enum { MANY = 100000, K = 1000 };
    static float x[MANY], got[MANY];
    for (int ties = 0; ties < 2; ties++) {
        for (size_t i = 0; i < MANY; i++)
            x[i] = !ties ? 1 + (float)i * 0x1p-23f : i % 3 ? 1 : -1;
        round_trip("topk:ratio=0.01", x, MANY, NULL, got);
        for (size_t i = 0; i < MANY; i++)
            assert_true(got[i] == ((ties ? i < K : i >= MANY - K) ? x[i] : 0));
    }
}

static void an_index_never_passes_through_the_value_type(void **state)
{
    (void)state;
    enum { MANY = 70000 };
    static uint16_t x[MANY], got[MANY];
    for (size_t i = 0; i < MANY; i++)
        x[i] = i == MANY - 1 ? 0x4000 : 0x3c00;
    bytes frame = make_frame("topk_fp16:ratio=1e-9", x, MANY, SLW_FLOAT16, NULL);
    assert_ok(slw_decode(frame.data, frame.size, got, MANY, SLW_FLOAT16));
    for (size_t i = 0; i < MANY; i++)
        assert_int_equal(got[i], i == MANY - 1 ? 0x4000 : 0);
    free(frame.data);
}

static void plain_indices_are_checked(void **state)
{
    (void)state;
    static const struct {
        int32_t second;
        const char *words;
    } cases[] = {{-1, "index -1"}, {4, "index 4"}, {2, "index 2 twice"}};
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        int32_t payload[] = {4, 2, 2, cases[i].second, 0, 0};
        float got[4] = {7};
        assert_fails(slw_plain_decode("topk", payload, sizeof payload, got, 4), SLW_ERR_FORMAT,
                     cases[i].words);
        assert_true(got[0] == 7);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_stay_within_the_bounds_at_every_magnitude),
        cmocka_unit_test(zeros_stay_zeros),
        cmocka_unit_test(large_bf16_values_do_not_pass_through_fp16),
        cmocka_unit_test(values_that_are_not_finite_are_never_hidden),
        cmocka_unit_test(topk_ranks_what_is_not_finite_first),
        cmocka_unit_test(topk_is_exact_among_near_and_true_ties),
        cmocka_unit_test(an_index_never_passes_through_the_value_type),
        cmocka_unit_test(plain_indices_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
