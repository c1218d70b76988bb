/* The barrier and the all-to-all with a count for each rank, on every kind of communicator with a GPU. */
#include <string.h>

#include "comm/exchange.h"
#include "cuda/comm/world.h"

enum manner { BLOCKING, AS_REQUEST, IN_GROUP, MANNERS };

static void *upload(const float *values, size_t count)
{
    return count ? gpu_upload(values, count * sizeof *values) : NULL;
}

static void exchange_once(gpu_member *self, uint64_t seed, bool on_gpu, const char *codec, enum manner manner)
{
    test_exchange exchange = exchange_open(self->rank, self->ranks, seed, 4);
    float one = 1;
    void *send = on_gpu ? upload(exchange.send, exchange.sent) : exchange.send;
    void *recv = on_gpu ? upload(exchange.recv, exchange.received) : exchange.recv;
    void *sum = on_gpu ? upload(&one, 1) : &one;
    slw_request *request = NULL;
    slw_report report = SLW_REPORT_INIT;
    if (manner == IN_GROUP) {
        rank_ok(slw_group_start(self->comm));
        const slw_call *call = SLW_CALL(.stream = self->stream);
        rank_ok(slw_allreduce(sum, sum, 1, SLW_FLOAT32, SLW_SUM, self->comm, call));
        rank_ok(slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, self->comm, call));
    }
    rank_ok(slw_alltoallv(send, exchange.send_counts, recv, exchange.recv_counts, SLW_FLOAT32, self->comm,
                          SLW_CALL(.codec = codec, .stream = self->stream,
                                   .request = manner == AS_REQUEST ? &request : NULL, .report = &report,
                                   .token_width = EXCHANGE_TOKEN)));
    if (manner == IN_GROUP)
        rank_ok(slw_group_end(self->comm, self->rank % 2 ? &request : NULL));
    rank_ok(slw_request_wait(request));
    rank_ok(slw_comm_synchronize(self->comm, self->stream));
    if (on_gpu) {
        if (recv)
            gpu_download(exchange.recv, recv, exchange.received * sizeof(float));
        gpu_download(&one, sum, sizeof one);
        assert_cuda(cudaFree(send));
        assert_cuda(cudaFree(recv));
        assert_cuda(cudaFree(sum));
    }
    size_t token_bytes = strcmp(codec, "none") == 0 ? 256 : 68, bytes = 0;
    for (int peer = 0; peer < self->ranks; peer++)
        if (peer != self->rank)
            bytes += (exchange.send_counts[peer] / EXCHANGE_TOKEN * token_bytes + 15) / 16 * 16;
    rank_assert(report.wire_bytes == bytes);
    rank_assert(one == (float)(manner == IN_GROUP ? self->ranks : 1));
    exchange_close(&exchange, codec);
}

static void exchanging(gpu_member *self)
{
    for (uint64_t seed = 0; seed < 8 * (uint64_t)MANNERS; seed++)
        exchange_once(self, seed, seed / 2 % 2, seed / 4 % 2 ? "int8:block=64" : "none", seed / 8);
}

static void every_part_arrives(void **state)
{
    (void)state;
    for (gpu_way way = GPU_UNIQUE_ID; way <= GPU_STAGED; way++)
        gpu_run_world(&(gpu_world){3, way, {0, 1, 1}, .checks = way == GPU_BORROWED}, exchanging);
    gpu_run_world(&(gpu_world){3, GPU_ATTACHED, .checks = true}, exchanging);
}

static void replaying(gpu_member *self)
{
    test_exchange exchange = exchange_open(self->rank, self->ranks, 4, 4);
    void *send = upload(exchange.send, exchange.sent), *recv = upload(exchange.recv, exchange.received);
    const slw_call *call = SLW_CALL(.codec = "bfloat16", .stream = self->stream);
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    for (int captures = 0; captures <= 1; captures++) {
        if (captures)
            assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
        rank_ok(slw_alltoallv(send, exchange.send_counts, recv, exchange.recv_counts, SLW_FLOAT32, self->comm,
                              call));
    }
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    rank_assert(recv != NULL);
    gpu_write(recv, exchange.recv, exchange.received * sizeof(float));
    assert_cuda(cudaGraphLaunch(runnable, self->stream));
    gpu_download(exchange.recv, recv, exchange.received * sizeof(float));
    assert_cuda(cudaGraphExecDestroy(runnable));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaFree(send));
    assert_cuda(cudaFree(recv));
    exchange_close(&exchange, "bfloat16");
}

static void it_can_be_captured(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, .way = GPU_UNIQUE_ID}, replaying);
}

/* Rank 0 has nothing at all, but rank 1 expects a value from it. */
static void disagreeing(gpu_member *self)
{
    void *recv = self->rank ? gpu_alloc(sizeof(float)) : NULL;
    const size_t send_counts[2] = {0}, recv_counts[2] = {(size_t)self->rank};
    rank_fails(slw_alltoallv(NULL, send_counts, recv, recv_counts, SLW_FLOAT32, self->comm,
                             SLW_CALL(.stream = self->stream)),
               SLW_ERR_MISMATCH, " 0 float32");
    rank_assert(strstr(slw_last_error(), " 1 float32"));
    assert_cuda(cudaFree(recv));
}

static void an_empty_part_is_checked_too(void **state)
{
    (void)state;
    for (gpu_way way = GPU_UNIQUE_ID; way <= GPU_STAGED; way++)
        gpu_run_world(&(gpu_world){2, way, .checks = way != GPU_STAGED}, disagreeing);
}

static void meeting(gpu_member *self)
{
    slw_request *request;
    rank_ok(slw_barrier(self->comm, NULL));
    rank_ok(slw_barrier(self->comm, &request));
    rank_ok(slw_request_wait(request));
    gpu_barrier(self->process);
    if (self->rank == 0) {
        gpu_set_timeout(self, 0.05);
        rank_fails(slw_barrier(self->comm, NULL), SLW_ERR_TIMEOUT, "timed out");
    }
    gpu_barrier(self->process);
}

static void a_barrier_waits_for_a_missing_rank(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, meeting);
    gpu_run_world(&(gpu_world){2, .way = GPU_ATTACHED}, meeting);
    gpu_run_world(&(gpu_world){2, .way = GPU_STAGED}, meeting);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_part_arrives), cmocka_unit_test(it_can_be_captured),
        cmocka_unit_test(an_empty_part_is_checked_too), cmocka_unit_test(a_barrier_waits_for_a_missing_rank)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
