#include "core/util.h"
#include "cuda/executor/executor.h"

/* Whether a call is NCCL's own cannot depend on addresses, which differ between ranks. So a buffer that NCCL
 * cannot take is copied. */
static bool is_misaligned(const slw_job *job, const void *buffer)
{
    return slw_shape_reduces(&job->shape) && (uintptr_t)buffer % slw_dtype_size(job->shape.dtype) != 0;
}

static size_t send_copy_size(const slw_job *job, int ranks)
{
    bool needs_copy =
        is_misaligned(job, job->send) || (job->shape.collective == SLW_ALLTOALL && job->send == job->recv);
    return needs_copy ? slw_job_send_bytes(job, ranks) : 0;
}

static size_t recv_copy_size(const slw_job *job, int ranks)
{
    return is_misaligned(job, job->recv) ? slw_job_recv_bytes(job, ranks) : 0;
}

static size_t recv_copy_offset(const slw_job *job, int ranks)
{
    return slw_round_up(send_copy_size(job, ranks), 16);
}

size_t slw_native_spare_size(const slw_job *job, int ranks)
{
    return recv_copy_offset(job, ranks) + slw_round_up(recv_copy_size(job, ranks), 16);
}

static slw_status post_alltoall(slw_executor *executor, const char *send, char *recv, size_t size)
{
    for (int peer = 0; peer < executor->nccl.ranks; peer++, send += size, recv += size) {
        SLW_TRY(slw_executor_post(executor, slw_nccl_send(send, size, peer)));
        SLW_TRY(slw_executor_post(executor, slw_nccl_recv(recv, size, peer)));
    }
    return SLW_OK;
}

slw_status slw_native_post(slw_executor *executor, const slw_job *job, char *spare, cudaStream_t stream)
{
    const slw_shape *shape = &job->shape;
    int ranks = executor->nccl.ranks;
    const void *send = send_copy_size(job, ranks) ? spare : job->send;
    void *recv = recv_copy_size(job, ranks) ? spare + recv_copy_offset(job, ranks) : job->recv;
    SLW_TRY(slw_cuda_copy(spare, job->send, send_copy_size(job, ranks), stream));

    size_t size = shape->count * slw_dtype_size(shape->dtype);
    slw_nccl_call call = {.send = send, .recv = recv, .count = size, .dtype = SLW_UINT8};
    switch (shape->collective) {
    case SLW_ALLREDUCE:
    case SLW_REDUCE_SCATTER:
        call =
            (slw_nccl_call){shape->collective == SLW_ALLREDUCE ? SLW_NCCL_ALLREDUCE : SLW_NCCL_REDUCE_SCATTER,
                            send,
                            recv,
                            shape->count,
                            shape->dtype,
                            .op = shape->op};
        break;
    case SLW_ALLGATHER:
        call.kind = SLW_NCCL_ALLGATHER;
        break;
    case SLW_ALLTOALL:
        return post_alltoall(executor, send, recv, size);
    case SLW_BROADCAST:
        call.kind = SLW_NCCL_BROADCAST;
        call.send = send ? send : recv;
        call.peer = shape->root;
        break;
    case SLW_SENDRECV:
        call = send ? slw_nccl_send(send, size, shape->target) : slw_nccl_recv(recv, size, shape->root);
    }
    return slw_executor_post(executor, call);
}

slw_status slw_native_finish(const slw_job *job, int ranks, const char *spare, cudaStream_t stream)
{
    return slw_cuda_copy(job->recv, spare + recv_copy_offset(job, ranks), recv_copy_size(job, ranks), stream);
}
