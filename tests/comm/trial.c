#include "comm/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/half.h"

enum { GUARD = TRIAL_GUARD, FILL = 0xa5, MOST_IN_FLIGHT = 5 };

const char *const *trial_algorithms(slw_collective collective)
{
    static const char *const names[][5] = {[SLW_ALLREDUCE] = {"gather", "twoshot", "hierarchical", "tree"},
                                           [SLW_REDUCE_SCATTER] = {"direct", "hierarchical"},
                                           [SLW_ALLGATHER] = {"direct", "hierarchical"},
                                           [SLW_ALLTOALL] = {"direct"},
                                           [SLW_BROADCAST] = {"direct", "twoshot", "tree"},
                                           [SLW_SENDRECV] = {"direct"}};
    return names[collective];
}

static size_t below(uint64_t *state, size_t limit)
{
    return test_random(state) % limit;
}

static const char *pick(uint64_t *state, const char *const *names)
{
    size_t count = 1;
    while (names[count])
        count++;
    return names[below(state, count)];
}

test_trial trial_random(uint64_t *state, int ranks, size_t largest_count)
{
    test_trial trial = {.seed = test_random(state)};
    oracle_call *call = &trial.call;
    call->collective = below(state, 3) ? (slw_collective)below(state, ranks > 1 ? 6 : 5) : SLW_ALLREDUCE;
    call->dtype = (slw_dtype)below(state, below(state, 3) ? SLW_FLOAT64 + 1 : SLW_UINT8 + 1);
    if (call->collective <= SLW_REDUCE_SCATTER)
        call->op = (slw_op)below(state, below(state, 3) ? SLW_AVG + 1 : SLW_MIN + 1);
    call->count = below(state, (below(state, 4) ? largest_count : 8) + 1);
    if (call->collective != SLW_ALLREDUCE && call->collective < SLW_BROADCAST)
        call->count = (call->count + (size_t)ranks - 1) / (size_t)ranks;
    call->root = (int)below(state, (size_t)ranks);
    if (call->collective == SLW_SENDRECV)
        call->target = (call->root + 1 + (int)below(state, (size_t)ranks - 1)) % ranks;
    call->algorithm = below(state, 5) ? pick(state, trial_algorithms(call->collective)) : NULL;

    bool may_lose = call->dtype <= SLW_FLOAT64 && call->op <= SLW_AVG;
    call->codec = !below(state, 6) ? "auto" : may_lose ? pick(state, oracle_codecs) : NULL;
    call->intra_codec = may_lose && !below(state, 3) ? pick(state, oracle_codecs) : NULL;
    trial.has_feedback = may_lose && below(state, 2);
    trial.in_place = below(state, 2);
    trial.misalignment = below(state, 2) ? below(state, 16) : 0;
    return trial;
}

static size_t send_count(const oracle_call *call)
{
    bool per_rank = call->collective == SLW_REDUCE_SCATTER || call->collective == SLW_ALLTOALL;
    return call->count * (per_rank ? (size_t)call->ranks : 1);
}

static size_t recv_count(const oracle_call *call)
{
    bool per_rank = call->collective == SLW_ALLGATHER || call->collective == SLW_ALLTOALL;
    return call->count * (per_rank ? (size_t)call->ranks : 1);
}

static char *new_block(test_trial *trial, int index, size_t size)
{
    trial->block_sizes[index] = size;
    trial->blocks[index] = test_alloc(trial->misalignment + size + 2 * (size_t)GUARD);
    memset(trial->blocks[index], FILL, trial->misalignment + size + 2 * (size_t)GUARD);
    return trial->blocks[index] + GUARD + trial->misalignment;
}

void trial_open(test_trial *trial, slw_comm *comm, const int *node_of)
{
    oracle_call *call = &trial->call;
    trial->comm = comm;
    call->ranks = slw_comm_ranks(comm);
    call->node_of = node_of;
    size_t sent = send_count(call), received = recv_count(call), width = slw_dtype_size(call->dtype);
    for (int rank = 0; rank < call->ranks; rank++) {
        call->inputs[rank] = test_alloc(sent * sizeof(double));
        call->outputs[rank] = test_alloc(received * sizeof(double));
        call->residuals[rank] = trial->has_feedback ? test_alloc(sent * sizeof(double)) : NULL;
    }
    if (trial->has_feedback)
        rank_ok(slw_feedback_create(sent, NULL, &trial->feedback));

    size_t own_part = (size_t)slw_comm_rank(comm) * call->count * width;
    if (trial->in_place) {
        char *both = new_block(trial, 0, (sent > received ? sent : received) * width);
        trial->send = both + (call->collective == SLW_ALLGATHER ? own_part : 0);
        trial->recv = both + (call->collective == SLW_REDUCE_SCATTER ? own_part : 0);
    } else {
        trial->send = new_block(trial, 0, sent * width);
        trial->recv = new_block(trial, 1, received * width);
    }
}

union value {
    float f32;
    double f64;
    uint16_t half;
    int32_t i32;
    int64_t i64;
    uint8_t u8;
};

static void put(char *buffer, size_t index, slw_dtype dtype, double x)
{
    union value value = dtype == SLW_FLOAT32    ? (union value){.f32 = (float)x}
                        : dtype == SLW_FLOAT64  ? (union value){.f64 = x}
                        : dtype == SLW_FLOAT16  ? (union value){.half = slw_float_to_fp16((float)x)}
                        : dtype == SLW_BFLOAT16 ? (union value){.half = slw_float_to_bf16((float)x)}
                        : dtype == SLW_INT32    ? (union value){.i32 = (int32_t)x}
                        : dtype == SLW_INT64    ? (union value){.i64 = (int64_t)x}
                                                : (union value){.u8 = (uint8_t)x};
    memcpy(buffer + index * slw_dtype_size(dtype), &value, slw_dtype_size(dtype));
}

static double get(const char *buffer, size_t index, slw_dtype dtype)
{
    union value value = {.i64 = 0};
    memcpy(&value, buffer + index * slw_dtype_size(dtype), slw_dtype_size(dtype));
    return dtype == SLW_FLOAT32    ? value.f32
           : dtype == SLW_FLOAT64  ? value.f64
           : dtype == SLW_FLOAT16  ? slw_fp16_to_float(value.half)
           : dtype == SLW_BFLOAT16 ? slw_bf16_to_float(value.half)
           : dtype == SLW_INT32    ? value.i32
           : dtype == SLW_INT64    ? (double)value.i64
                                   : value.u8;
}

/* Floats have a heavy tail and some zeros. Integers are small enough that no sum wraps. */
static double draw(uint64_t *state, slw_dtype dtype)
{
    uint64_t bits = test_random(state);
    double x = (int32_t)bits * 0x1p-31;
    if (dtype > SLW_FLOAT64)
        return dtype == SLW_UINT8 ? (double)(bits % 7)
                                  : (int32_t)bits / 64; // NOLINT(bugprone-integer-division)
    return bits >> 60 == 0 ? 0 : oracle_round(x * x * x * (bits >> 58 == 63 ? 30 : 1), dtype);
}

void trial_draw(test_trial *trial)
{
    const oracle_call *c = &trial->call;
    int self = slw_comm_rank(trial->comm);
    for (int rank = 0; rank < c->ranks; rank++)
        for (size_t i = 0; i < send_count(c); i++)
            c->inputs[rank][i] = draw(&trial->seed, c->dtype);
    for (size_t i = 0; i < send_count(c); i++)
        put(trial->send, i, c->dtype, c->inputs[self][i]);
}

slw_status trial_call(test_trial *trial, slw_request **request)
{
    trial_draw(trial);
    return trial_issue(trial, NULL, request);
}

slw_status trial_issue(test_trial *trial, void *stream, slw_request **request)
{
    const oracle_call *c = &trial->call;
    slw_comm *comm = trial->comm;
    int self = slw_comm_rank(comm);
    trial->report = (slw_report)SLW_REPORT_INIT;
    const slw_call *call =
        SLW_CALL(.codec = c->codec, .algorithm = c->algorithm, .feedback = trial->feedback, .stream = stream,
                 .request = request, .report = &trial->report, .intra_codec = c->intra_codec);
    switch (c->collective) {
    case SLW_ALLREDUCE:
        return slw_allreduce(trial->send, trial->recv, c->count, c->dtype, c->op, comm, call);
    case SLW_REDUCE_SCATTER:
        return slw_reduce_scatter(trial->send, trial->recv, c->count, c->dtype, c->op, comm, call);
    case SLW_ALLGATHER:
        return slw_allgather(trial->send, trial->recv, c->count, c->dtype, comm, call);
    case SLW_ALLTOALL:
        return slw_alltoall(trial->send, trial->recv, c->count, c->dtype, comm, call);
    case SLW_BROADCAST:
        return slw_broadcast(trial->send, trial->recv, c->count, c->dtype, c->root, comm, call);
    default:
        return self == c->root     ? slw_send(trial->send, c->count, c->dtype, c->target, comm, call)
               : self == c->target ? slw_recv(trial->recv, c->count, c->dtype, c->root, comm, call)
                                   : SLW_OK;
    }
}

static void compare(const test_trial *trial, const char *what, const char *got, slw_dtype dtype,
                    const double *want, size_t count)
{
    const oracle_call *c = &trial->call;
    for (size_t i = 0; i < count; i++)
        if (!(get(got, i, dtype) == want[i]))
            rank_fail("rank %d of %d, %s (%s) of %zu %s with %s (%s within nodes) by %s%s%s: %s %zu is %.9g, "
                      "not %.9g",
                      slw_comm_rank(trial->comm), c->ranks, slw_collective_name(c->collective),
                      slw_op_name(c->op), c->count, slw_dtype_name(c->dtype), trial->report.codec,
                      c->intra_codec ? c->intra_codec : "none", trial->report.algorithm,
                      trial->in_place ? ", in place" : "", trial->has_feedback ? ", with feedback" : "", what,
                      i, get(got, i, dtype), want[i]);
}

void trial_check_residual(const test_trial *trial)
{
    size_t count = send_count(&trial->call);
    float *residual = test_alloc(count * sizeof *residual);
    rank_ok(slw_feedback_read(trial->feedback, residual, count));
    compare(trial, "residual", (const char *)residual, SLW_FLOAT32,
            trial->call.residuals[slw_comm_rank(trial->comm)], count);
    free(residual);
}

void trial_check(test_trial *trial)
{
    oracle_call done = trial->call;
    int self = slw_comm_rank(trial->comm);
    if (done.collective == SLW_SENDRECV && self != done.root && self != done.target)
        return;
    rank_assert(!done.algorithm || strcmp(done.algorithm, trial->report.algorithm) == 0);
    rank_assert(!done.codec || strcmp(done.codec, "auto") == 0 ||
                strcmp(done.codec, trial->report.codec) == 0);
    done.codec = trial->report.codec;
    done.algorithm = trial->report.algorithm;
    oracle_run(&done);

    if (done.collective != SLW_SENDRECV || self == done.target)
        compare(trial, "output", trial->recv, done.dtype, done.outputs[self], recv_count(&done));
    if (!trial->in_place)
        compare(trial, "input", trial->send, done.dtype, done.inputs[self], send_count(&done));
    if (trial->feedback)
        trial_check_residual(trial);
    for (int b = 0; b < 2 && trial->blocks[b]; b++) {
        const uint8_t *before = (uint8_t *)trial->blocks[b] + trial->misalignment;
        for (size_t i = 0; i < GUARD; i++)
            rank_assert(before[i] == FILL && before[GUARD + trial->block_sizes[b] + i] == FILL);
    }
}

void trial_close(test_trial *trial)
{
    for (int rank = 0; rank < trial->call.ranks; rank++) {
        free(trial->call.inputs[rank]);
        free(trial->call.outputs[rank]);
        free(trial->call.residuals[rank]);
    }
    slw_feedback_destroy(trial->feedback);
    free(trial->blocks[0]);
    free(trial->blocks[1]);
}

static void run_together(test_trial *trials, int count, uint64_t *state)
{
    enum { BLOCKING, REQUESTS, GROUP, GROUP_REQUEST } manner = below(state, 4);
    slw_comm *comm = trials[0].comm;
    slw_request *requests[MOST_IN_FLIGHT] = {0};
    if (manner >= GROUP)
        rank_ok(slw_group_start(comm));
    for (int i = 0; i < count; i++)
        rank_ok(trial_call(&trials[i], manner == REQUESTS ? &requests[i] : NULL));
    if (manner >= GROUP)
        rank_ok(slw_group_end(comm, manner == GROUP_REQUEST ? &requests[0] : NULL));

    /* Ranks complete their requests in different orders, and some poll first. */
    for (int i = 0; i < count; i++) {
        slw_request *request = requests[(i + slw_comm_rank(comm)) % count];
        int done = 0;
        if (slw_comm_rank(comm) % 2)
            rank_ok(slw_request_test(request, &done));
        if (!done)
            rank_ok(slw_request_wait(request));
    }
    for (int i = 0; i < count; i++)
        trial_check(&trials[i]);
}

void trial_run_random(slw_comm *comm, const int *node_of, uint64_t seed, int calls, size_t largest_count)
{
    /* Each call is made twice, so that the second starts from a residual. */
    for (int made = 0; made < calls;) {
        test_trial trials[MOST_IN_FLIGHT];
        int count = 1 + (int)below(&seed, MOST_IN_FLIGHT);
        for (int i = 0; i < count; i++) {
            trials[i] = trial_random(&seed, slw_comm_ranks(comm), largest_count);
            trial_open(&trials[i], comm, node_of);
        }
        for (int repeat = 0; repeat < 2; repeat++, made += count)
            run_together(trials, count, &seed);
        for (int i = 0; i < count; i++)
            trial_close(&trials[i]);
    }
}
