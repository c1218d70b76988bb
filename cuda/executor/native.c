#include "core/util.h"
#include "cuda/executor/executor.h"
#include "cuda/executor/rows.h"

/* All ranks must agree on whether a call is native, so that cannot depend on their addresses. A buffer that
 * NCCL cannot use is copied instead. */
static bool is_misaligned(const slw_job *job, const void *buffer)
{
    return slw_shape_reduces(&job->shape) && (uintptr_t)buffer % slw_dtype_size(job->shape.dtype) != 0;
}

static size_t send_copy_size(const slw_job *job, int ranks)
{
    bool needs_copy = is_misaligned(job, job->send) || slw_job_send_stride(job) ||
                      (job->shape.collective == SLW_ALLTOALL && job->send == job->recv);
    return needs_copy ? slw_job_send_bytes(job, ranks) : 0;
}

static size_t recv_copy_size(const slw_job *job, int ranks)
{
    return is_misaligned(job, job->recv) || slw_job_recv_stride(job) ? slw_job_recv_bytes(job, ranks) : 0;
}

static size_t recv_copy_offset(const slw_job *job, int ranks)
{
    return slw_round_up(send_copy_size(job, ranks), 16);
}

static size_t spare_size(const slw_job *job, int ranks)
{
    return recv_copy_offset(job, ranks) + slw_round_up(recv_copy_size(job, ranks), 16);
}

size_t slw_native_spare_size(const slw_job *jobs, size_t count, int ranks)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += spare_size(&jobs[i], ranks);
    return size;
}

/* A group may hold many small strided jobs, so their copies share a launch. */
static slw_status add_rows(slw_row_copies *copies, slw_rows rows, int ranks, cudaStream_t stream)
{
    copies->items[copies->count++] = rows;
    return copies->count == SLW_COUNT_OF(copies->items) ? slw_cuda_copy_rows(copies, ranks, stream) : SLW_OK;
}

static size_t bytes_of(const slw_job *job, size_t values)
{
    return values * slw_dtype_size(job->shape.dtype);
}

static slw_status post_alltoall(slw_executor *executor, const char *send, char *recv, size_t size)
{
    for (int peer = 0; peer < executor->nccl.ranks; peer++, send += size, recv += size) {
        SLW_TRY(slw_executor_post(executor, slw_nccl_send(send, size, peer)));
        SLW_TRY(slw_executor_post(executor, slw_nccl_recv(recv, size, peer)));
    }
    return SLW_OK;
}

static slw_status post(slw_executor *executor, const slw_job *job, char *spare)
{
    const slw_shape *shape = &job->shape;
    int ranks = executor->nccl.ranks;
    const void *send = send_copy_size(job, ranks) ? spare : job->send;
    void *recv = recv_copy_size(job, ranks) ? spare + recv_copy_offset(job, ranks) : job->recv;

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

slw_status slw_native_post(slw_executor *executor, const slw_job *jobs, size_t count, cudaStream_t stream)
{
    int ranks = executor->nccl.ranks;
    char *spare = executor->realigned.data;
    slw_row_copies copies;
    copies.count = 0;
    for (const slw_job *job = jobs; job < jobs + count; spare += spare_size(job++, ranks)) {
        size_t part = bytes_of(job, job->shape.count), stride = bytes_of(job, slw_job_send_stride(job));
        SLW_TRY(stride ? add_rows(&copies, (slw_rows){spare, job->send, part, part, stride}, ranks, stream)
                       : slw_cuda_copy(spare, job->send, send_copy_size(job, ranks), stream));
        SLW_TRY(post(executor, job, spare));
    }
    return slw_cuda_copy_rows(&copies, ranks, stream);
}

slw_status slw_native_finish(slw_executor *executor, const slw_job *jobs, size_t count, cudaStream_t stream)
{
    int ranks = executor->nccl.ranks;
    char *spare = executor->realigned.data;
    slw_row_copies copies;
    copies.count = 0;
    for (const slw_job *job = jobs; job < jobs + count; spare += spare_size(job++, ranks)) {
        const char *result = spare + recv_copy_offset(job, ranks);
        size_t part = bytes_of(job, job->shape.count), stride = bytes_of(job, slw_job_recv_stride(job));
        SLW_TRY(stride ? add_rows(&copies, (slw_rows){job->recv, result, part, stride, part}, ranks, stream)
                       : slw_cuda_copy(job->recv, result, recv_copy_size(job, ranks), stream));
    }
    return slw_cuda_copy_rows(&copies, ranks, stream);
}
