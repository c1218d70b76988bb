/* A caller's floating-point mode changes no result, and is as it was after each call. */
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include <slimwire/slimwire.h>

#include "core/util.h"
#include "support/test.h"

enum { COUNT = 512, CAPACITY = 8 * COUNT };

typedef struct mode {
    const char *name;
    int rounding;
    bool flushes, traps;
} mode;

static const mode modes[] = {
    {"flush to zero", FE_TONEAREST, .flushes = true},
    {"upward", .rounding = FE_UPWARD},
    {"downward", .rounding = FE_DOWNWARD},
    {"toward zero", .rounding = FE_TOWARDZERO},
    {"traps", FE_TONEAREST, .traps = true},
};

/* As torch.set_flush_denormal(True) does, or a library that was linked with -ffast-math. */
static void flush_subnormals(void)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(1ul << 24));
#endif
}

static bool is_flushing(void)
{
    volatile float least = FLT_MIN, half = least / 2;
    return half == 0;
}

static bool was_flushing;

static void enter(const mode *m)
{
    if (m->flushes)
        flush_subnormals();
    if (m->traps)
        feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    fesetround(m->rounding);
    was_flushing = is_flushing();
}

static void leave(const mode *m)
{
    bool kept = fegetround() == m->rounding && is_flushing() == was_flushing;
    fesetenv(FE_DFL_ENV);
    if (!kept)
        test_fail("%s: the caller's mode was changed", m->name);
}

static void check(const mode *m, const char *name, const float *got, const float want[2])
{
    for (size_t i = 0; i < COUNT; i++)
        if (!(got[i] == want[i % 2]))
            test_fail("%s, %s: value %zu is %a, not %a", m->name, name, i, (double)got[i],
                      (double)want[i % 2]);
}

static void fill(float *x, const float pair[2])
{
    for (size_t i = 0; i < COUNT; i++)
        x[i] = pair[i % 2];
}

static void frames_round_to_nearest_and_keep_subnormals(void **state)
{
    (void)state;
    static const struct {
        const char *codec;
        float x[2], want[2];
    } cases[] = {
        {"int8", {127, 1.25f}, {127, 1}},
        {"int8", {0x7fp-130f, 0x10p-130f}, {0x7fp-130f, 0x10p-130f}},
        {"int4", {7, -2.75f}, {7, -3}},
        {"sign", {0x3p-110f, -0x1p-110f}, {0x2p-110f, -0x2p-110f}},
        {"float16", {0x5p-26f, 1e6f}, {0x1p-24f, INFINITY}},
        {"bfloat16", {0x1p-130f, 1}, {0x1p-130f, 1}},
        {"topk:ratio=0.4995", {0x1p-140f, 0x1p-141f}, {0x1p-140f, 0}},
        {"topk:ratio=0.5005", {2, 1}, {2, 0}},
    };
    for (const mode *m = modes; m < modes + SLW_COUNT_OF(modes); m++)
        for (size_t c = 0; c < SLW_COUNT_OF(cases); c++) {
            float x[COUNT], decoded[COUNT], added[COUNT] = {0};
            uint8_t frame[CAPACITY];
            size_t size = 0;
            slw_frame_info info = SLW_FRAME_INFO_INIT;
            fill(x, cases[c].x);
            enter(m);
            bool failed = slw_encode(x, COUNT, SLW_FLOAT32, frame, CAPACITY, &size,
                                     SLW_CALL(.codec = cases[c].codec)) ||
                          slw_decode(frame, size, decoded, COUNT, SLW_FLOAT32) ||
                          slw_decode_add(frame, size, 1, added, COUNT) ||
                          slw_frame_inspect(frame, size, &info);
            leave(m);
            if (failed)
                test_fail("%s, %s: %s", m->name, cases[c].codec, slw_last_error());
            check(m, cases[c].codec, decoded, cases[c].want);
            check(m, cases[c].codec, added, cases[c].want);
            assert_string_equal(info.codec, cases[c].codec);
        }
}

static void plain_payloads_do_too(void **state)
{
    (void)state;
    for (const mode *m = modes; m < modes + SLW_COUNT_OF(modes); m++) {
        float x[COUNT];
        uint8_t payload[CAPACITY];
        size_t size = 0;
        fill(x, (float[]){0x7fp-130f, 0x5p-132f});
        enter(m);
        bool failed = slw_plain_encode("int8", 1, x, COUNT, payload, CAPACITY, &size) ||
                      slw_plain_decode("int8", payload, size, x, COUNT);
        leave(m);
        assert_false(failed);
        check(m, "plain int8", x, (float[]){0x7fp-130f, 0x1p-130f});
    }
}

/* The second value loses 2^-132, which is halved by a scale and again by the decay. */
static void a_residual_keeps_subnormals(void **state)
{
    (void)state;
    for (const mode *m = modes; m < modes + SLW_COUNT_OF(modes); m++) {
        float x[COUNT];
        uint8_t frame[CAPACITY];
        slw_feedback *feedback;
        assert_ok(slw_feedback_create(COUNT, SLW_FEEDBACK_OPTIONS(.decay = 0.5), &feedback));
        const slw_call *call = SLW_CALL(.codec = "int8", .feedback = feedback);
        fill(x, (float[]){0x7fp-130f, 0x5p-132f});
        enter(m);
        bool failed = slw_encode(x, COUNT, SLW_FLOAT32, frame, CAPACITY, NULL, call) ||
                      slw_feedback_scale(feedback, 0.5f) ||
                      slw_encode(x, COUNT, SLW_FLOAT32, frame, CAPACITY, NULL, call);
        leave(m);
        assert_false(failed);
        assert_ok(slw_feedback_read(feedback, x, COUNT));
        check(m, "the residual", x, (float[]){0, 0x5p-134f});
        slw_feedback_destroy(feedback);
    }
}

/* The floats nearest to 1/3 and 1/25 lie above and below them. */
static void probabilities_round_to_nearest(void **state)
{
    (void)state;
    static const struct {
        size_t vocab;
        float want;
    } cases[] = {{3, 0x1.555556p-2f}, {25, 0x1.47ae14p-5f}};
    for (const mode *m = modes; m < modes + SLW_COUNT_OF(modes); m++)
        for (size_t c = 0; c < SLW_COUNT_OF(cases); c++) {
            float logits[25] = {0}, probs[25];
            slw_sampler *sampler;
            assert_ok(slw_sampler_create(cases[c].vocab, &sampler));
            enter(m);
            slw_status status = slw_sample_probs(sampler, SLW_LOGITS(.data = logits, .rows = 1), NULL, probs);
            leave(m);
            assert_ok(status);
            if (!(probs[0] == cases[c].want))
                test_fail("%s: 1 / %zu is %a", m->name, cases[c].vocab, (double)probs[0]);
            slw_sampler_destroy(sampler);
        }
}

static void a_subnormal_logit_beats_zero(void **state)
{
    (void)state;
    slw_sampler *sampler;
    slw_sampling greedy = SLW_SAMPLING_INIT;
    greedy.top_k = 1;
    assert_ok(slw_sampler_create(3, &sampler));
    for (const mode *m = modes; m < modes + SLW_COUNT_OF(modes); m++) {
        static const float logits[] = {0, 0x1p-140f, -INFINITY};
        int32_t token;
        enter(m);
        slw_status status = slw_sample(sampler, SLW_LOGITS(.data = logits, .rows = 1), &greedy, &token);
        leave(m);
        assert_ok(status);
        assert_int_equal(token, 1);
    }
    slw_sampler_destroy(sampler);
}

static void a_survival_may_be_subnormal(void **state)
{
    (void)state;
    for (const mode *m = modes; m < modes + SLW_COUNT_OF(modes); m++) {
        float survival[2];
        enter(m);
        slw_status status = slw_survival((const float[]){0x1p-70f, 0x1.000002p-70f}, 2, survival);
        leave(m);
        assert_ok(status);
        assert_true(survival[1] == 0x1p-140f);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_round_to_nearest_and_keep_subnormals),
        cmocka_unit_test(plain_payloads_do_too),
        cmocka_unit_test(a_residual_keeps_subnormals),
        cmocka_unit_test(probabilities_round_to_nearest),
        cmocka_unit_test(a_subnormal_logit_beats_zero),
        cmocka_unit_test(a_survival_may_be_subnormal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
