/* The GPU's part of a staged call, whose messages cross the host's transport. Each arena in pinned memory has
 * a *twin* of the same layout on the device, and only the messages are copied between the two. */
#include <stdlib.h>

#include "core/util.h"
#include "cuda/executor/device_residual.h"
#include "cuda/executor/executor.h"

struct slw_staging {
    slw_staging *next;
    slw_workspace work;
    slw_area pinned;
    cudaStream_t stream;
    bool is_unfinished;
};

static slw_status find(slw_executor *executor, slw_staging **staging)
{
    if (*staging)
        return SLW_OK;
    *staging = calloc(1, sizeof **staging);
    if (!*staging)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the state of a call");
    (*staging)->next = executor->stagings;
    (*staging)->work = (slw_workspace){.pool = &executor->pool, .device = executor->device};
    executor->stagings = *staging;
    return SLW_OK;
}

static slw_status reserve_twins(slw_staging *staging, size_t size, char **arenas)
{
    SLW_TRY(slw_pool_reserve(staging->work.pool, &staging->work.arenas, size, SLW_ON_DEVICE));
    SLW_TRY(slw_pool_reserve(staging->work.pool, &staging->pinned, size, SLW_PINNED));
    *arenas = staging->pinned.data;
    return SLW_OK;
}

static slw_status reserve(void *context, slw_staging **staging, size_t size, char **arenas)
{
    SLW_TRY(find(context, staging));
    SLW_RETURN_ON_DEVICE((*staging)->work.device, reserve_twins(*staging, size, arenas));
}

/* The workspace's next run, which may belong to the same request, overwrites its undo area. So a job that may
 * be undone later than that saves its residual in a buffer of its own. */
static slw_status save_apart(slw_job *job)
{
    slw_device_residual *residual = slw_device_residual_of(job->feedback);
    if (!job->may_be_undone || !residual || !job->residual || residual->previous)
        return SLW_OK;
    if (!residual->spare)
        SLW_TRY(slw_cuda_allocate(residual->size, (void **)&residual->spare));
    job->saved = residual->spare;
    return SLW_OK;
}

static slw_status begin_residuals(slw_staging *staging, slw_job *jobs, size_t job_count)
{
    staging->stream = slw_jobs_leader(jobs, job_count)->stream;
    SLW_TRY(slw_workspace_adopt_residuals(&staging->work, jobs, job_count));
    for (size_t i = 0; i < job_count; i++)
        SLW_TRY(save_apart(&jobs[i]));
    staging->is_unfinished = true;
    return slw_workspace_begin(&staging->work, staging->stream);
}

static slw_status begin(void *context, slw_staging **staging, slw_job *jobs, size_t job_count)
{
    SLW_TRY(find(context, staging));
    SLW_RETURN_ON_DEVICE((*staging)->work.device, begin_residuals(*staging, jobs, job_count));
}

static void end(slw_staging *staging, bool succeeded)
{
    int previous;
    staging->is_unfinished = !succeeded;
    if (succeeded || slw_cuda_enter(staging->work.device, &previous) != SLW_OK)
        return;
    slw_workspace_undo(&staging->work, staging->stream);
    slw_cuda_leave(staging->work.device, previous);
}

/* Uses the executor's stream: the job has finished, so the caller may have destroyed the job's. */
static void undo(void *context, const slw_job *job)
{
    const slw_executor *executor = context;
    int previous;
    if (!slw_device_residual_of(job->feedback) || slw_cuda_enter(executor->device, &previous) != SLW_OK)
        return;
    slw_cuda_copy(job->residual, job->saved, job->feedback->count * sizeof(float), executor->own_stream);
    cudaStreamSynchronize(executor->own_stream);
    slw_cuda_leave(executor->device, previous);
}

/* Adjacent messages are merged into one copy, and a message that goes to several peers is copied once. */
static slw_status copy_messages(const slw_plan *plan, int stage, bool is_send, char *to, const char *from,
                                cudaStream_t stream)
{
    size_t start = 0, end = 0;
    for (size_t i = 0; i < plan->messages.count; i++) {
        const slw_message *message = SLW_ITEMS(plan->messages, slw_message) + i;
        if (message->stage != stage || message->is_send != is_send)
            continue;
        if (message->offset < start || message->offset > end) {
            SLW_TRY(slw_cuda_copy(to + start, from + start, end - start, stream));
            start = end = message->offset;
        }
        end = slw_max(end, message->offset + message->size);
    }
    return slw_cuda_copy(to + start, from + start, end - start, stream);
}

static slw_status run_stage(slw_staging *staging, const slw_plan *plan, int stage, char *arena)
{
    char *twin = staging->work.arenas.data + (arena - staging->pinned.data);
    SLW_TRY(copy_messages(plan, stage - 1, false, twin, arena, staging->stream));
    SLW_TRY(slw_workspace_add(&staging->work, plan, stage, twin));
    SLW_TRY(slw_workspace_launch(&staging->work, staging->stream));
    SLW_TRY(copy_messages(plan, stage, true, arena, twin, staging->stream));
    return slw_cuda_status(cudaStreamSynchronize(staging->stream), "finish a stage of a call");
}

static slw_status compute(slw_staging *staging, const slw_plan *plan, int stage, char *arena)
{
    SLW_RETURN_ON_DEVICE(staging->work.device, run_stage(staging, plan, stage, arena));
}

const slw_stager slw_cuda_stager = {reserve, begin, end, compute, undo};

bool slw_stagings_free(slw_staging *stagings)
{
    bool is_unfinished = false;
    for (slw_staging *staging = stagings, *next; staging; staging = next) {
        next = staging->next;
        is_unfinished |= staging->is_unfinished;
        slw_workspace_free(&staging->work);
        free(staging);
    }
    return is_unfinished;
}
