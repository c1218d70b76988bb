/* What holds of the numbers under every plan:
 * the error bounds, the law of error feedback, and hard inputs. */
#include <math.h>
#include <string.h>

#include "comm/trial.h"
#include "core/half.h"
#include "core/util.h"

enum { RANKS = 6, PER_NODE = 2, COUNT = 2000, BLOCK = 256, STEPS = 6 };

static const test_world six = {.ranks = RANKS, .per_node = PER_NODE, .chunk_bytes = 512};

/* The encodings that a value passes through on six ranks, where a tree has two levels. */
static const struct plan {
    const char *algorithm;
    int roundings;
} plans[] = {{"gather", 1}, {"twoshot", 2}, {"hierarchical", 2}, {"tree", 3}};

static const struct plan *const plans_end = plans + SLW_COUNT_OF(plans);

static void fill(float *values, size_t count, int rank, int step)
{
    uint64_t seed = (uint64_t)rank * 1000 + (uint64_t)step;
    for (size_t i = 0; i < count; i++)
        values[i] = test_gaussian(&seed) * (i / BLOCK % 2 ? 100.0f : 0.01f);
}

static void bounded(slw_comm *comm, void *arg)
{
    (void)arg;
    static const struct {
        const char *codec;
        double error;
    } codecs[] = {{"none", 0},         {"float32", 0},     {"float16", 0x1p-11}, {"bfloat16", 0x1p-8},
                  {"int8", 1.0 / 254}, {"int4", 1.0 / 14}, {"sign", 1},          {"topk", 1}};
    float x[COUNT], got[COUNT];
    double mean[COUNT] = {0}, largest[COUNT / BLOCK + 1] = {0};
    for (int rank = 0; rank < RANKS; rank++) {
        fill(x, COUNT, rank, 0);
        for (size_t i = 0; i < COUNT; i++) {
            mean[i] += (double)x[i] / RANKS;
            largest[i / BLOCK] = fmax(largest[i / BLOCK], fabsf(x[i]));
        }
    }
    fill(x, COUNT, slw_comm_rank(comm), 0);
    for (const struct plan *plan = plans; plan < plans_end; plan++)
        for (size_t c = 0; c < SLW_COUNT_OF(codecs); c++) {
            rank_ok(slw_allreduce(x, got, COUNT, SLW_FLOAT32, SLW_AVG, comm,
                                  SLW_CALL(.codec = codecs[c].codec, .algorithm = plan->algorithm)));
            double bound = pow(1 + codecs[c].error, plan->roundings) - 1 + RANKS * 0x1p-23;
            for (size_t i = 0; i < COUNT; i++)
                if (!(fabs(got[i] - mean[i]) <= bound * largest[i / BLOCK]))
                    rank_fail("%s by %s gives %g for %g", codecs[c].codec, plan->algorithm, got[i], mean[i]);
        }
}

static void errors_stay_within_their_bounds(void **state)
{
    (void)state;
    test_ranks(&six, bounded, NULL);
}

/* Inputs less results, over all steps, must be what the ranks' residuals hold between them. */
static void conserve(slw_comm *comm, const slw_call *call, bool scatters, slw_op op)
{
    enum { PART = COUNT / RANKS, WHOLE = PART * RANKS };
    float x[WHOLE], got[WHOLE], residual[WHOLE];
    double balance[WHOLE] = {0};
    int self = slw_comm_rank(comm);
    rank_ok(slw_feedback_reset(call->feedback));
    for (int step = 0; step < STEPS; step++) {
        fill(x, WHOLE, self, step);
        memset(got, 0, sizeof got);
        rank_ok(scatters ? slw_reduce_scatter(x, got + (size_t)self * PART, PART, SLW_FLOAT32, op, comm, call)
                         : slw_allreduce(x, got, WHOLE, SLW_FLOAT32, op, comm, call));
        for (size_t i = 0; i < WHOLE; i++)
            balance[i] += x[i] - (scatters || self == 0 ? (double)got[i] * (op == SLW_AVG ? RANKS : 1) : 0);
    }
    rank_ok(slw_feedback_read(call->feedback, residual, WHOLE));
    for (size_t i = 0; i < WHOLE; i++)
        balance[i] -= residual[i];
    rank_ok(slw_allreduce(balance, balance, WHOLE, SLW_FLOAT64, SLW_SUM, comm, NULL));
    for (size_t i = 0; i < WHOLE; i++)
        if (!(fabs(balance[i]) <= 2e-3))
            rank_fail("%s by %s lost %g at %zu", call->codec, call->algorithm, balance[i], i);
}

static void conserving(slw_comm *comm, void *arg)
{
    (void)arg;
    slw_call call = {.struct_size = sizeof call};
    rank_ok(slw_feedback_create((size_t)COUNT / RANKS * RANKS, NULL, &call.feedback));
    for (int scatters = 0; scatters <= 1; scatters++)
        for (const char *const *algorithm = trial_algorithms(scatters ? SLW_REDUCE_SCATTER : SLW_ALLREDUCE);
             *algorithm; algorithm++)
            for (size_t c = 0; oracle_codecs[c]; c++) {
                call.algorithm = *algorithm;
                call.codec = oracle_codecs[c];
                call.intra_codec = c % 3 ? NULL : "int4";
                conserve(comm, &call, scatters, c % 2 ? SLW_SUM : SLW_AVG);
            }
    slw_feedback_destroy(call.feedback);
}

static void results_and_residuals_add_up_to_the_inputs(void **state)
{
    (void)state;
    test_ranks(&six, conserving, NULL);
}

static void average_of_equals(slw_comm *comm, slw_dtype dtype, float value, const char *codec, double error)
{
    uint16_t half = dtype == SLW_FLOAT16 ? slw_float_to_fp16(value) : slw_float_to_bf16(value);
    for (const struct plan *plan = plans; plan < plans_end; plan++) {
        uint16_t x[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            x[i] = half;
        rank_ok(slw_allreduce(x, x, COUNT, dtype, SLW_AVG, comm,
                              SLW_CALL(.codec = codec, .algorithm = plan->algorithm)));
        for (size_t i = 0; i < COUNT; i++) {
            float got = dtype == SLW_FLOAT16 ? slw_fp16_to_float(x[i]) : slw_bf16_to_float(x[i]);
            if (!(fabsf(got - value) <= error * value))
                rank_fail("%s by %s averages %g to %g", codec, plan->algorithm, value, got);
        }
    }
}

static void extremes(slw_comm *comm, void *arg)
{
    (void)arg;
    static const char *const codecs[] = {"none", "float32", "float16", "int8", "int4", "sign"};
    for (size_t c = 0; c < SLW_COUNT_OF(codecs); c++) {
        average_of_equals(comm, SLW_FLOAT16, 40000, codecs[c], 0);
        average_of_equals(comm, SLW_FLOAT16, 0x1p-24f, codecs[c], 0);
    }
    average_of_equals(comm, SLW_BFLOAT16, 3e6f, "int8", 0x1p-8);
    average_of_equals(comm, SLW_BFLOAT16, 3e6f, "auto", 0x1p-8);
}

static void half_precision_neither_overflows_nor_vanishes(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 4, .per_node = 2}, extremes, NULL);
}

static void poison(slw_comm *comm, const slw_call *call, float bad, int culprit)
{
    enum { SPOT = 777 };
    float x[COUNT];
    for (int step = 0; step < 3; step++) {
        fill(x, COUNT, slw_comm_rank(comm), step);
        if (step == 1 && slw_comm_rank(comm) == culprit)
            x[SPOT] = bad;
        rank_ok(slw_allreduce(x, x, COUNT, SLW_FLOAT32, SLW_AVG, comm, call));
        for (size_t i = 0; i < COUNT; i++)
            if (step == 1 ? i == SPOT && isfinite(x[i]) : !isfinite(x[i]))
                rank_fail("%s by %s gives %g at %zu in step %d", call->codec, call->algorithm, x[i], i, step);
        rank_ok(slw_feedback_read(call->feedback, x, COUNT));
        for (size_t i = 0; i < COUNT; i++)
            rank_assert(isfinite(x[i]));
    }
}

static void poisoned(slw_comm *comm, void *arg)
{
    (void)arg;
    static const float bad[] = {INFINITY, NAN, -INFINITY};
    slw_call call = {.struct_size = sizeof call};
    rank_ok(slw_feedback_create(COUNT, NULL, &call.feedback));
    int turn = 0;
    for (const struct plan *plan = plans; plan < plans_end; plan++)
        for (size_t c = 0; oracle_codecs[c]; c++, turn++) {
            call.algorithm = plan->algorithm;
            call.codec = oracle_codecs[c];
            poison(comm, &call, bad[turn % 3], turn / 2 % RANKS);
        }
    slw_feedback_destroy(call.feedback);

    for (const struct plan *plan = plans; plan < plans_end; plan++)
        for (slw_op op = SLW_MAX; op <= SLW_MIN; op++)
            for (int culprit = 0; culprit < RANKS; culprit++) {
                float x = slw_comm_rank(comm) == culprit ? NAN : 1;
                rank_ok(
                    slw_allreduce(&x, &x, 1, SLW_FLOAT32, op, comm, SLW_CALL(.algorithm = plan->algorithm)));
                rank_assert(isnan(x));
            }
}

static void nan_and_inf_show_in_their_step_and_no_other(void **state)
{
    (void)state;
    test_ranks(&six, poisoned, NULL);
}

static void integers(slw_comm *comm, void *arg)
{
    (void)arg;
    for (const struct plan *plan = plans; plan < plans_end; plan++) {
        const slw_call *call = SLW_CALL(.codec = "bfloat16/int8", .algorithm = plan->algorithm);
        int64_t big = (INT64_C(1) << 60) + 1;
        int32_t wraps = INT32_MAX, negative = slw_comm_rank(comm) == 0 ? -17 : 0;
        uint8_t byte = 200;
        rank_ok(slw_allreduce(&big, &big, 1, SLW_INT64, SLW_SUM, comm, call));
        rank_ok(slw_allreduce(&wraps, &wraps, 1, SLW_INT32, SLW_SUM, comm, call));
        rank_ok(slw_allreduce(&negative, &negative, 1, SLW_INT32, SLW_AVG, comm, call));
        rank_ok(slw_allreduce(&byte, &byte, 1, SLW_UINT8, SLW_SUM, comm, call));
        rank_assert(big == INT64_C(6917529027641081862) && wraps == -6 && negative == -2 && byte == 176);
    }
}

static void integers_are_exact_under_a_list(void **state)
{
    (void)state;
    test_ranks(&six, integers, NULL);
}

static void tiny(slw_comm *comm, void *arg)
{
    (void)arg;
    static const size_t counts[] = {1, 2, 7, 1001};
    static const int node_of[] = {0, 1, 2};
    for (const struct plan *plan = plans; plan < plans_end; plan++)
        for (size_t i = 0; i < SLW_COUNT_OF(counts); i++) {
            test_trial trial = {.call = {.count = counts[i], .codec = "int4", .algorithm = plan->algorithm}};
            trial_open(&trial, comm, node_of);
            rank_ok(trial_call(&trial, NULL));
            trial_check(&trial);
            trial_close(&trial);
        }

    for (size_t c = 0; oracle_codecs[c]; c++) {
        const slw_call *call = SLW_CALL(.codec = oracle_codecs[c]);
        rank_ok(slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, comm, call));
        rank_ok(slw_reduce_scatter(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, comm, call));
        rank_ok(slw_allgather(NULL, NULL, 0, SLW_FLOAT32, comm, call));
        rank_ok(slw_alltoall(NULL, NULL, 0, SLW_FLOAT32, comm, call));
        rank_ok(slw_broadcast(NULL, NULL, 0, SLW_FLOAT32, 2, comm, call));
        if (slw_comm_rank(comm) < 2)
            rank_ok(slw_comm_rank(comm) ? slw_recv(NULL, 0, SLW_FLOAT32, 0, comm, call)
                                        : slw_send(NULL, 0, SLW_FLOAT32, 1, comm, call));
    }
}

static void tiny_and_empty_tensors_work(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 3}, tiny, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(errors_stay_within_their_bounds),
                                       cmocka_unit_test(results_and_residuals_add_up_to_the_inputs),
                                       cmocka_unit_test(half_precision_neither_overflows_nor_vanishes),
                                       cmocka_unit_test(nan_and_inf_show_in_their_step_and_no_other),
                                       cmocka_unit_test(integers_are_exact_under_a_list),
                                       cmocka_unit_test(tiny_and_empty_tensors_work)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
