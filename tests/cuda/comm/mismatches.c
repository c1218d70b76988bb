/* Ranks that make different calls over NCCL, without SLW_CHECK=1. NCCL itself may notice nothing. */
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "cuda/comm/twin.h"

#ifdef SLW_EMULATED
#include "cuda/emu/emu.h"
#endif

enum ending { SYNCHRONIZE, REQUEST, FINISH };

/* The last rank makes the odd call. */
struct mismatch {
    const char *name;
    oracle_call usual, odd;
    enum ending ending;
};

#define GATHER .algorithm = "gather"
#define SEND SLW_SENDRECV, .target = 2

static const struct mismatch mismatches[] = {
    {"codec", {.count = 512, .codec = "int8", GATHER}, {.count = 512, .codec = "fp8", GATHER}, SYNCHRONIZE},
    {"count", {.count = 511, .codec = "int8", GATHER}, {.count = 510, .codec = "int8", GATHER}, REQUEST},
    {"type",
     {.dtype = SLW_FLOAT16, .count = 512, .codec = "int8", GATHER},
     {.dtype = SLW_BFLOAT16, .count = 512, .codec = "int8", GATHER},
     FINISH},
    {"operation",
     {.op = SLW_SUM, .count = 3000, .codec = "int8", .algorithm = "twoshot"},
     {.op = SLW_AVG, .count = 3000, .codec = "int8", .algorithm = "twoshot"},
     SYNCHRONIZE},
    {"operation of NCCL's own call", {.op = SLW_SUM, .count = 8}, {.op = SLW_AVG, .count = 8}, REQUEST},
    {"count of NCCL's own call", {.count = 8}, {.count = 9}, SYNCHRONIZE},
    {"codec of a send", {SEND, .count = 512, .codec = "int8"}, {SEND, .count = 512, .codec = "fp8"}, REQUEST},
    {"count of a send", {SEND, .count = 512, .codec = "int8"}, {SEND, .count = 256, .codec = "int8"}, FINISH},
};

static void let_nccl_miss_it(gpu_member *self)
{
#ifdef SLW_EMULATED
    (void)self;
    emu_tolerate_mismatches();
#else
    gpu_set_timeout(self, 5);
#endif
}

/* The real NCCL may also hang or fail, and a rank that gives up first takes its last bytes with it. */
static void require_failure(slw_status status, const char *words)
{
#ifdef SLW_EMULATED
    rank_fails(status, SLW_ERR_MISMATCH, words);
#else
    (void)words;
    rank_assert(status != SLW_OK);
#endif
}

static void disagree(gpu_member *self)
{
    const struct mismatch *how = self->world->arg;
    bool is_odd = self->rank == self->ranks - 1, is_pairwise = how->usual.collective == SLW_SENDRECV;
    test_trial trial = {.call = is_odd ? how->odd : how->usual, .has_feedback = !is_pairwise, .seed = 1};
    gpu_twin twin;
    twin_open(&twin, self, trial, NULL);
    twin_draw(&twin);
    let_nccl_miss_it(self);

    slw_request *request = NULL;
    slw_status status = twin_issue(&twin, how->ending == REQUEST ? &request : NULL);
    /* The device keeps the residual even though the host has not looked. */
    assert_cuda(cudaStreamSynchronize(self->stream));
    twin_check_residual(&twin);
    if (status == SLW_OK)
        status = how->ending == REQUEST  ? slw_request_wait(request)
                 : how->ending == FINISH ? slw_comm_finish(self->comm)
                                         : slw_comm_synchronize(self->comm, self->stream);
    if (is_odd || !is_pairwise)
        require_failure(status, trial.call.codec ? trial.call.codec : "none by nccl");
    twin_close(&twin);
}

static void every_rank_with_a_wrong_result_gets_an_error(void **state)
{
    (void)state;
    for (const struct mismatch *how = mismatches; how < mismatches + SLW_COUNT_OF(mismatches); how++) {
        char output[4096];
        if (!gpu_try_world(&(gpu_world){3, GPU_UNIQUE_ID, .arg = how}, disagree, output, sizeof output))
            test_fail("with another %s: %s", how->name, output);
    }
}

/* The calls that meet are alike, but of different tensors. */
static void refuse_on_one_rank(gpu_member *self)
{
    float *values = gpu_upload((float[2]){1, 2}, 2 * sizeof *values);
    const slw_call *call = SLW_CALL(.stream = self->stream);
    if (self->rank == 1)
        rank_fails(slw_allreduce(NULL, values, 1, SLW_FLOAT32, SLW_SUM, self->comm, call), SLW_ERR_ARG,
                   "NULL");
    float *next = values + self->rank;
    rank_ok(slw_allreduce(next, next, 1, SLW_FLOAT32, SLW_SUM, self->comm, call));
    require_failure(slw_comm_synchronize(self->comm, self->stream), "refused or left out an earlier one");
    cudaFree(values);
}

static void a_call_that_one_rank_refused_does_not_meet_the_next(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, refuse_on_one_rank);
}

/* The call with the residual is the same on both ranks. `arg` says that it is not the first with one. */
static void disagree_before_a_residual(gpu_member *self)
{
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(512, "int8", "gather"), NULL);
    if (self->world->arg)
        twin_run(&twin);
    twin_draw(&twin);
    let_nccl_miss_it(self);
    float *value = gpu_upload((float[1]){1}, sizeof *value);
    rank_ok(slw_allreduce(value, value, 1, SLW_FLOAT32, self->rank ? SLW_SUM : SLW_AVG, self->comm,
                          SLW_CALL(.stream = self->stream)));
    slw_status status = twin_issue(&twin, NULL);
    assert_cuda(cudaStreamSynchronize(self->stream));
    twin_check_residual(&twin);
    require_failure(status == SLW_OK ? slw_comm_synchronize(self->comm, self->stream) : status,
                    "none by nccl");
    twin_close(&twin);
    cudaFree(value);
}

static void calls_after_a_mismatch_keep_their_residuals(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, disagree_before_a_residual);
    gpu_run_world(&(gpu_world){2, GPU_UNIQUE_ID, .arg = "not the first"}, disagree_before_a_residual);
}

/* The ranks first replay different graphs, and then the same one. */
static void replay_another_graph(gpu_member *self)
{
    gpu_twin twins[2];
    cudaGraphExec_t runnables[2];
    for (int i = 0; i < 2; i++) {
        cudaGraph_t graph;
        test_trial trial = twin_allreduce(512, i ? "fp8" : "int8", "gather");
        if (self->world->arg)
            trial.call = (oracle_call){SLW_SENDRECV, .count = 512, .target = 1, .codec = trial.call.codec};
        twin_open(&twins[i], self, trial, NULL);
        twin_run(&twins[i]);
        assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
        rank_ok(twin_issue(&twins[i], NULL));
        assert_cuda(cudaStreamEndCapture(self->stream, &graph));
        assert_cuda(cudaGraphInstantiate(&runnables[i], graph, 0));
        assert_cuda(cudaGraphDestroy(graph));
    }
    let_nccl_miss_it(self);
    assert_cuda(cudaGraphLaunch(runnables[self->rank], self->stream));
    assert_cuda(cudaGraphLaunch(runnables[1], self->stream));
    for (int i = 0; i < 2; i++)
        assert_cuda(cudaGraphExecDestroy(runnables[i]));
    slw_status status = slw_comm_synchronize(self->comm, self->stream);
    for (int i = 0; i < 2; i++) {
        if (self->rank == 1 || !self->world->arg)
            twin_check_residual(&twins[i]);
        twin_close(&twins[i]);
    }
    if (self->rank == 1 || !self->world->arg)
        require_failure(status, self->rank ? "fp8" : "int8");
}

static void replays_are_checked_too(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, replay_another_graph);
    gpu_run_world(&(gpu_world){2, GPU_UNIQUE_ID, .arg = "pairwise"}, replay_another_graph);
}

/* Small groups wrap around the ring of seals, and then a large one outgrows it. Its last send differs. */
static void send_many(gpu_member *self)
{
    enum { SMALL_GROUPS = 30 };
    float *values = gpu_upload((float[2100]){0}, 2100 * sizeof *values);
    let_nccl_miss_it(self);
    for (int group = 0; group <= SMALL_GROUPS; group++) {
        if (group == SMALL_GROUPS)
            rank_ok(slw_comm_synchronize(self->comm, self->stream));
        rank_ok(slw_group_start(self->comm));
        for (int i = 0; i < (group < SMALL_GROUPS ? 70 : 2100); i++) {
            const slw_call *call = SLW_CALL(.codec = self->rank == 1 && i == 2099 ? "float16" : "bfloat16",
                                            .stream = self->stream);
            rank_ok(self->rank == 0 ? slw_send(values + i, 1, SLW_FLOAT32, 1, self->comm, call)
                                    : slw_recv(values + i, 1, SLW_FLOAT32, 0, self->comm, call));
        }
        rank_ok(slw_group_end(self->comm, NULL));
    }
    slw_status status = slw_comm_synchronize(self->comm, self->stream);
    if (self->rank == 1)
        require_failure(status, "with float16");
    cudaFree(values);
}

static void any_number_of_sends_is_checked(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, send_many);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rank_with_a_wrong_result_gets_an_error),
        cmocka_unit_test(a_call_that_one_rank_refused_does_not_meet_the_next),
        cmocka_unit_test(calls_after_a_mismatch_keep_their_residuals),
        cmocka_unit_test(replays_are_checked_too),
        cmocka_unit_test(any_number_of_sends_is_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
