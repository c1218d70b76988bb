/* The slw_device that a communicator calls: it sends each job down the path that suits its buffers. */
#include "cuda/executor/executor.h"

#include <stdlib.h>

#include "core/util.h"
#include "cuda/decode/worker.h"
#include "cuda/executor/device_residual.h"
#include "cuda/executor/rows.h"
#include "cuda/kernels/combine.h"

static slw_status find_buffers(const slw_executor *executor, const slw_job *job, bool *on_gpu)
{
    const char *name = slw_collective_name(job->shape.collective);
    int send, recv;
    SLW_TRY(slw_cuda_locate(job->send ? job->send : job->recv, &send));
    recv = send;
    if (job->send && job->recv && job->send != job->recv)
        SLW_TRY(slw_cuda_locate(job->recv, &recv));
    *on_gpu = send != SLW_NO_DEVICE;
    if (*on_gpu != (recv != SLW_NO_DEVICE))
        return slw_fail(SLW_ERR_ARG, "one buffer of %s is on the host and the other on the GPU", name);
    if (*on_gpu && (send != executor->device || recv != executor->device))
        return slw_fail(SLW_ERR_ARG, "a buffer of %s is on GPU %d, but the communicator is on GPU %d", name,
                        send != executor->device ? send : recv, executor->device);
    return SLW_OK;
}

static slw_status locate(void *context, slw_job *job)
{
    const slw_executor *executor = context;
    /* An empty call has no buffers that show where it runs. With NCCL it counts as a GPU call, and does
     * nothing, because a host call would block. */
    bool on_gpu = executor->memory == SLW_MEMORY_DEVICE;
    if (job->shape.count > 0)
        SLW_TRY(find_buffers(executor, job, &on_gpu));
    job->via_device = !on_gpu && !executor->host->has_transport;
    job->shape.memory = on_gpu || job->via_device ? executor->memory : SLW_MEMORY_HOST;
    job->stream = on_gpu ? job->stream : NULL;
    return on_gpu && job->feedback ? slw_device_residual_check(job->feedback, executor->device) : SLW_OK;
}

/* Removes the empty jobs, after filling in their reports and releasing them. Returns how many jobs remain. */
static size_t drop_empty(slw_job *jobs, size_t count)
{
    size_t kept = 0;
    for (slw_job *job = jobs; job < jobs + count; job++) {
        if (job->shape.count > 0) {
            jobs[kept++] = *job;
        } else {
            slw_choice_report(&job->choice, 0, job->report);
            slw_jobs_release(job, 1);
        }
    }
    return kept;
}

static slw_status check_capture(const slw_job *leader, bool has_request, unsigned long long *capture)
{
    *capture = 0;
    if (!leader->via_device)
        SLW_TRY(slw_cuda_capture_of(leader->stream, capture));
    if (*capture && leader->shape.memory == SLW_MEMORY_STAGED)
        return slw_fail(SLW_ERR_ARG, "the communicator stages its messages through the host, so its calls "
                                     "cannot be captured in a graph; that needs NCCL");
    if (*capture && has_request)
        return slw_fail(SLW_ERR_ARG, "a call that is captured in a graph has no request; use "
                                     "slw_comm_synchronize() after launching the graph");
    return SLW_OK;
}

static slw_status submit_to_nccl(slw_executor *executor, slw_job *jobs, size_t *count, uint32_t sequence,
                                 slw_request **request)
{
    slw_tracker *tracker = &executor->tracker;
    const slw_job *leader = slw_jobs_leader(jobs, *count);
    unsigned long long capture;
    SLW_TRY(check_capture(leader, request != NULL, &capture));
    for (size_t i = 0; i < *count && request; i++)
        if (jobs[i].via_device && jobs[i].shape.collective == SLW_SENDRECV)
            return slw_fail(SLW_ERR_ARG, "over NCCL alone, calls on host buffers block, so a send or receive "
                                         "has no request; put an exchange in a group");
    SLW_TRY(slw_tracker_check(tracker));
    executor->sequence = sequence;
    if (executor->checks == SLW_CHECK_GREETINGS && !capture)
        SLW_TRY(slw_tracker_fail(tracker, slw_executor_check(executor, jobs, *count, sequence)));

    *count = drop_empty(jobs, *count);
    if (*count == 0)
        return SLW_OK;
    if (jobs->via_device)
        return slw_executor_run_from_host(executor, jobs, *count);
    SLW_TRY(slw_executor_run(executor, jobs, *count, jobs->stream, capture));
    return request ? slw_tracker_fail(
                         tracker, slw_services.lend_request(executor->host->queue, tracker->issued, request))
                   : SLW_OK;
}

static slw_status submit_here(slw_executor *executor, slw_job *jobs, size_t count, uint32_t sequence,
                              slw_request **request)
{
    const slw_job *leader = slw_jobs_leader(jobs, count);
    slw_queue *queue = executor->host->queue;
    if (leader->shape.memory == SLW_MEMORY_HOST)
        return slw_services.submit(queue, jobs, drop_empty(jobs, count), sequence, request);
    bool is_staged = leader->shape.memory == SLW_MEMORY_STAGED;
    slw_status status = is_staged ? check_capture(leader, false, &(unsigned long long){0})
                                  : submit_to_nccl(executor, jobs, &count, sequence, request);
    if (is_staged && status == SLW_OK)
        return slw_services.submit(queue, jobs, count, sequence, request);
    slw_jobs_release(jobs, count);
    return status;
}

static slw_status submit(void *context, slw_job *jobs, size_t count, uint32_t sequence, slw_request **request)
{
    slw_executor *executor = context;
    int previous;
    slw_status status = slw_cuda_enter(executor->device, &previous);
    if (status != SLW_OK) {
        slw_jobs_release(jobs, count);
        return status;
    }
    status = submit_here(executor, jobs, count, sequence, request);
    slw_cuda_leave(executor->device, previous);
    return status;
}

static slw_status poll_ticket(void *context, uint64_t ticket, bool waits, bool *done)
{
    slw_executor *executor = context;
    SLW_RETURN_ON_DEVICE(executor->device, slw_tracker_poll(&executor->tracker, ticket, waits, done));
}

static slw_status probe(void *context, double seconds, slw_profile *profile)
{
    slw_executor *executor = context;
    SLW_RETURN_ON_DEVICE(executor->device, slw_executor_probe(executor, seconds, profile));
}

static slw_status time_calls(void *context, double seconds, slw_profile *profile)
{
    slw_executor *executor = context;
    SLW_RETURN_ON_DEVICE(executor->device, slw_executor_time_calls(executor, seconds, profile));
}

static void destroy(void *context, bool failed)
{
    slw_executor *executor = context;
    int previous = executor->device;
    slw_cuda_enter(executor->device, &previous);
    slw_watchdog_close(&executor->watchdog, failed);
    bool is_idle = slw_tracker_close(&executor->tracker);
    unsigned abandoned = slw_stagings_free(executor->stagings) ? SLW_PINNED : 0;
    slw_pool_free(&executor->pool, is_idle ? abandoned : SLW_PINNED | SLW_ON_DEVICE);

    cudaStream_t streams[] = {executor->own_stream, executor->side_stream, executor->captured_side_stream};
    for (size_t i = 0; i < SLW_COUNT_OF(streams); i++)
        if (streams[i])
            cudaStreamDestroy(streams[i]);
    slw_cuda_destroy_event(executor->handover);
    for (size_t i = 0; i < executor->arrivals.count; i++)
        slw_cuda_destroy_event(SLW_ITEMS(executor->arrivals, cudaEvent_t)[i]);
    slw_buffer_free(&executor->arrivals.buffer);
    slw_scripts_free(&executor->scripts);
    slw_window_free(&executor->window);
    slw_window_free(&executor->pairs);
    slw_workspace_free(&executor->work);
    slw_buffer_free(&executor->jobs);
    slw_buffer_free(&executor->header_moves);
    slw_buffer_free(&executor->copied_jobs);
    slw_buffer_free(&executor->calls.buffer);
    slw_cuda_leave(executor->device, previous);
    free(executor);
}

static slw_status open_executor(slw_executor *executor)
{
    slw_tracker_init(&executor->tracker, executor->host, &executor->nccl);
    SLW_TRY_CUDA(cudaGetDevice(&executor->device), "tell the current device");
    executor->work = (slw_workspace){.pool = &executor->pool, .device = executor->device};
    SLW_TRY(slw_cuda_combine_load());
    SLW_TRY(slw_cuda_move_load());
    SLW_TRY(slw_cuda_copy_rows_load());
    SLW_TRY(slw_cuda_make_stream(&executor->own_stream));
    SLW_TRY(slw_cuda_make_stream(&executor->side_stream));
    SLW_TRY(slw_cuda_make_stream(&executor->captured_side_stream));
    SLW_TRY(slw_cuda_make_event(&executor->handover));
    SLW_TRY(slw_tracker_open(&executor->tracker, &executor->pool));
    /* Reserving even 0 bytes allocates an area's first block, which a captured call could not do. */
    slw_area *areas[] = {&executor->work.arenas, &executor->work.scratch, &executor->work.undo,
                         &executor->realigned};
    for (size_t i = 0; i < SLW_COUNT_OF(areas); i++)
        SLW_TRY(slw_pool_reserve(&executor->pool, areas[i], 0, SLW_ON_DEVICE));
    return SLW_OK;
}

slw_status slw_executor_create(const slw_host *host, slw_memory memory, slw_device *device)
{
    slw_executor *executor = malloc(sizeof *executor);
    if (!executor)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a communicator");
    *executor = (slw_executor){.host = host, .memory = memory};
    slw_status status = open_executor(executor);
    if (status != SLW_OK)
        destroy(executor, false);
    else
        *device = (slw_device){executor,    memory, &slw_cuda_stager, locate,  submit,
                               poll_ticket, probe,  time_calls,       destroy, &slw_cuda_worker_ops};
    return status;
}
