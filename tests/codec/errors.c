/* What fp8 and the rotated codecs promise, and the errors that every codec says to expect. */
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "core/util.h"
#include "round_trip.h"

/* From docs/codecs.md. */
static const struct rotated {
    const char *codec;
    double bits, worst, usual;
} rotated[] = {{"rot2", 2.25, 2.7, 0.37},   {"rot3", 3.25, 1.25, 0.20},  {"rot4", 4.25, 0.85, 0.105},
               {"rot5", 5.25, 0.65, 0.053}, {"rot6", 6.25, 0.53, 0.026}, {"rot8", 8.25, 0.036, 0.0065}};

#define FOR_ROTATED(r)                                                                                       \
    for (const struct rotated *r = rotated; r < rotated + SLW_COUNT_OF(rotated); r++) // NOLINT

static double distance(const float *a, const float *b, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += pow((double)a[i] - (b ? b[i] : 0), 2);
    return sqrt(squares);
}

static float within_range(double value)
{
    return (float)fmax(fmin(value, FLT_MAX), -FLT_MAX);
}

static slw_codec_info inspect(const char *codec)
{
    slw_codec_info info = SLW_CODEC_INFO_INIT;
    assert_ok(slw_codec_inspect(codec, &info));
    return info;
}

static void fp8_keeps_each_value_at_every_magnitude(void **state)
{
    (void)state;
    enum { COUNT = 256 + 201 };
    uint64_t random = 1;
    float x[COUNT], got[COUNT];
    for (int step = 4 * -150; step <= 4 * 129; step++) {
        float peak = within_range(exp2(step / 4.0));
        for (size_t i = 0; i < COUNT; i++)
            x[i] = i % 256 == 9
                       ? peak
                       : (float)((int)(i % 3) - 1) * (float)(peak * exp2(-20 * test_uniform(&random)));
        round_trip("fp8", x, COUNT, NULL, got);
        for (size_t i = 0; i < COUNT; i++)
            if (!(fabs((double)got[i] - x[i]) <= fmax(fabsf(x[i]), peak * 0x1p-14) / 16 + 0x1p-150) ||
                (x[i] == 0 && got[i] != 0))
                test_fail("fp8 turns %a into %a, in a block up to %a", x[i], got[i], peak);
    }
}

/* Each value may also be rounded to a subnormal. Unless it saturates, a block keeps its length along itself.
 */
static double check_block(const struct rotated *r, const float *x, size_t count)
{
    float got[64];
    round_trip(r->codec, x, count, NULL, got);
    double length = distance(x, NULL, count), error = distance(got, x, count), along = 0;
    if (!(error <= r->worst * length + 0x1p-147))
        test_fail("%s errs by %a in a block of %zu whose length is %a", r->codec, error, count, length);
    for (size_t i = 0; i < count; i++)
        along += (double)x[i] * got[i];
    if (length > 0x1p-130 && length < 0x1p126 && !(fabs(along / (length * length) - 1) <= 0.004))
        test_fail("%s scales a block of %zu by %g", r->codec, count, along / (length * length));
    return error / length;
}

static void rotated_blocks_keep_their_bound_at_every_magnitude_and_length(void **state)
{
    (void)state;
    uint64_t random = 2;
    float x[64];
    FOR_ROTATED (r)
        for (int exponent = -152; exponent <= 131; exponent++)
            for (int whole = 0; whole < 2; whole++) {
                for (size_t i = 0; i < 64; i++)
                    x[i] = within_range(ldexp(test_gaussian(&random), exponent));
                double error = check_block(r, x, whole ? 64 : 1 + test_random(&random) % 63);
                if (exponent > -140 && !(error <= 3 * r->usual))
                    test_fail("%s errs by %g on Gaussian values of size 2^%d", r->codec, error, exponent);
            }
}

/* Blocks made to defeat the transform: it turns them into one large value, and 63 equal ones. */
static void the_worst_blocks_come_near_the_bound_and_keep_it(void **state)
{
    (void)state;
    FOR_ROTATED (r) {
        double worst = 0;
        for (int rest = 0; rest < 400; rest++) {
            float x[64];
            for (size_t i = 0; i < 64; i++)
                x[i] =
                    (UINT64_C(0x7e7117e7d4db42b2) >> i & 1 ? -1.0f : 1.0f) * (1 + (i ? 0 : (float)rest / 20));
            worst = fmax(worst, check_block(r, x, 64));
        }
        assert_true(worst > r->worst / 2);
    }
}

static void equal_values_and_lone_outliers_are_nearly_exact(void **state)
{
    (void)state;
    FOR_ROTATED (r) {
        float equal[64], lone[64] = {[41] = 25000};
        for (size_t i = 0; i < 64; i++)
            equal[i] = 40000;
        assert_true(check_block(r, equal, 64) <= 0.004 && check_block(r, lone, 64) <= 0.004);
    }
}

static double measured_error(const char *codec, bool heavy_tails)
{
    enum { COUNT = 1 << 17 };
    static float x[2][COUNT], got[COUNT];
    uint64_t random = 3;
    for (size_t i = 0; i < COUNT && x[1][COUNT - 1] == 0; i++) {
        double squares = 0;
        for (int degree = 0; degree < 3; degree++)
            squares += pow(test_gaussian(&random), 2);
        x[0][i] = test_gaussian(&random);
        x[1][i] = (float)(x[0][i] / sqrt(squares / 3));
    }
    round_trip(codec, x[heavy_tails], COUNT, NULL, got);
    return distance(got, x[heavy_tails], COUNT) / distance(x[heavy_tails], NULL, COUNT);
}

static void expected_errors_are_near_the_measured_ones(void **state)
{
    (void)state;
    static const char *const codecs[] = {"float32",
                                         "float16",
                                         "bfloat16",
                                         "int8",
                                         "int8:block=32",
                                         "int8:block=4096",
                                         "int4",
                                         "sign",
                                         "fp8",
                                         "rot2",
                                         "rot3",
                                         "rot4",
                                         "rot5",
                                         "rot6",
                                         "rot8",
                                         "topk",
                                         "topk_int8:ratio=0.01",
                                         "topk_fp8:ratio=1"};
    for (size_t i = 0; i < SLW_COUNT_OF(codecs); i++) {
        double expected = inspect(codecs[i]).expected_error;
        double measured = fmax(measured_error(codecs[i], false), measured_error(codecs[i], true));
        if (!(measured <= 1.05 * expected && measured >= 0.8 * expected))
            test_fail("%s errs by %g, but expects %g", codecs[i], measured, expected);
    }
    FOR_ROTATED (r)
        assert_true(measured_error(r->codec, false) <= r->usual &&
                    measured_error(r->codec, true) <= r->usual);
}

static void traits_are_as_documented(void **state)
{
    (void)state;
    FOR_ROTATED (r) {
        slw_codec_info info = inspect(r->codec);
        assert_true(info.bits == r->bits && info.error_bound == r->worst &&
                    info.bound_kind == SLW_BOUND_BLOCK);
        assert_false(info.needs_feedback || info.is_sparse);
    }
    slw_codec_info fp8 = inspect("FP8"), topk = inspect("topk_fp16:ratio=0.01"), none = inspect(NULL);
    assert_string_equal(fp8.codec, "fp8");
    assert_true(fp8.bits == 8.125 && fp8.bound_kind == SLW_BOUND_VALUE && isinf(fp8.overflows_from));
    assert_true(topk.needs_feedback && topk.is_sparse && topk.overflows_from == 65520);
    assert_true(none.bits == 32 && none.expected_error == 0 && none.error_bound == 0);
    assert_true(inspect("int4").needs_feedback && inspect("sign").needs_feedback &&
                !inspect("int8").needs_feedback);
    assert_fails(slw_codec_inspect("auto", &fp8), SLW_ERR_ARG, "only a communicator");

    float edge = (float)inspect("bfloat16").overflows_from, got[2];
    round_trip("bfloat16", (float[]){nextafterf(edge, 0), edge}, 2, NULL, got);
    assert_true(isfinite(got[0]) && isinf(got[1]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fp8_keeps_each_value_at_every_magnitude),
        cmocka_unit_test(rotated_blocks_keep_their_bound_at_every_magnitude_and_length),
        cmocka_unit_test(the_worst_blocks_come_near_the_bound_and_keep_it),
        cmocka_unit_test(equal_values_and_lone_outliers_are_nearly_exact),
        cmocka_unit_test(expected_errors_are_near_the_measured_ones),
        cmocka_unit_test(traits_are_as_documented),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
