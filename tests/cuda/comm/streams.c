/* Graphs, streams, groups and residuals: what a call on the GPU promises beyond its result. */
#include <stdlib.h>
#include <string.h>

#include "cuda/comm/twin.h"

#ifdef SLW_EMULATED
#include "comm/plan/plan.h"
#include "cuda/emu/emu.h"
#include "cuda/kernels/describe.h"
#endif

enum { CALLS = 4 };

static void open_assorted(gpu_member *self, gpu_twin twins[CALLS])
{
    test_trial exchange = twin_allreduce(700, "int4", NULL);
    exchange.call = (oracle_call){SLW_SENDRECV, .count = 700, .target = 1, .codec = "int4"};
    twin_open(&twins[0], self, twin_allreduce(3000, "int8", "twoshot"), SLW_FEEDBACK_OPTIONS(.decay = 0.25));
    twin_open(&twins[1], self, twin_allreduce(900, "topk_int8:ratio=0.01", "gather"), NULL);
    twin_open(&twins[2], self, (test_trial){.call = {.dtype = SLW_INT32, .count = 10}}, NULL);
    twin_open(&twins[3], self, exchange, NULL);
}

static void issue_all(gpu_twin twins[CALLS])
{
    for (int i = 0; i < CALLS; i++)
        rank_ok(twin_issue(&twins[i], NULL));
}

static void replay(gpu_member *self)
{
    gpu_twin twins[CALLS];
    open_assorted(self, twins);
    for (int i = 0; i < CALLS; i++)
        twin_run(&twins[i]);

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
    issue_all(twins);
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    twin_check_residual(&twins[0]);

    for (int step = 0; step < 4; step++) {
        gpu_set_order(step);
        for (int i = 0; i < CALLS; i++)
            twin_draw(&twins[i]);
        assert_cuda(cudaGraphLaunch(runnable, self->stream));
        rank_ok(slw_comm_synchronize(self->comm, self->stream));
        for (int i = 0; i < CALLS; i++)
            twin_check(&twins[i]);

        /* The graph must see a new decay, and outlive the growth of the communicator's memory. */
        rank_ok(slw_feedback_set_decay(twins[0].host.feedback, 0.125 * step));
        rank_ok(slw_feedback_set_decay(twins[0].device.feedback, 0.125 * step));
        gpu_twin larger;
        twin_open(&larger, self, twin_allreduce((size_t)2000 << step, "int8:block=0", "gather"), NULL);
        twin_run(&larger);
        twin_close(&larger);
    }
    assert_cuda(cudaGraphExecDestroy(runnable));
    assert_cuda(cudaGraphDestroy(graph));
    for (int i = 0; i < CALLS; i++)
        twin_close(&twins[i]);
}

static void a_replayed_graph_does_what_calls_would(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, GPU_BORROWED, .chunk_bytes = 512, .checks = true}, replay);
    gpu_run_world(&(gpu_world){3, .way = GPU_ATTACHED}, replay);
}

static void capture_too_soon(gpu_member *self)
{
    gpu_twin twin;
    slw_request *request;
    cudaGraph_t graph;
    bool is_staged = self->world->way == GPU_STAGED;
    twin_open(&twin, self, twin_allreduce(9000, "int8", NULL), NULL);
    assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
    rank_fails(twin_issue(&twin, NULL), SLW_ERR_ARG,
               is_staged ? "cannot be captured" : "once before the capture");
    rank_fails(twin_issue(&twin, &request), SLW_ERR_ARG, is_staged ? "cannot be captured" : "has no request");
    rank_fails(slw_comm_synchronize(self->comm, self->stream), SLW_ERR_ARG, "being captured");
    rank_assert(is_staged || slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, self->comm,
                                           SLW_CALL(.stream = self->stream)) == SLW_OK);
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    twin_run(&twin);
    twin_close(&twin);
}

static void a_capture_that_cannot_work_is_refused(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, capture_too_soon);
    gpu_run_world(&(gpu_world){2, .way = GPU_STAGED}, capture_too_soon);
}

/* The calls share the communicator's memory, and nothing else orders their streams. */
static void use_two_streams(gpu_member *self)
{
    gpu_member other = *self;
    gpu_twin twins[2];
    assert_cuda(cudaStreamCreateWithFlags(&other.stream, cudaStreamNonBlocking));
    twin_open(&twins[0], self, twin_allreduce(1000, "int8", "gather"), NULL);
    twin_open(&twins[1], &other, twin_allreduce(999, "int8", "gather"), NULL);
    for (int order = 0; order < 6; order++) {
        gpu_set_order(order);
        for (int i = 0; i < 2; i++)
            twin_draw(&twins[i]);
        for (int i = 0; i < 2; i++)
            rank_ok(twin_issue(&twins[i], NULL));
        for (int i = 0; i < 2; i++)
            twin_check(&twins[i]);
    }
    for (int i = 0; i < 2; i++)
        twin_close(&twins[i]);
    assert_cuda(cudaStreamDestroy(other.stream));
}

static void calls_on_different_streams_take_turns(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){.ranks = 2}, use_two_streams);
}

static void use_default_streams(gpu_member *self)
{
    cudaStream_t handles[] = {NULL, cudaStreamLegacy, cudaStreamPerThread};
    for (int i = 0; i < 3; i++) {
        gpu_member other = *self;
        gpu_twin twin;
        other.stream = handles[i];
        twin_open(&twin, &other, twin_allreduce(2000, "int8", "gather"), NULL);
        twin_run(&twin);
        twin_close(&twin);
    }
}

static void the_default_streams_work(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .chunk_bytes = 512}, use_default_streams);
}

static void outrun_the_device(gpu_member *self)
{
    enum { MANY = 150 };
    int32_t values[MANY];
    slw_request *requests[MANY];
    for (int i = 0; i < MANY; i++)
        values[i] = i + self->rank;
    int32_t *device = gpu_upload(values, sizeof values);
    for (int i = 0; i < MANY; i++)
        rank_ok(slw_allreduce(device + i, device + i, 1, SLW_INT32, SLW_SUM, self->comm,
                              SLW_CALL(.stream = self->stream, .request = &requests[i])));
    for (int i = 0; i < MANY; i++) {
        rank_ok(slw_request_wait(requests[i]));
        /* The default stream does not wait for ours. */
        assert_cuda(cudaMemcpy(&values[i], device + i, sizeof *values, cudaMemcpyDeviceToHost));
        rank_assert(values[i] == 2 * i + 1);
    }
    rank_fails(slw_request_wait(requests[0]), SLW_ERR_ARG, "released already");
    cudaFree(device);
}

static void any_number_of_requests_can_be_in_flight(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){.ranks = 2}, outrun_the_device);
}

static void roll_back(gpu_member *self)
{
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(700, "int4", "twoshot"),
              SLW_FEEDBACK_OPTIONS(.decay = 0.5, .rollback = 1));
    slw_feedback *both[] = {twin.host.feedback, twin.device.feedback};
    for (int step = 0; step < 6; step++) {
        twin.host.call.codec = twin.device.call.codec = step == 4 ? "none" : "int4";
        twin_run(&twin);
        for (int i = 0; i < 2; i++) {
            if (step == 2)
                rank_ok(slw_feedback_scale(both[i], 4));
            if (step % 2 == 0)
                rank_ok(slw_feedback_rollback(both[i]));
        }
        twin_check_residual(&twin);
    }

    /* Rolling back a refused call leaves the call before it alone. */
    float before[700], after[700];
    rank_ok(slw_feedback_read(twin.device.feedback, before, 700));
    twin.device.call.codec = "int5";
    rank_fails(twin_issue(&twin, NULL), SLW_ERR_ARG, "int5");
    rank_ok(slw_feedback_rollback(twin.device.feedback));
    rank_ok(slw_feedback_read(twin.device.feedback, after, 700));
    rank_assert(memcmp((char *)before, (char *)after, sizeof before) == 0);
    twin_close(&twin);
}

/* The host hears nothing of a replay. */
static void roll_back_replays(gpu_member *self)
{
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(700, "int4", "twoshot"), SLW_FEEDBACK_OPTIONS(.rollback = 1));
    twin_run(&twin);
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
    rank_ok(twin_issue(&twin, NULL));
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    for (int step = 0; step < 2; step++) {
        twin_draw(&twin);
        assert_cuda(cudaGraphLaunch(runnable, self->stream));
        rank_ok(slw_comm_synchronize(self->comm, self->stream));
        twin_check(&twin);
        rank_ok(slw_feedback_rollback(twin.host.feedback));
        rank_ok(slw_feedback_rollback(twin.device.feedback));
        twin_check_residual(&twin);
    }
    assert_cuda(cudaGraphExecDestroy(runnable));
    assert_cuda(cudaGraphDestroy(graph));
    twin_close(&twin);
}

static void a_residual_on_the_gpu_decays_scales_and_rolls_back(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, roll_back);
    gpu_run_world(&(gpu_world){2, .way = GPU_STAGED}, roll_back);
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, roll_back_replays);
}

/* Rank 0 groups its calls. Rank 1 does not, and replies only once it has received. */
static void group_unalike(gpu_member *self)
{
    enum { COUNT = 5000 };
    float *values = test_alloc(3 * sizeof(float) * COUNT);
    for (int i = 0; i < COUNT && self->rank == 0; i++)
        values[i] = (float)(i % 128);
    float *device = gpu_upload(values, 3 * sizeof(float) * COUNT), *echo = device + COUNT,
          *own = echo + COUNT;
    const slw_call *call = SLW_CALL(.codec = "bfloat16", .stream = self->stream);
    /* The first transfer connects the ranks, for which NCCL needs them to group alike. */
    rank_ok(slw_alltoall(echo, own, 1, SLW_FLOAT32, self->comm, call));
    if (self->rank == 0) {
        rank_ok(slw_group_start(self->comm));
        rank_ok(slw_recv(echo, COUNT, SLW_FLOAT32, 1, self->comm, call));
        rank_ok(slw_send(device, COUNT, SLW_FLOAT32, 1, self->comm, call));
        rank_ok(slw_send(device, COUNT, SLW_FLOAT32, 0, self->comm, call));
        rank_ok(slw_recv(own, COUNT, SLW_FLOAT32, 0, self->comm, call));
        rank_ok(slw_group_end(self->comm, NULL));
    } else {
        rank_ok(slw_recv(echo, COUNT, SLW_FLOAT32, 0, self->comm, call));
        rank_ok(slw_send(echo, COUNT, SLW_FLOAT32, 0, self->comm, call));
    }
    gpu_download(values, echo, 2 * sizeof(float) * COUNT);
    for (int i = 0; i < (2 - self->rank) * COUNT; i++)
        rank_assert(values[i] == (float)(i % COUNT % 128));
    cudaFree(device);
    free(values);
}

static void peers_may_group_sends_and_receives_differently(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, GPU_UNIQUE_ID, .chunk_bytes = 512}, group_unalike);
    gpu_run_world(&(gpu_world){2, GPU_STAGED, .chunk_bytes = 512}, group_unalike);
}

#ifdef SLW_EMULATED
static size_t host_allocations, plans, descriptions;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(calloc) __real_calloc, __wrap_calloc, __real_aligned_alloc, __wrap_aligned_alloc;

void *__wrap_calloc(size_t count, size_t size)
{
    host_allocations++;
    return __real_calloc(count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    host_allocations++;
    return __real_aligned_alloc(alignment, size);
}

__typeof__(slw_plan_begin) __real_slw_plan_begin, __wrap_slw_plan_begin;
__typeof__(slw_cuda_describe) __real_slw_cuda_describe, __wrap_slw_cuda_describe;

void __wrap_slw_plan_begin(slw_plan *plan, const slw_layout *layout, int self)
{
    plans++;
    __real_slw_plan_begin(plan, layout, self);
}

void __wrap_slw_cuda_describe(slw_walk *walk, const slw_combination *batch, size_t count)
{
    descriptions++;
    __real_slw_cuda_describe(walk, batch, count);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void repeat_calls(gpu_member *self)
{
    gpu_twin twins[CALLS];
    open_assorted(self, twins);
    for (int i = 0; i < CALLS; i++)
        twin_run(&twins[i]);
    emu_counters before = emu_count();
    size_t host_before = host_allocations;
    issue_all(twins);
    emu_counters after = emu_count();
    rank_assert(host_before > 0 && host_allocations == host_before);
    rank_assert(after.allocations == before.allocations && after.synchronisations == before.synchronisations);
    rank_assert(after.bytes_to_host == before.bytes_to_host &&
                after.bytes_to_device == before.bytes_to_device);
    rank_ok(slw_comm_synchronize(self->comm, self->stream));
    for (int i = 0; i < CALLS; i++)
        twin_close(&twins[i]);
}

static void a_repeated_call_neither_allocates_nor_waits(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .chunk_bytes = 512}, repeat_calls);
}

/* Makes the calls on new buffers and residuals, and tells whether anything was planned or described. */
static bool plans_assorted(gpu_member *self, gpu_twin twins[CALLS], bool as_group)
{
    open_assorted(self, twins);
    for (int i = 0; i < CALLS; i++)
        twin_draw(&twins[i]);
    plans = descriptions = 0;
    rank_ok(as_group ? slw_group_start(self->comm) : SLW_OK);
    issue_all(twins);
    rank_ok(as_group ? slw_group_end(self->comm, NULL) : SLW_OK);
    bool has_planned = plans + descriptions > 0;
    for (int i = 0; i < CALLS; i++)
        twin_check(&twins[i]);
    return has_planned;
}

static void repeat_on_other_buffers(gpu_member *self)
{
    gpu_twin twins[4][CALLS];
    for (int round = 0; round < 4; round++) {
        rank_assert(plans_assorted(self, twins[round], round % 2) == (round < 2));
        for (int i = 0; i < CALLS; i++)
            rank_assert(twins[round][i].device.report.wire_bytes == twins[0][i].device.report.wire_bytes);
    }
    for (int i = 0; i < 4 * CALLS; i++)
        twin_close(&twins[i / CALLS][i % CALLS]);

    /* A call of one shape can differ in all of these. */
    for (size_t i = 0; i < 12; i++) {
        test_trial trial = twin_allreduce(3000, "int8", "twoshot");
        trial.misalignment = (size_t[]){0, 4, 1}[i % 3];
        trial.has_feedback = i / 3 % 2;
        trial.in_place = i / 6;
        twin_open(twins[0], self, trial, NULL);
        twin_run(twins[0]);
        twin_close(twins[0]);
    }
}

static void a_repeated_call_or_group_is_not_planned_again(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .chunk_bytes = 512}, repeat_on_other_buffers);
    gpu_run_world(&(gpu_world){2, .way = GPU_ATTACHED}, repeat_on_other_buffers);
}

/* Tells whether the call was planned. */
static bool plans_call(gpu_member *self, size_t count)
{
    gpu_twin twin;
    twin_open(&twin, self,
              (test_trial){.call = {.count = count, .codec = "bfloat16", .algorithm = "twoshot"}}, NULL);
    twin_draw(&twin);
    plans = 0;
    rank_ok(twin_issue(&twin, NULL));
    bool has_planned = plans > 0;
    twin_check(&twin);
    twin_close(&twin);
    return has_planned;
}

static void outgrow_the_scripts(gpu_member *self)
{
    enum { SHAPES = 270, LONG = 260 * 64 };
    size_t planned = 0;
    float *values = gpu_upload((float[SHAPES]){0}, sizeof(float[SHAPES]));
    for (size_t i = 0; i < 2 * (size_t)SHAPES; i++) {
        plans = 0;
        rank_ok(slw_allreduce(values, values, 1 + i % SHAPES, SLW_FLOAT32, SLW_SUM, self->comm,
                              SLW_CALL("int8", "gather", .stream = self->stream)));
        planned += plans > 0;
    }
    rank_assert(planned > SHAPES && planned < SHAPES * 3 / 2);
    rank_assert(plans_call(self, 100) && !plans_call(self, 100));
    rank_assert(plans_call(self, LONG) && plans_call(self, LONG));
    cudaFree(values);
}

static void calls_too_many_or_too_long_to_keep_still_work(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){1, GPU_UNIQUE_ID, .chunk_bytes = 128}, outgrow_the_scripts);
}

static void count_launches(gpu_member *self)
{
    enum { TENSORS = 40 };
    gpu_twin *twins = test_alloc(TENSORS * sizeof *twins);
    for (size_t i = 0; i < TENSORS; i++) {
        test_trial trial = twin_allreduce(100 + i, i % 2 ? "int8" : "sign", "gather");
        twin_open(&twins[i], self, i % 5 ? trial : (test_trial){.call = {.dtype = SLW_INT64, .count = 3}},
                  NULL);
        twin_draw(&twins[i]);
    }
    emu_counters before = emu_count();
    rank_ok(slw_group_start(self->comm));
    for (size_t i = 0; i < TENSORS; i++)
        rank_ok(twin_issue(&twins[i], NULL));
    rank_ok(slw_group_end(self->comm, NULL));
    emu_counters after = emu_count();
    rank_assert(after.nccl_launches - before.nccl_launches == 1);
    /* A kernel for each of two stages, and two that keep the residuals safe. */
    rank_assert(after.launches - before.launches == 4);
    for (size_t i = 0; i < TENSORS; i++) {
        twin_check(&twins[i]);
        twin_close(&twins[i]);
    }
    free(twins);
}

static void a_group_is_one_nccl_group_and_a_few_launches(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){.ranks = 2}, count_launches);
}

static void count_staged_bytes(gpu_member *self)
{
    enum { COUNT = 8192, PAYLOAD = COUNT + COUNT / 256 * sizeof(float) };
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(COUNT, "int8", "gather"), NULL);
    twin_run(&twin);
    emu_counters before = emu_count();
    rank_ok(twin_issue(&twin, NULL));
    emu_counters after = emu_count();
    rank_assert(after.allocations == before.allocations);
    rank_assert(after.bytes_to_host - before.bytes_to_host == PAYLOAD);
    rank_assert(after.bytes_to_device - before.bytes_to_device == 2 * (size_t)PAYLOAD);
    twin_close(&twin);
}

static void only_compressed_bytes_are_staged(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_STAGED, .chunk_bytes = 1 << 20}, count_staged_bytes);
}
#endif

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replayed_graph_does_what_calls_would),
        cmocka_unit_test(a_capture_that_cannot_work_is_refused),
        cmocka_unit_test(calls_on_different_streams_take_turns),
        cmocka_unit_test(the_default_streams_work),
        cmocka_unit_test(any_number_of_requests_can_be_in_flight),
        cmocka_unit_test(a_residual_on_the_gpu_decays_scales_and_rolls_back),
        cmocka_unit_test(peers_may_group_sends_and_receives_differently),
#ifdef SLW_EMULATED
        cmocka_unit_test(a_repeated_call_neither_allocates_nor_waits),
        cmocka_unit_test(a_repeated_call_or_group_is_not_planned_again),
        cmocka_unit_test(calls_too_many_or_too_long_to_keep_still_work),
        cmocka_unit_test(a_group_is_one_nccl_group_and_a_few_launches),
        cmocka_unit_test(only_compressed_bytes_are_staged),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
