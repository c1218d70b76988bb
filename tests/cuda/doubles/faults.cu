/* The doubles can fail. Each program here passes as it stands, and turns red with one fault planted in it. */
#include <string.h>

#include <cuda_runtime.h>
#include <nccl.h>

#include "cuda/emu/emu.h"
#include "cuda/gpu.h"
#include "cuda/ranks.h"

namespace
{

enum Fault {
    NO_FAULT,
    NO_BARRIER_AFTER_WRITE,
    NO_BARRIER_AFTER_READ,
    NO_SYNCWARP,
    SHARED_NOT_CLEARED,
    DIVERGENT_BARRIER,
    LANE_MISSES_SHUFFLE,
    WRITE_PAST_END,
    HOST_READS_DEVICE,
    DEVICE_NOT_CLEARED,
    OTHER_DEVICE,
    NO_WAIT_FOR_PRODUCER,
    NO_WAIT_FOR_CONSUMER,
    NO_SYNCHRONISE,
    MALLOC_IN_CAPTURE,
    SYNCHRONISE_IN_CAPTURE,
    UNJOINED_CAPTURE,
    OTHER_COUNT,
    OTHER_TYPE,
    NO_GROUP,
    ONE_EMPTY_SEND,
    LONE_SEND_TO_SELF,
    NO_POLL,
    NOT_IN_PLACE,
    ONE_RANK_CAPTURES,
    NO_WARM_UP,
    SHARED_GPU,
    ABORT_BLOCKING,
};

enum { THREADS = 64 };

Fault fault_of(const gpu_rank *self)
{
    return *static_cast<const Fault *>(self->context);
}

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), cudaStream_t stream, Arguments... arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = 1;
    config.blockDim = THREADS;
    config.stream = stream;
    assert_cuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

void expect_all(const int *values, int want)
{
    for (int i = 0; i < THREADS; i++)
        if (values[i] != want)
            test_fail("wrong result: %d at %d, not %d", values[i], i, want);
}

void expect_all_on_device(const int *device, int want)
{
    int values[THREADS];
    gpu_download(values, device, sizeof values);
    expect_all(values, want);
}

int *alloc_values()
{
    return static_cast<int *>(gpu_alloc(THREADS * sizeof(int)));
}

/* Thread 0 writes and all read, which ascending order gets right even without barriers. */
__global__ void share(int *out, Fault fault)
{
    __shared__ int word, votes, by_warp[THREADS / 32];
    int self = threadIdx.x, sum = 0;
    if (self == 0 && fault != SHARED_NOT_CLEARED)
        votes = 0;
    for (int round = 1; round <= 2; round++) {
        if (self == 0)
            word = round;
        if (fault != NO_BARRIER_AFTER_WRITE)
            __syncthreads();
        sum += word;
        if (fault != NO_BARRIER_AFTER_READ)
            __syncthreads();
    }
    atomicAdd(&votes, 1);
    if (fault == DIVERGENT_BARRIER && self < 32) {
        __syncthreads();
        return;
    }
    __syncthreads();
    if (self % 32 == 0)
        by_warp[self / 32] = 10;
    if (fault != NO_SYNCWARP)
        __syncwarp();
    sum += by_warp[self / 32];
    if (fault != LANE_MISSES_SHUFFLE || self != 7)
        sum = __shfl_xor_sync(~0u, sum, 1);
    __syncthreads();
    out[self + (fault == WRITE_PAST_END)] += sum + votes;
}

void kernel_program(const gpu_rank *self)
{
    Fault fault = fault_of(self);
    int *out = alloc_values();
    if (fault != DEVICE_NOT_CLEARED)
        assert_cuda(cudaMemset(out, 0, THREADS * sizeof(int)));
    assert_cuda(cudaDeviceSynchronize());
    assert_cuda(cudaSetDevice(fault == OTHER_DEVICE));
    launch(share, nullptr, out, fault);
    assert_cuda(cudaDeviceSynchronize());
    if (fault == HOST_READS_DEVICE)
        expect_all(out, 13 + THREADS);
    expect_all_on_device(out, 13 + THREADS);
}

__global__ void fill(int *out, int value)
{
    out[threadIdx.x] = value;
}

__global__ void add(int *sum, const int *term)
{
    sum[threadIdx.x] += term[threadIdx.x];
}

void order_after(cudaStream_t later, cudaStream_t earlier, cudaEvent_t event)
{
    assert_cuda(cudaEventRecord(event, earlier));
    assert_cuda(cudaStreamWaitEvent(later, event, 0));
}

cudaStream_t new_stream()
{
    cudaStream_t stream;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

void replay(cudaStream_t stream, int times)
{
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiate(&exec, graph, 0));
    for (int i = 0; i < times; i++)
        assert_cuda(cudaGraphLaunch(exec, stream));
    assert_cuda(cudaGraphExecDestroy(exec));
    assert_cuda(cudaGraphDestroy(graph));
}

/* A second stream fills one buffer twice, and the first adds it up. Once directly, and twice from a graph. */
void stream_program(const gpu_rank *self)
{
    Fault fault = fault_of(self);
    cudaStream_t main = new_stream(), side = new_stream();
    cudaEvent_t event;
    int *sum = alloc_values(), *term = alloc_values(), *pinned;
    assert_cuda(cudaEventCreate(&event));
    assert_cuda(cudaMallocHost(&pinned, THREADS * sizeof(int)));
    launch(fill, main, sum, 0);
    for (bool captured : {false, true}) {
        if (captured)
            assert_cuda(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
        for (int value : {1, 10}) {
            if (fault != NO_WAIT_FOR_CONSUMER || value == 1)
                order_after(side, main, event);
            launch(fill, side, term, value);
            if (fault != NO_WAIT_FOR_PRODUCER || captured)
                order_after(main, side, event);
            launch(add, main, sum, term);
        }
    }
    if (fault == MALLOC_IN_CAPTURE)
        alloc_values();
    if (fault == SYNCHRONISE_IN_CAPTURE)
        cudaStreamSynchronize(side);
    if (fault == UNJOINED_CAPTURE)
        launch(fill, side, term, 0);
    replay(main, 2);
    assert_cuda(cudaMemcpyAsync(pinned, sum, THREADS * sizeof(int), cudaMemcpyDeviceToHost, main));
    if (fault != NO_SYNCHRONISE)
        assert_cuda(cudaStreamSynchronize(main));
    expect_all(pinned, 33);
}

void settle(ncclComm_t comm, ncclResult_t result)
{
    while (result == ncclInProgress)
        ncclCommGetAsyncError(comm, &result);
    if (result != ncclSuccess)
        test_fail("NCCL failed: %s", ncclGetErrorString(result));
}

/* Two ranks swap values and add them, then all-gather directly and from a graph. */
void nccl_program(const gpu_rank *self)
{
    Fault fault = fault_of(self), own_fault = self->rank == 1 ? fault : NO_FAULT;
    if (fault == NO_GROUP || fault == ONE_EMPTY_SEND)
        emu_set_patience(0.05);
    assert_cuda(cudaSetDevice(fault == SHARED_GPU ? 0 : self->rank));
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    gpu_share(self, &id, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = fault == ABORT_BLOCKING;
    ncclComm_t comm;
    ncclResult_t result = ncclCommInitRankConfig(&comm, 2, id, self->rank, &config);
    settle(comm, result);

    cudaStream_t stream = new_stream();
    int *sum = alloc_values(), *term = alloc_values(), peer = 1 - self->rank;
    launch(fill, stream, sum, 1 + self->rank);
    if (fault != NO_GROUP)
        ncclGroupStart();
    settle(comm, ncclSend(sum, THREADS - (own_fault == OTHER_COUNT),
                          own_fault == OTHER_TYPE ? ncclFloat : ncclInt, peer, comm, stream));
    result = ncclRecv(term, THREADS, ncclInt, peer, comm, stream);
    if (own_fault == ONE_EMPTY_SEND || own_fault == LONE_SEND_TO_SELF)
        ncclSend(sum, 0, ncclInt, fault == ONE_EMPTY_SEND ? peer : self->rank, comm, stream);
    result = fault == NO_GROUP ? result : ncclGroupEnd();
    if (fault != NO_POLL)
        settle(comm, result);
    launch(add, stream, sum, term);
    settle(comm, result);
    expect_all_on_device(sum, 3);

    int *half = sum + self->rank * THREADS / 2 + (fault == NOT_IN_PLACE ? 1 - 2 * self->rank : 0);
    for (int round = fault == NO_WARM_UP; round < 2; round++) {
        bool captured = round == 1 && own_fault != ONE_RANK_CAPTURES;
        if (captured)
            assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        launch(fill, stream, sum, 5 + round);
        settle(comm, ncclAllGather(half, sum, THREADS / 2, ncclInt, comm, stream));
        if (captured)
            replay(stream, 1);
    }
    expect_all_on_device(sum, 6);
    gpu_barrier(self);
    ncclCommAbort(comm);
}

struct Planted {
    const char *name;
    gpu_rank_body *program;
    Fault fault;
    const char *symptom;
};

#define PLANT(program, fault, symptom) {#fault, program##_program, fault, symptom}

const Planted planted[] = {
    PLANT(kernel, NO_BARRIER_AFTER_WRITE, "wrong result"),
    PLANT(kernel, NO_BARRIER_AFTER_READ, "wrong result"),
    PLANT(kernel, NO_SYNCWARP, "wrong result"),
#ifndef __SANITIZE_ADDRESS__
    PLANT(kernel, SHARED_NOT_CLEARED, "wrong result"),
#endif
    PLANT(kernel, DIVERGENT_BARRIER, "different barriers"),
    PLANT(kernel, LANE_MISSES_SHUFFLE, "lanes that do something else"),
    PLANT(kernel, WRITE_PAST_END, "Segmentation fault"),
    PLANT(kernel, HOST_READS_DEVICE, "Segmentation fault"),
    PLANT(kernel, OTHER_DEVICE, "Segmentation fault"),
    PLANT(kernel, DEVICE_NOT_CLEARED, "wrong result"),
    PLANT(stream, NO_WAIT_FOR_PRODUCER, "wrong result"),
    PLANT(stream, NO_WAIT_FOR_CONSUMER, "wrong result"),
    PLANT(stream, NO_SYNCHRONISE, "wrong result"),
    PLANT(stream, MALLOC_IN_CAPTURE, "cudaMalloc while a stream is being captured"),
    PLANT(stream, SYNCHRONISE_IN_CAPTURE, "cudaStreamSynchronize while a stream is being captured"),
    PLANT(stream, UNJOINED_CAPTURE, "never joined"),
    PLANT(nccl, OTHER_COUNT, "ncclSend of 63 values"),
    PLANT(nccl, OTHER_TYPE, "values of type 7"),
    PLANT(nccl, NO_GROUP, "hangs"),
    PLANT(nccl, ONE_EMPTY_SEND, "hangs"),
    PLANT(nccl, LONE_SEND_TO_SELF, "a send to oneself"),
    PLANT(nccl, NO_POLL, "wrong result"),
    PLANT(nccl, NOT_IN_PLACE, "not in place"),
    PLANT(nccl, ONE_RANK_CAPTURES, "not captured"),
    PLANT(nccl, NO_WARM_UP, "connects on first use"),
    PLANT(nccl, SHARED_GPU, "invalid usage"),
    PLANT(nccl, ABORT_BLOCKING, "only for a non-blocking communicator"),
};

bool passes_in_every_order(gpu_rank_body *program, Fault fault, char (&output)[4096])
{
    for (int order = 0; order < gpu_order_count(); order++) {
        gpu_set_order(order);
        if (!gpu_try_ranks(program == nccl_program ? 2 : 1, program, &fault, output, sizeof output))
            return false;
    }
    return true;
}

void sound_programs_pass(void **)
{
    char output[4096];
    for (gpu_rank_body *program : {kernel_program, stream_program, nccl_program})
        if (!passes_in_every_order(program, NO_FAULT, output))
            test_fail("%s", output);
}

void planted_faults_fail(void **)
{
    char output[4096];
    for (const Planted &row : planted)
        if (passes_in_every_order(row.program, row.fault, output) || !strstr(output, row.symptom))
            test_fail("%s did not fail with \"%s\": %s", row.name, row.symptom, output);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {cmocka_unit_test(sound_programs_pass), cmocka_unit_test(planted_faults_fail)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
