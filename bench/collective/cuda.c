/* Buffers on GPUs, against NCCL's own collectives on an ordinary, blocking communicator. */
#include <stdlib.h>

#include <slimwire/mpi.h>

#include <slimwire/cuda.h>

#include "bench/collective/collective.h"
#include "cuda/executor/machine.h"
#include "cuda/executor/nccl.h"

static struct {
    slw_comm *comm;
    slw_nccl baseline;
    cudaStream_t stream;
    slw_nccl_call *calls; /* Room for a send and a receive with each rank. */
} gpu;

static slw_status open_baseline(void)
{
    int rank = slw_comm_rank(gpu.comm), ranks = slw_comm_ranks(gpu.comm);
    slw_unique_id id;
    gpu.calls = calloc(2 * (size_t)ranks, sizeof *gpu.calls);
    SLW_TRY(bench_together(gpu.calls ? slw_cuda_make_stream(&gpu.stream)
                                     : slw_fail(SLW_ERR_MEMORY, "cannot allocate the baseline's calls")));
    SLW_TRY(bench_together(rank == 0 ? slw_nccl_make_id(&id) : SLW_OK));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    gpu.baseline = (slw_nccl){.rank = rank, .ranks = ranks, .is_blocking = true};
    return slw_nccl_create(&gpu.baseline, &id);
}

static void cuda_close(slw_comm *comm)
{
    slw_comm_destroy(comm);
    slw_nccl_destroy(&gpu.baseline, 10, 10);
    if (gpu.stream)
        cudaStreamDestroy(gpu.stream);
    free(gpu.calls);
}

static slw_status cuda_open(const slw_comm_options *options, slw_comm **comm, void **stream)
{
    SLW_TRY(slw_comm_from_mpi_cuda(MPI_COMM_WORLD, options, SLW_CUDA_OPTIONS(.transport = SLW_CUDA_NCCL),
                                   &gpu.comm));
    slw_status status = open_baseline();
    if (status != SLW_OK)
        cuda_close(gpu.comm);
    *comm = gpu.comm;
    *stream = gpu.stream;
    return status;
}

static void cuda_release(void *buffer)
{
    cudaFree(buffer);
}

static slw_status synchronize(void)
{
    return slw_comm_synchronize(gpu.comm, gpu.stream);
}

static slw_status cuda_copy(void *to, const void *from, size_t size)
{
    SLW_TRY(slw_cuda_copy(to, from, size, gpu.stream));
    return synchronize();
}

static slw_status run_baseline(const bench_call *call)
{
    static const slw_nccl_kind kinds[] = {[BENCH_ALLREDUCE] = SLW_NCCL_ALLREDUCE,
                                          [BENCH_REDUCE_SCATTER] = SLW_NCCL_REDUCE_SCATTER,
                                          [BENCH_ALLGATHER] = SLW_NCCL_ALLGATHER,
                                          [BENCH_BROADCAST] = SLW_NCCL_BROADCAST};
    size_t size = call->count * slw_dtype_size(call->dtype), count = 0;
    if (call->kind == BENCH_SENDRECV) {
        gpu.calls[count++] = slw_nccl_send(call->send, size, (call->rank + 1) % call->ranks);
        gpu.calls[count++] = slw_nccl_recv(call->recv, size, (call->rank + call->ranks - 1) % call->ranks);
    } else if (call->kind == BENCH_ALLTOALL) {
        for (int peer = 0; peer < call->ranks; peer++) {
            gpu.calls[count++] = slw_nccl_send((char *)call->send + (size_t)peer * size, size, peer);
            gpu.calls[count++] = slw_nccl_recv((char *)call->recv + (size_t)peer * size, size, peer);
        }
    } else {
        gpu.calls[count++] = (slw_nccl_call){kinds[call->kind], call->send, call->recv, call->count,
                                             call->dtype,       call->op,   call->root};
    }
    return slw_nccl_launch(&gpu.baseline, gpu.calls, count, gpu.stream);
}

static const char *remark(const bench_call *call)
{
    return call->dtype == SLW_FLOAT32 ? "NCCL's bfloat16 row has the same count as its float32 row. It is "
                                        "not checked, and its time leaves out the casts."
                                      : NULL;
}

const bench_backend bench_backend_cuda = {
    .device = "cuda",
    .baseline = "NCCL",
    .has_bfloat16 = true,
    .open = cuda_open,
    .close = cuda_close,
    .allocate = slw_cuda_allocate,
    .release = cuda_release,
    .copy = cuda_copy,
    .run_baseline = run_baseline,
    .synchronize = synchronize,
    .remark = remark,
};
