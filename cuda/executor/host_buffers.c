/* Calls on host buffers, for a communicator that has no host transport. The buffers are copied to the GPU,
 * and the call runs over NCCL. */
#include <string.h>

#include "core/util.h"
#include "cuda/executor/executor.h"

static size_t send_room(const slw_job *job, int ranks)
{
    return slw_round_up(slw_job_send_bytes(job, ranks), 16);
}

static size_t recv_room(const slw_job *job, int ranks)
{
    return slw_round_up(slw_job_recv_bytes(job, ranks), 16);
}

slw_status slw_executor_reserve_copies(slw_executor *executor, size_t size)
{
    SLW_TRY(slw_pool_reserve(&executor->pool, &executor->device_copy, size, SLW_ON_DEVICE));
    return slw_pool_reserve(&executor->pool, &executor->pinned_copy, size, SLW_PINNED);
}

/* Copies between a caller's buffer, whose parts may be strided, and a contiguous copy of `size` bytes. */
static void copy_parts(const slw_job *job, char *to, size_t to_stride, const char *from, size_t from_stride,
                       size_t size)
{
    size_t width = slw_dtype_size(job->shape.dtype);
    size_t part = to_stride || from_stride ? job->shape.count * width : size;
    for (size_t i = 0; i * part < size; i++)
        memcpy(to + i * slw_max(to_stride * width, part), from + i * slw_max(from_stride * width, part),
               part);
}

/* Lays out the copies with all inputs first, and the outputs from offset `*outputs` to `*end`. */
static slw_status upload(slw_executor *executor, const slw_job *jobs, size_t count, size_t *outputs,
                         size_t *end)
{
    int ranks = executor->nccl.ranks;
    for (size_t i = 0; i < count; i++) {
        *outputs += send_room(&jobs[i], ranks);
        *end += send_room(&jobs[i], ranks) + recv_room(&jobs[i], ranks);
    }
    SLW_TRY(slw_executor_reserve_copies(executor, *end));
    SLW_TRY(slw_buffer_reserve(&executor->copied_jobs, count * sizeof *jobs, 0));

    slw_job *copy = executor->copied_jobs.data;
    size_t in = 0, out = *outputs;
    for (const slw_job *job = jobs; job < jobs + count; job++, copy++) {
        *copy = *job;
        copy->stride = 0;
        copy->send = send_room(job, ranks) ? executor->device_copy.data + in : NULL;
        copy->recv = recv_room(job, ranks) ? executor->device_copy.data + out : NULL;
        if (copy->send)
            copy_parts(job, executor->pinned_copy.data + in, 0, job->send, slw_job_send_stride(job),
                       slw_job_send_bytes(job, ranks));
        in += send_room(job, ranks);
        out += recv_room(job, ranks);
    }
    return slw_cuda_copy(executor->device_copy.data, executor->pinned_copy.data, *outputs,
                         executor->own_stream);
}

slw_status slw_executor_run_from_host(slw_executor *executor, slw_job *jobs, size_t job_count)
{
    slw_tracker *tracker = &executor->tracker;
    size_t outputs = 0, end = 0;
    SLW_TRY(slw_tracker_fail(tracker, upload(executor, jobs, job_count, &outputs, &end)));
    SLW_TRY(slw_executor_run(executor, executor->copied_jobs.data, job_count, executor->own_stream, 0));
    char *result = executor->pinned_copy.data + outputs;
    SLW_TRY(slw_tracker_fail(tracker, slw_cuda_copy(result, executor->device_copy.data + outputs,
                                                    end - outputs, executor->own_stream)));
    SLW_TRY(slw_tracker_synchronize(tracker, executor->own_stream));

    int ranks = executor->nccl.ranks;
    for (const slw_job *job = jobs; job < jobs + job_count; result += recv_room(job++, ranks))
        if (recv_room(job, ranks))
            copy_parts(job, job->recv, slw_job_recv_stride(job), result, 0, slw_job_recv_bytes(job, ranks));
    return SLW_OK;
}
