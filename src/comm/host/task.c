#include "comm/host/task.h"

#include "codec/feedback.h"
#include "core/util.h"

static size_t undo_size(const slw_job *job)
{
    return job->feedback && !slw_choice_is_exact(&job->choice)
               ? slw_round_up(slw_feedback_undo_size(job->feedback), 64)
               : 0;
}

static slw_status begin_residuals(slw_job *jobs, size_t count, slw_buffer *undo)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += undo_size(&jobs[i]);
    SLW_TRY(slw_buffer_reserve(undo, size, 0));
    char *next = undo->data;
    for (slw_job *job = jobs; job < jobs + count; next += undo_size(job++))
        if (job->feedback && !slw_choice_is_exact(&job->choice))
            job->residual = slw_feedback_begin(job->feedback, next);
    return SLW_OK;
}

static bool is_staged(const slw_task *task)
{
    return slw_jobs_leader(SLW_ITEMS(task->jobs, slw_job), task->jobs.count)->shape.memory ==
           SLW_MEMORY_STAGED;
}

slw_status slw_task_start(slw_task *task, slw_runner *runner)
{
    slw_job *jobs = SLW_ITEMS(task->jobs, slw_job);
    const slw_layout *layout = runner->run.cluster->layout;
    slw_greeting_make(&runner->greeting, jobs, task->jobs.count, task->sequence);
    slw_pipeline_init(&runner->pipeline, jobs, task->jobs.count, layout);
    slw_pipeline first = runner->pipeline;
    runner->is_agreeing = first.agreement == SLW_AGREE_BEFORE;
    if (runner->is_agreeing) {
        runner->agreement = slw_pipeline_agreement_job();
        slw_pipeline_init(&first, &runner->agreement, 1, layout);
    }
    SLW_TRY(slw_run_start(&runner->run, &first, &runner->greeting));
    const slw_device *device = runner->run.device;
    SLW_TRY(is_staged(task)
                ? device->stager->begin(device->context, &runner->run.staging, jobs, task->jobs.count)
                : begin_residuals(jobs, task->jobs.count, &runner->undo));
    task->runner = runner;
    runner->is_busy = true;
    return SLW_OK;
}

slw_status slw_task_advance(slw_task *task)
{
    slw_runner *runner = task->runner;
    SLW_TRY(slw_run_advance(&runner->run, &task->needed));
    if (task->needed || !runner->is_agreeing)
        return SLW_OK;
    runner->is_agreeing = false;
    SLW_TRY(slw_run_start(&runner->run, &runner->pipeline, NULL));
    return slw_run_advance(&runner->run, &task->needed);
}

void slw_task_end(slw_task *task, bool succeeded)
{
    bool was_staged = task->runner && is_staged(task);
    if (was_staged)
        task->runner->run.device->stager->end(task->runner->run.staging, succeeded);
    size_t undo = 0;
    for (size_t i = 0; i < task->jobs.count; i++) {
        const slw_job *job = SLW_ITEMS(task->jobs, slw_job) + i;
        if (succeeded)
            slw_choice_report(&job->choice, job->wire_bytes, job->report);
        if (!job->feedback)
            continue;
        bool has_begun = task->runner && !was_staged && !slw_choice_is_exact(&job->choice);
        if (has_begun && succeeded)
            slw_feedback_commit(job->feedback);
        else if (has_begun)
            slw_feedback_abort(job->feedback, (char *)task->runner->undo.data + undo);
        undo += undo_size(job);
        slw_feedback_release(job->feedback);
    }
    if (task->runner && succeeded)
        task->runner->is_busy = false;
}
