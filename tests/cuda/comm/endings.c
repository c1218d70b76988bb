/* No hang and no lost result: callers who are blocked in CUDA, who close, and who exit. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/util.h"
#include "cuda/comm/twin.h"

#ifdef SLW_EMULATED
#include "cuda/emu/emu.h"
#endif

/* Far more launches than a stream holds. */
enum { FLOOD = 5000 };

static const double short_timeout = 0.2;

/* After one good call, so that NCCL is connected and there is a residual to keep. */
static void warm_up(gpu_member *self, gpu_twin *twin)
{
    twin_open(twin, self, twin_allreduce(3000, "int8", "twoshot"), SLW_FEEDBACK_OPTIONS(.decay = 0.5));
    twin_run(twin);
    twin_draw(twin);
}

static cudaGraphExec_t capture(gpu_member *self, gpu_twin *twin)
{
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
    rank_ok(twin_issue(twin, NULL));
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    return runnable;
}

static void flood(gpu_member *self, gpu_twin *twin)
{
    for (int i = 0; i < FLOOD; i++)
        assert_cuda(cudaMemsetAsync(twin->device.recv, 0, 4, self->stream));
}

static void block_in_a_launch(gpu_member *self, gpu_twin *twin)
{
    rank_ok(twin_issue(twin, NULL));
    flood(self, twin);
    rank_fails(twin_issue(twin, NULL), SLW_ERR_TIMEOUT, "timed out after 0.2 s");
}

static void block_in_a_call(gpu_member *self, gpu_twin *twin)
{
    (void)self;
    slw_status status = SLW_OK;
    for (int i = 0; i < FLOOD && status == SLW_OK; i++)
        status = twin_issue(twin, NULL);
    rank_fails(status, SLW_ERR_TIMEOUT, "timed out after 0.2 s");
}

/* The call's end is recorded, since the abort lets the stream go on. That must not pass for success. */
static void block_in_a_wait(gpu_member *self, gpu_twin *twin)
{
    slw_request *request;
    rank_ok(twin_issue(twin, &request));
    assert_cuda(cudaStreamSynchronize(self->stream));
    rank_fails(slw_request_wait(request), SLW_ERR_TIMEOUT, "timed out after 0.2 s");
    rank_ok(slw_comm_finish(self->comm));
}

static void block_and_then_close(gpu_member *self, gpu_twin *twin)
{
    rank_ok(twin_issue(twin, NULL));
    assert_cuda(cudaDeviceSynchronize());
    rank_fails(slw_comm_finish(self->comm), SLW_ERR_TIMEOUT, "timed out after 0.2 s");
}

static void block_in_a_replay(gpu_member *self, gpu_twin *twin)
{
    cudaGraphExec_t runnable = capture(self, twin);
    assert_cuda(cudaGraphLaunch(runnable, self->stream));
    assert_cuda(cudaStreamSynchronize(self->stream));
    assert_cuda(cudaGraphExecDestroy(runnable));
    rank_fails(slw_comm_synchronize(self->comm, self->stream), SLW_ERR_TIMEOUT, "timed out after 0.2 s");
}

/* In global mode, a query or a free in any other thread would spoil the capture. */
static void capture_meanwhile(gpu_member *self, gpu_twin *twin)
{
    cudaStream_t other;
    cudaGraph_t graph;
    assert_cuda(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    rank_ok(twin_issue(twin, NULL));
    assert_cuda(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal));
    slw_status status;
    while ((status = slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, self->comm,
                                   SLW_CALL(.stream = other))) == SLW_OK)
        usleep(1000);
    rank_fails(status, SLW_ERR_TIMEOUT, "timed out after 0.2 s");
    assert_cuda(cudaStreamEndCapture(other, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaStreamDestroy(other));
}

static void close_at_once(gpu_member *self, gpu_twin *twin)
{
    rank_ok(twin_issue(twin, NULL));
    rank_fails(slw_comm_finish(self->comm), SLW_ERR_TIMEOUT, "timed out after 0.2 s");
}

static void destroy_at_once(gpu_member *self, gpu_twin *twin)
{
    rank_ok(twin_issue(twin, NULL));
    slw_comm_destroy(self->comm);
    self->comm = NULL;
}

static void *abort_comm(void *comm)
{
    rank_ok(slw_comm_abort(comm));
    return NULL;
}

static void abort_from_another_thread(gpu_member *self, gpu_twin *twin)
{
    pthread_t thread;
    gpu_set_timeout(self, 1e9);
    rank_ok(twin_issue(twin, NULL));
    rank_assert(pthread_create(&thread, NULL, abort_comm, self->comm) == 0);
    rank_fails(slw_comm_synchronize(self->comm, self->stream), SLW_ERR_TRANSPORT, "rank 0 aborted");
    pthread_join(thread, NULL);
}

struct absence {
    const char *name;
    void (*act)(gpu_member *self, gpu_twin *twin);
    bool is_printed; /* No function could return the failure when it happened. */
    /* ncclGroupEnd() launches on the calling thread, as it does before NCCL 2.23. NCCL_COMM_BLOCKING brings
     * that about, and is unset once NCCL has read it, so that the library cannot tell. */
    bool blocks_in_nccl;
    int padding;
};

/* An exact call enqueues a wait, NCCL's kernel and an event, so one of three paddings makes the kernel the
 * launch that finds the stream full. */
static void block_in_nccl(gpu_member *self, gpu_twin *twin)
{
    const struct absence *absence = self->world->arg;
    slw_status status = twin_issue(twin, NULL);
    for (int i = 0; i < absence->padding; i++)
        assert_cuda(cudaMemsetAsync(twin->device.recv, 0, 4, self->stream));
    for (int i = 0; i < FLOOD && status == SLW_OK; i++)
        status = slw_allreduce(twin->device.recv, twin->device.recv, 1, SLW_INT32, SLW_SUM, self->comm,
                               SLW_CALL(.stream = self->stream));
    rank_fails(status, SLW_ERR_TIMEOUT, "timed out after 0.2 s");
}

/* Rank 1 stays alive but makes no call, so NCCL has no error to report. */
static void lose_a_peer(gpu_member *self)
{
    const struct absence *absence = self->world->arg;
    gpu_twin twin;
    warm_up(self, &twin);
    unsetenv("NCCL_COMM_BLOCKING");
    if (self->rank == 0) {
        gpu_set_timeout(self, short_timeout);
        absence->act(self, &twin);
        twin_check_residual(&twin);
    }
    gpu_barrier(self->process);
    twin_close(&twin);
}

static void a_dead_peer_is_a_timeout_wherever_the_caller_is(void **state)
{
    (void)state;
    static const struct absence cases[] = {
        {"a launch on a full stream", block_in_a_launch, .is_printed = true},
        {"a call on a full stream", block_in_a_call, .is_printed = false},
        {"ncclGroupEnd on a full stream", block_in_nccl, .blocks_in_nccl = true},
        {"the same, one launch later", block_in_nccl, .blocks_in_nccl = true, .padding = 1},
        {"the same, two launches later", block_in_nccl, .blocks_in_nccl = true, .padding = 2},
        {"cudaStreamSynchronize", block_in_a_wait, .is_printed = true},
        {"cudaDeviceSynchronize, and no further call", block_and_then_close, .is_printed = true},
        {"a replayed graph", block_in_a_replay, .is_printed = true},
        {"a capture of something else", capture_meanwhile, .is_printed = true},
        {"slw_comm_finish", close_at_once, .is_printed = false},
        {"slw_comm_destroy", destroy_at_once, .is_printed = true},
        {"a wait that another thread aborts", abort_from_another_thread, .is_printed = false},
    };
    for (const struct absence *c = cases; c < cases + SLW_COUNT_OF(cases); c++) {
        char output[4096];
        if (c->blocks_in_nccl)
            setenv("NCCL_COMM_BLOCKING", "1", 1);
        bool passed =
            gpu_try_world(&(gpu_world){2, GPU_UNIQUE_ID, .arg = c}, lose_a_peer, output, sizeof output);
        unsetenv("NCCL_COMM_BLOCKING");
        if (!passed || (c->is_printed && !strstr(output, "are lost: rank 0 timed out")))
            test_fail("in %s: %s", c->name, output);
    }
}

static void abort_after_the_call(gpu_member *self)
{
    float *value = gpu_upload((float[1]){1}, sizeof *value);
    slw_request *request;
    rank_ok(slw_allreduce(value, value, 1, SLW_FLOAT32, SLW_SUM, self->comm,
                          SLW_CALL(.stream = self->stream, .request = &request)));
    assert_cuda(cudaStreamSynchronize(self->stream));
    rank_ok(slw_comm_abort(self->comm));
    rank_ok(slw_request_wait(request));
    cudaFree(value);
}

/* Such a call has changed its residual, so it must not be reported as failed. */
static void a_call_that_ended_before_an_abort_succeeds(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){1, .way = GPU_UNIQUE_ID}, abort_after_the_call);
}

/* Rank 1 replays its graph only once rank 0 has closed, and nobody aborts NCCL. */
static void close_during_a_replay(gpu_member *self)
{
    gpu_twin twin;
    warm_up(self, &twin);
    cudaGraphExec_t runnable = capture(self, &twin);
    if (self->rank == 1)
        gpu_barrier(self->process);
    assert_cuda(cudaGraphLaunch(runnable, self->stream));
    assert_cuda(cudaGraphExecDestroy(runnable));
    if (self->rank == 0) {
        gpu_set_timeout(self, short_timeout);
        rank_fails(slw_comm_finish(self->comm), SLW_ERR_TIMEOUT, "timed out after 0.2 s");
        slw_comm_destroy(self->comm);
        self->comm = NULL;
        gpu_barrier(self->process);
    }
    assert_cuda(cudaStreamSynchronize(self->stream));
    twin_close(&twin);
}

static void closing_times_out_on_a_replay_that_cannot_be_aborted(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_BORROWED}, close_during_a_replay);
}

static void rest(gpu_member *self)
{
    gpu_twin twin;
    warm_up(self, &twin);
    cudaGraphExec_t runnable = capture(self, &twin);
    assert_cuda(cudaGraphLaunch(runnable, self->stream));
    twin_check(&twin);
    assert_cuda(cudaGraphExecDestroy(runnable));
    gpu_set_timeout(self, 0.01);
    usleep(400000);
    gpu_set_timeout(self, 120);
    twin_run(&twin);
    twin_close(&twin);
}

static void an_idle_communicator_does_not_time_out(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, rest);
}

static void close_early(gpu_member *self)
{
    gpu_twin twin;
    warm_up(self, &twin);
    const char *how = self->world->arg;
    if (strcmp(how, "replay") == 0) {
        cudaGraphExec_t runnable = capture(self, &twin);
        assert_cuda(cudaGraphLaunch(runnable, self->stream));
        assert_cuda(cudaGraphExecDestroy(runnable));
    } else {
        rank_ok(twin_issue(&twin, NULL));
    }
    if (strcmp(how, "finish") == 0) {
        rank_ok(slw_comm_finish(self->comm));
        rank_ok(slw_comm_finish(self->comm));
        rank_fails(slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, self->comm, NULL), SLW_ERR_ARG,
                   "after slw_comm_finish()");
    }
    slw_comm_destroy(self->comm);
    self->comm = NULL;
    twin_check(&twin);
    twin_close(&twin);
}

static void closing_finishes_the_enqueued_calls(void **state)
{
    (void)state;
    for (gpu_way way = GPU_UNIQUE_ID; way <= GPU_ATTACHED; way++)
        gpu_run_world(&(gpu_world){2, way, .arg = "destroy"}, close_early);
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .arg = "finish"}, close_early);
    gpu_run_world(&(gpu_world){2, GPU_UNIQUE_ID, .arg = "replay"}, close_early);
}

enum { SENT = 1000 };

/* Rank 0 sends and exits, with the send still enqueued. It keeps its memory reachable for leak checkers. */
static void send_and_exit(gpu_member *self)
{
    int32_t values[SENT];
    for (int i = 0; i < SENT; i++)
        values[i] = self->rank == 0 ? 3 * i : 0;
    int32_t *device = gpu_upload(values, sizeof values);
    const slw_call *call = SLW_CALL(.stream = self->stream);
    if (self->rank == 0) {
#ifdef SLW_EMULATED
        emu_buffer_sends();
#endif
        rank_ok(slw_send(device, SENT, SLW_INT32, 1, self->comm, call));
        exit(0);
    }
    rank_ok(slw_recv(device, SENT, SLW_INT32, 0, self->comm, call));
    rank_ok(slw_comm_synchronize(self->comm, self->stream));
    gpu_download(values, device, sizeof values);
    for (int i = 0; i < SENT; i++)
        rank_assert(values[i] == 3 * i);
    exit(0);
}

static void a_program_that_exits_delivers_what_it_sent(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, send_and_exit);
}

static void exit_alone(gpu_member *self)
{
    gpu_twin twin;
    int exit_status = *(const int *)self->world->arg;
    warm_up(self, &twin);
    if (self->rank == 0) {
        gpu_set_timeout(self, exit_status == 0 ? short_timeout : 1e9);
        rank_ok(twin_issue(&twin, NULL));
        exit(exit_status);
    }
    /* If rank 0 fails, this one is killed. */
    sleep(exit_status == 0 ? 1 : 1000);
    exit(0);
}

static void an_exit_tells_of_lost_calls_and_a_failing_one_does_not_wait(void **state)
{
    (void)state;
    char output[4096];
    bool passed = gpu_try_world(&(gpu_world){2, .arg = &(int){0}}, exit_alone, output, sizeof output);
    if (!passed || !strstr(output, "are lost: "))
        test_fail("after exit(0): %s", output);
    passed = gpu_try_world(&(gpu_world){2, .arg = &(int){1}}, exit_alone, output, sizeof output);
    if (passed || strstr(output, "signal"))
        test_fail("after exit(1): %s", output);
}

#ifdef SLW_EMULATED
static void send_in_vain(gpu_member *self)
{
    if (self->rank == 0) {
        int32_t *device = gpu_upload(&(int32_t){1}, sizeof *device);
        emu_buffer_sends();
        rank_ok(slw_send(device, 1, SLW_INT32, 1, self->comm, SLW_CALL(.stream = self->stream)));
        rank_ok(slw_comm_synchronize(self->comm, self->stream));
        gpu_set_timeout(self, short_timeout);
        rank_fails(slw_comm_finish(self->comm), SLW_ERR_TIMEOUT, "a peer has not received");
    }
    gpu_barrier(self->process);
    _exit(0);
}

static void bytes_that_never_leave_are_a_failure(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, send_in_vain);
}
#endif

/* Rank 1 joins the second communicator's call only after rank 0's wait on the first has returned. */
static void wait_for_one_communicator(gpu_member *self, gpu_twin *on_second)
{
    if (self->rank == 0) {
        rank_ok(twin_issue(on_second, NULL));
        gpu_set_timeout(self, 10);
        rank_ok(slw_comm_synchronize(self->comm, self->stream));
        gpu_set_timeout(self, 120);
    }
    gpu_barrier(self->process);
    if (self->rank == 1)
        rank_ok(twin_issue(on_second, NULL));
    twin_check(on_second);
}

/* As FSDP2 does. Each rank waits for another stream first, so left alone they would start different kernels.
 */
static void use_two_communicators(gpu_member *self)
{
    gpu_member members[2] = {*self, *self};
    slw_unique_id id = {{0}};
    if (self->rank == 0)
        rank_ok(slw_unique_id_create(&id));
    gpu_share(self->process, &id, sizeof id);
    rank_ok(slw_comm_from_unique_id(
        &id, self->rank, self->ranks,
        SLW_COMM_OPTIONS(.timeout_seconds = 60, .profile = slw_comm_profile(self->comm)), &members[1].comm));
    assert_cuda(cudaStreamCreateWithFlags(&members[1].stream, cudaStreamNonBlocking));
    gpu_twin twins[2];
    for (int i = 0; i < 2; i++)
        warm_up(&members[i], &twins[i]);
    for (int order = 0; order < gpu_order_count(); order++) {
        gpu_set_order(order);
        for (int i = 0; i < 2; i++)
            rank_ok(twin_issue(&twins[i], NULL));
        rank_ok(slw_comm_synchronize(members[self->rank].comm, members[self->rank].stream));
        assert_cuda(cudaDeviceSynchronize());
        for (int i = 0; i < 2; i++) {
            twin_check(&twins[i]);
            twin_draw(&twins[i]);
        }
    }
    wait_for_one_communicator(self, &twins[1]);
    slw_comm_destroy(members[1].comm);
    assert_cuda(cudaStreamDestroy(members[1].stream));
    twin_run(&twins[0]);
    for (int i = 0; i < 2; i++)
        twin_close(&twins[i]);
}

static void communicators_on_one_gpu_take_turns(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, use_two_communicators);
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 1);
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, use_two_communicators);
    unsetenv("NCCL_LAUNCH_ORDER_IMPLICIT");
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dead_peer_is_a_timeout_wherever_the_caller_is),
        cmocka_unit_test(a_call_that_ended_before_an_abort_succeeds),
        cmocka_unit_test(closing_times_out_on_a_replay_that_cannot_be_aborted),
        cmocka_unit_test(an_idle_communicator_does_not_time_out),
        cmocka_unit_test(closing_finishes_the_enqueued_calls),
        cmocka_unit_test(a_program_that_exits_delivers_what_it_sent),
        cmocka_unit_test(an_exit_tells_of_lost_calls_and_a_failing_one_does_not_wait),
#ifdef SLW_EMULATED
        cmocka_unit_test(bytes_that_never_leave_are_a_failure),
#endif
        cmocka_unit_test(communicators_on_one_gpu_take_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
