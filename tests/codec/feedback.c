/* Error feedback, through frames. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference.h"
#include "round_trip.h"

enum { COUNT = 5000 };

static float x[COUNT], got[COUNT], residual[COUNT];

static slw_feedback *create(size_t count, const slw_feedback_options *options)
{
    slw_feedback *feedback;
    assert_ok(slw_feedback_create(count, options, &feedback));
    return feedback;
}

/* Top 1 of 4, so that each residual can be worked out by hand. */
static void step(slw_feedback *feedback, float a, float b, float c, float d)
{
    round_trip("topk:ratio=0.25", (float[]){a, b, c, d}, 4, feedback, got);
}

#define assert_residual(feedback, ...)                                                                       \
    do {                                                                                                     \
        assert_ok(slw_feedback_read(feedback, residual, 4));                                                 \
        assert_memory_equal(residual, ((float[]){__VA_ARGS__}), 4 * sizeof(float));                          \
    } while (0)

static void outputs_and_the_residual_add_up_to_the_inputs(void **state)
{
    (void)state;
    static double owed[COUNT];
    for (const char *const *codec = every_codec; *codec; codec++) {
        slw_feedback *feedback = create(COUNT, NULL);
        memset(owed, 0, sizeof owed);
        for (uint64_t call = 0; call < 20; call++) {
            fill_gaussian(call, x, COUNT);
            round_trip(*codec, x, COUNT, feedback, got);
            for (size_t i = 0; i < COUNT; i++)
                owed[i] += (double)x[i] - got[i];
        }
        assert_ok(slw_feedback_read(feedback, residual, COUNT));
        /* Each call rounds a sum below 32 twice. */
        for (size_t i = 0; i < COUNT; i++)
            if (!(fabs(owed[i] - residual[i]) <= 20 * 2 * 0x1p-20))
                test_fail("%s owes %g at %zu, but its residual is %g", *codec, owed[i], i, residual[i]);
        slw_feedback_destroy(feedback);
    }
}

static void a_bad_step_never_spoils_the_next(void **state)
{
    (void)state;
    static float before[COUNT];
    for (const char *const *codec = every_codec; *codec; codec++) {
        slw_feedback *feedback = create(COUNT, NULL);
        for (size_t at = 3; at < COUNT; at += 2400) {
            fill_gaussian(at, x, COUNT);
            x[at] = INFINITY;
            round_trip(*codec, x, COUNT, feedback, got);
            assert_false(isfinite(got[at]));
            x[at] = 0;
            round_trip(*codec, x, COUNT, feedback, got);
            assert_ok(slw_feedback_read(feedback, before, COUNT));
            for (size_t i = 0; i < COUNT; i++)
                assert_true(isfinite(got[i]) && isfinite(before[i]));
        }
        for (size_t i = 0; i < COUNT; i++)
            x[i] = NAN;
        round_trip(*codec, x, COUNT, feedback, got);
        assert_ok(slw_feedback_read(feedback, residual, COUNT));
        assert_memory_equal(residual, before, sizeof before);
        slw_feedback_destroy(feedback);
    }
}

static void a_residual_too_large_for_the_wire_overflows_only_once(void **state)
{
    (void)state;
    slw_feedback *feedback = create(4, NULL);
    round_trip("topk_float16:ratio=0.25", (float[]){2e5f, 1e5f, 1, 0}, 4, feedback, got);
    assert_residual(feedback, 0, 1e5f, 1, 0);
    round_trip("topk_float16:ratio=0.25", (float[4]){0}, 4, feedback, got);
    assert_true(isinf(got[1]));
    assert_residual(feedback, 0, 0, 1, 0);
    slw_feedback_destroy(feedback);
}

static void rollback_undoes_one_call(void **state)
{
    (void)state;
    slw_feedback *feedback = create(4, SLW_FEEDBACK_OPTIONS(.rollback = 1)), *plain = create(4, NULL);
    step(feedback, 1, 2, 3, 4);
    step(feedback, 1, 1, 1, 1);
    assert_residual(feedback, 2, 3, 0, 1);
    for (int again = 0; again < 2; again++) {
        assert_ok(slw_feedback_rollback(feedback));
        assert_residual(feedback, 1, 2, 3, 0);
    }
    assert_fails(slw_feedback_rollback(plain), SLW_ERR_ARG, "option rollback");
    slw_feedback_destroy(feedback);
    slw_feedback_destroy(plain);
}

/* From 8 MiB, the copy that a rollback brings back is written past the cache. */
static void rollback_restores_a_large_residual(void **state)
{
    (void)state;
    enum { LARGE = (2 << 20) + 21 };
    static float values[LARGE];
    uint8_t frame[256];
    for (size_t i = 0; i < LARGE; i++)
        values[i] = (float)i;
    slw_feedback *feedback = create(LARGE, SLW_FEEDBACK_OPTIONS(.rollback = 1));
    const slw_call *keep_one = SLW_CALL(.codec = "topk:ratio=1e-9", .feedback = feedback);
    for (int call = 0; call < 2; call++)
        assert_ok(slw_encode(values, LARGE, SLW_FLOAT32, frame, sizeof frame, NULL, keep_one));
    assert_ok(slw_feedback_rollback(feedback));
    assert_ok(slw_feedback_read(feedback, values, LARGE));
    for (size_t i = 0; i < LARGE; i++)
        if (values[i] != (i + 1 < LARGE ? (float)i : 0))
            fail_msg("the residual at %zu is %g", i, (double)values[i]);
    slw_feedback_destroy(feedback);
}

static void a_failed_call_changes_nothing_and_is_not_rolled_past(void **state)
{
    (void)state;
    uint8_t frame[64];
    slw_feedback *feedback = create(4, SLW_FEEDBACK_OPTIONS(.rollback = 1, .decay = 0.5));
    step(feedback, 1, 2, 3, 4);
    const slw_call *call = SLW_CALL(.codec = "int8", .feedback = feedback);
    assert_fails(slw_encode(x, 5, SLW_FLOAT32, frame, sizeof frame, NULL, call), SLW_ERR_ARG,
                 "holds 4 values");
    assert_ok(slw_feedback_rollback(feedback));
    assert_residual(feedback, 1, 2, 3, 0);
    step(feedback, 0, 0, 0, 4);
    assert_fails(slw_encode(x, 4, SLW_FLOAT32, frame, 10, NULL, call), SLW_ERR_ARG, "capacity");
    assert_ok(slw_feedback_rollback(feedback));
    assert_residual(feedback, 0.5f, 1, 1.5f, 0);
    slw_feedback_destroy(feedback);
}

static void scaling_reaches_what_a_rollback_brings_back(void **state)
{
    (void)state;
    slw_feedback *feedback = create(4, SLW_FEEDBACK_OPTIONS(.rollback = 1));
    step(feedback, 1, 2, 3, 4);
    step(feedback, 1, 1, 1, 1);
    assert_fails(slw_feedback_scale(feedback, FLT_MAX), SLW_ERR_ARG, "finite");
    assert_fails(slw_feedback_scale(feedback, NAN), SLW_ERR_ARG, "finite");
    assert_ok(slw_feedback_scale(feedback, 2));
    assert_residual(feedback, 4, 6, 0, 2);
    assert_ok(slw_feedback_rollback(feedback));
    assert_residual(feedback, 2, 4, 6, 0);
    assert_ok(slw_feedback_reset(feedback));
    assert_residual(feedback, 0, 0, 0, 0);
    slw_feedback_destroy(feedback);
}

static void written_values_join_the_next_call(void **state)
{
    (void)state;
    slw_feedback *feedback = create(4, SLW_FEEDBACK_OPTIONS(.rollback = 1));
    step(feedback, 1, 2, 3, 4);
    assert_ok(slw_feedback_write(feedback, (float[]){8, -1, 0, 2}, 4));
    assert_fails(slw_feedback_write(feedback, (float[]){1, NAN, 1, 1}, 4), SLW_ERR_ARG, "not finite");
    assert_fails(slw_feedback_write(feedback, (float[]){1, 1, 1}, 3), SLW_ERR_ARG, "has 3");
    assert_fails(slw_feedback_write(feedback, NULL, 4), SLW_ERR_ARG, "NULL");
    assert_ok(slw_feedback_rollback(feedback));
    assert_residual(feedback, 8, -1, 0, 2);
    step(feedback, 1, 1, 1, 1);
    assert_true(got[0] == 9);
    assert_residual(feedback, 0, 0, 1, 3);
    slw_feedback_destroy(feedback);
}

static void decay_comes_before_each_call(void **state)
{
    (void)state;
    slw_feedback *feedback = create(4, SLW_FEEDBACK_OPTIONS(.decay = 0.25));
    step(feedback, 4, 8, 12, 16);
    step(feedback, 1, 1, 1, 1);
    assert_true(got[2] == 10);
    assert_residual(feedback, 4, 7, 0, 1);
    assert_fails(slw_feedback_set_decay(feedback, 1.5), SLW_ERR_ARG, "1.5");
    assert_ok(slw_feedback_set_decay(feedback, 1));
    step(feedback, 1, 2, 3, 4);
    assert_residual(feedback, 1, 2, 3, 0);
    slw_feedback_destroy(feedback);
}

static void the_stored_checkpoint_restores_and_is_made_again(void **state)
{
    (void)state;
    bytes stored = read_sample("residual-v1.bin");
    uint8_t again[36];
    size_t size;
    slw_feedback *feedback = create(4, NULL), *other = create(5, NULL);
    assert_ok(slw_feedback_restore(feedback, stored.data, stored.size));
    assert_residual(feedback, 1, -2, 0.5f, 0);
    assert_int_equal(slw_feedback_checkpoint_size(feedback), sizeof again);
    assert_fails(slw_feedback_save(feedback, again, sizeof again - 1, &size), SLW_ERR_ARG, "needs 36 bytes");
    assert_ok(slw_feedback_save(feedback, again, sizeof again, &size));
    assert_int_equal(size, stored.size);
    assert_memory_equal(again, stored.data, size);
    step(feedback, 1, 1, 1, 1);
    assert_residual(feedback, 0, -1, 1.5f, 1);
    assert_fails(slw_feedback_restore(other, stored.data, stored.size), SLW_ERR_ARG, "holds 5 values");
    slw_feedback_destroy(feedback);
    slw_feedback_destroy(other);
    free(stored.data);
}

static void a_damaged_checkpoint_is_refused(void **state)
{
    (void)state;
    bytes stored = read_sample("residual-v1.bin");
    slw_feedback *feedback = create(4, NULL);
    step(feedback, 1, 2, 3, 4);
    for (size_t bit = 0; bit < 8 * stored.size; bit++) {
        assert_fails(slw_feedback_restore(feedback, stored.data, bit / 8), SLW_ERR_FORMAT, "cut short");
        stored.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_fails(slw_feedback_restore(feedback, stored.data, stored.size), SLW_ERR_FORMAT, "checkpoint");
        stored.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    memcpy(stored.data + 20, &(float){INFINITY}, sizeof(float));
    ref_reseal(stored.data, stored.size);
    assert_fails(slw_feedback_restore(feedback, stored.data, stored.size), SLW_ERR_FORMAT, "not finite");
    assert_residual(feedback, 1, 2, 3, 0);
    slw_feedback_destroy(feedback);
    free(stored.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_and_the_residual_add_up_to_the_inputs),
        cmocka_unit_test(a_bad_step_never_spoils_the_next),
        cmocka_unit_test(a_residual_too_large_for_the_wire_overflows_only_once),
        cmocka_unit_test(rollback_undoes_one_call),
        cmocka_unit_test(rollback_restores_a_large_residual),
        cmocka_unit_test(a_failed_call_changes_nothing_and_is_not_rolled_past),
        cmocka_unit_test(scaling_reaches_what_a_rollback_brings_back),
        cmocka_unit_test(written_values_join_the_next_call),
        cmocka_unit_test(decay_comes_before_each_call),
        cmocka_unit_test(the_stored_checkpoint_restores_and_is_made_again),
        cmocka_unit_test(a_damaged_checkpoint_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
