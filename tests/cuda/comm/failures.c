/* Peers that disagree, never come or give up. */
#include <string.h>

#include "cuda/comm/twin.h"

static void disagree(gpu_member *self)
{
    bool in_count = self->world->way == GPU_UNIQUE_ID, is_odd = self->rank == 1;
    test_trial trial =
        twin_allreduce(in_count && is_odd ? 1001 : 1000, !in_count && is_odd ? "int4" : "int8", "gather");
    if (self->world->arg)
        trial.call =
            (oracle_call){SLW_SENDRECV, .count = trial.call.count, .target = 1, .codec = trial.call.codec};
    gpu_twin twin;
    twin_open(&twin, self, trial, NULL);
    twin_draw(&twin);
    rank_fails(twin_issue(&twin, NULL), SLW_ERR_MISMATCH, in_count ? "1000 float32" : "int8");
    rank_assert(strstr(slw_last_error(), in_count ? "1001 float32" : "int4"));
    rank_fails(twin_issue(&twin, NULL), SLW_ERR_MISMATCH, "refuses calls");
    twin_check_residual(&twin);
    twin_close(&twin);
}

static void slw_check_names_both_sides(void **state)
{
    (void)state;
    for (gpu_way way = GPU_UNIQUE_ID; way <= GPU_STAGED; way++) {
        gpu_run_world(&(gpu_world){2, way, .checks = way != GPU_STAGED}, disagree);
        gpu_run_world(&(gpu_world){2, way, .checks = way != GPU_STAGED, .arg = "pairwise"}, disagree);
    }
}

static void probe_and_disagree(gpu_member *self)
{
    rank_ok(slw_comm_probe(self->comm, 0.02));
    disagree(self);
}

static void slw_check_outlasts_a_probe(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, GPU_UNIQUE_ID, .checks = true}, probe_and_disagree);
}

/* After one good call, so that there is a residual to keep. */
static void begin_alone(gpu_member *self, gpu_twin *twin)
{
    twin_open(twin, self, twin_allreduce(3000, "int8", "twoshot"), SLW_FEEDBACK_OPTIONS(.decay = 0.5));
    twin_run(twin);
    twin_draw(twin);
}

static void wait_in_vain(gpu_member *self)
{
    gpu_twin twin;
    begin_alone(self, &twin);
    if (self->rank == 0) {
        slw_request *first, *second;
        gpu_set_timeout(self, 0.05);
        rank_ok(twin_issue(&twin, &first));
        if (self->world->way != GPU_STAGED) {
            rank_ok(twin_issue(&twin, &second));
            rank_fails(slw_request_wait(second), SLW_ERR_TIMEOUT, "timed out after 0.05 s");
        }
        rank_fails(slw_request_wait(first), SLW_ERR_TIMEOUT, "timed out after 0.05 s");
        rank_fails(twin_issue(&twin, NULL), SLW_ERR_TIMEOUT, "refuses calls");
        twin_check_residual(&twin);
    }
    gpu_barrier(self->process);
    twin_close(&twin);
}

static void a_missing_peer_times_out_and_the_residual_is_kept(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, GPU_UNIQUE_ID, .chunk_bytes = 512}, wait_in_vain);
    gpu_run_world(&(gpu_world){2, GPU_STAGED, .chunk_bytes = 512}, wait_in_vain);
}

/* The all-reduce and the first send succeed, and then a receive meets a send of another type. */
static void fail_late(gpu_member *self)
{
    gpu_twin twins[2];
    test_trial exchange = twin_allreduce(700, "int4", NULL);
    exchange.call = (oracle_call){SLW_SENDRECV, .count = 700, .target = 1, .codec = "int4"};
    begin_alone(self, &twins[0]);
    twin_open(&twins[1], self, exchange, self->world->arg);
    twin_run(&twins[1]);
    twin_draw(&twins[1]);
    float *odd = gpu_alloc(sizeof *odd);
    slw_request *request;
    rank_ok(slw_group_start(self->comm));
    for (int i = 0; i < 2; i++)
        rank_ok(twin_issue(&twins[i], NULL));
    if (self->rank == 0)
        rank_ok(slw_recv(odd, 1, SLW_FLOAT32, 1, self->comm, SLW_CALL(.stream = self->stream)));
    rank_ok(slw_group_end(self->comm, &request));
    if (self->rank == 1) {
        rank_ok(slw_request_wait(request));
        rank_fails(slw_send(odd, 1, SLW_INT32, 0, self->comm, SLW_CALL(.stream = self->stream)),
                   SLW_ERR_MISMATCH, "int32");
    } else {
        rank_fails(slw_request_wait(request), SLW_ERR_MISMATCH, "int32");
    }
    for (int i = 0; i < 2; i++) {
        if (self->rank == 0)
            twin_check_residual(&twins[i]);
        twin_close(&twins[i]);
    }
    cudaFree(odd);
}

static void a_staged_group_that_fails_late_is_undone_whole(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_STAGED}, fail_late);
    gpu_run_world(&(gpu_world){2, GPU_STAGED, .arg = SLW_FEEDBACK_OPTIONS(.rollback = 1)}, fail_late);
}

static void replay_in_vain(gpu_member *self)
{
    gpu_twin twin;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    begin_alone(self, &twin);
    assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
    rank_ok(twin_issue(&twin, NULL));
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    if (self->rank == 0) {
        gpu_set_timeout(self, 0.05);
        assert_cuda(cudaGraphLaunch(runnable, self->stream));
        rank_fails(slw_comm_synchronize(self->comm, self->stream), SLW_ERR_TIMEOUT, "timed out");
        twin_check_residual(&twin);
    }
    gpu_barrier(self->process);
    assert_cuda(cudaGraphExecDestroy(runnable));
    assert_cuda(cudaGraphDestroy(graph));
    twin_close(&twin);
}

static void so_does_a_replay_though_its_graph_holds_nccl(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, replay_in_vain);
}

/* The test's own ncclCommDestroy() at the end shows that the communicator is whole. */
static void time_out_on_borrowed(gpu_member *self)
{
    gpu_twin twin;
    begin_alone(self, &twin);
    if (self->rank == 0) {
        gpu_set_timeout(self, 0.05);
        rank_ok(twin_issue(&twin, NULL));
        rank_fails(slw_comm_synchronize(self->comm, self->stream), SLW_ERR_TIMEOUT, "timed out");
        slw_comm_destroy(self->comm);
        self->comm = NULL;
    }
    gpu_barrier(self->process);
    if (self->rank == 1)
        rank_ok(twin_issue(&twin, NULL));
    assert_cuda(cudaStreamSynchronize(self->stream));
    if (self->rank == 0)
        twin_check_residual(&twin);
    twin_close(&twin);
}

static void the_callers_nccl_communicator_is_never_aborted(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_BORROWED}, time_out_on_borrowed);
}

/* Rank 1 abandons a receive that nobody sends to, which aborts its end of NCCL. */
static void give_up(gpu_member *self)
{
    gpu_twin twin;
    begin_alone(self, &twin);
    if (self->rank == 1) {
        rank_ok(slw_recv(twin.device.recv, 1, SLW_FLOAT32, 0, self->comm, SLW_CALL(.stream = self->stream)));
        rank_ok(twin_issue(&twin, NULL));
        rank_ok(slw_comm_abort(self->comm));
        slw_comm_destroy(self->comm);
        self->comm = NULL;
    }
    gpu_barrier(self->process);
    if (self->rank == 0) {
#ifdef SLW_EMULATED
        rank_ok(twin_issue(&twin, NULL));
        rank_fails(slw_comm_synchronize(self->comm, self->stream), SLW_ERR_TRANSPORT,
                   "NCCL could not finish a transfer: remote error");
#else
        /* Over NVLink or shared memory, NCCL does not notice. */
        gpu_set_timeout(self, 2);
        rank_assert(twin_issue(&twin, NULL) != SLW_OK ||
                    slw_comm_synchronize(self->comm, self->stream) != SLW_OK);
#endif
    }
    twin_check_residual(&twin);
    twin_close(&twin);
}

static void a_peer_that_gives_up_is_an_error(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_ATTACHED}, give_up);
}

static void join_alone(gpu_member *self)
{
    slw_unique_id id;
    slw_comm *comm = self->comm;
    rank_ok(slw_unique_id_create(&id));
    rank_fails(slw_comm_from_unique_id(&id, 0, 2, SLW_COMM_OPTIONS(.timeout_seconds = 0.05), &comm),
               SLW_ERR_TIMEOUT, "a peer has not come");
    rank_assert(!comm);
}

static void a_peer_that_never_joins_times_out(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){1, .way = GPU_NOT_YET}, join_alone);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slw_check_names_both_sides),
        cmocka_unit_test(slw_check_outlasts_a_probe),
        cmocka_unit_test(a_missing_peer_times_out_and_the_residual_is_kept),
        cmocka_unit_test(a_staged_group_that_fails_late_is_undone_whole),
        cmocka_unit_test(so_does_a_replay_though_its_graph_holds_nccl),
        cmocka_unit_test(the_callers_nccl_communicator_is_never_aborted),
        cmocka_unit_test(a_peer_that_gives_up_is_an_error),
        cmocka_unit_test(a_peer_that_never_joins_times_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
