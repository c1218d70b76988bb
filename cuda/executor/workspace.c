#include "cuda/executor/workspace.h"

#include "core/error.h"
#include "core/util.h"
#include "cuda/executor/device_residual.h"
#include "cuda/executor/machine.h"
#include "cuda/kernels/combine.h"

static slw_status add_move(slw_array *moves, slw_move move)
{
    slw_move *item = slw_array_push(moves, sizeof *item);
    if (!item)
        return SLW_ERR_MEMORY;
    *item = move;
    return SLW_OK;
}

static slw_status add_step(slw_workspace *work, const slw_plan *plan, const slw_step *step, char *arena)
{
    size_t used = work->terms.count * sizeof(slw_term);
    SLW_TRY(slw_buffer_reserve(&work->terms.buffer, used + step->operand_count * sizeof(slw_term), used));
    slw_combination *item = slw_array_push(&work->combinations, sizeof *item);
    if (!item)
        return SLW_ERR_MEMORY;
    *item = slw_plan_bind(plan, step, arena, SLW_ITEMS(work->terms, slw_term) + work->terms.count);
    work->terms.count += step->operand_count;
    return SLW_OK;
}

slw_status slw_workspace_add(slw_workspace *work, const slw_plan *plan, int stage, char *arena)
{
    for (size_t i = 0; i < plan->steps.count; i++) {
        const slw_step *step = SLW_ITEMS(plan->steps, slw_step) + i;
        if (step->stage == stage)
            SLW_TRY(add_step(work, plan, step, arena));
    }
    for (size_t i = 0; i < plan->copies.count; i++) {
        const slw_copy *copy = SLW_ITEMS(plan->copies, slw_copy) + i;
        if (copy->stage == stage)
            SLW_TRY(add_move(&work->copies, (slw_move){arena + copy->to, arena + copy->from, copy->size}));
    }
    return SLW_OK;
}

size_t slw_workspace_take(slw_workspace *work)
{
    size_t count = work->combinations.count;
    slw_combination *batch = SLW_ITEMS(work->combinations, slw_combination);
    /* The terms may have moved as their list grew. */
    for (size_t i = 0, first = 0; i < count; first += batch[i++].term_count)
        batch[i].terms = SLW_ITEMS(work->terms, slw_term) + first;
    work->combinations.count = work->terms.count = work->copies.count = 0;
    return count;
}

size_t slw_workspace_rehearse(slw_workspace *work)
{
    size_t count = slw_workspace_take(work);
    return slw_cuda_combine_scratch_size(SLW_ITEMS(work->combinations, slw_combination), count);
}

slw_status slw_workspace_launch(slw_workspace *work, cudaStream_t stream)
{
    size_t copies = work->copies.count, count = slw_workspace_take(work);
    const slw_combination *batch = SLW_ITEMS(work->combinations, slw_combination);
    SLW_TRY(slw_pool_reserve(work->pool, &work->scratch, slw_cuda_combine_scratch_size(batch, count),
                             SLW_ON_DEVICE));
    /* Reserve first: once the kernel has changed a residual, recording that for undo must not fail. */
    size_t noted = work->changes.count * sizeof(slw_change);
    SLW_TRY(slw_buffer_reserve(&work->changes.buffer, noted + count * sizeof(slw_change), noted));
    SLW_TRY(slw_cuda_combine(batch, count, work->scratch.data, work->scratch.capacity, stream));
    for (size_t i = 0; i < count; i++)
        if (batch[i].residual)
            SLW_TRY(slw_change_note(&work->changes, &batch[i]));
    return slw_cuda_move(SLW_ITEMS(work->copies, slw_move), copies, NULL, stream);
}

static size_t undo_size(const slw_job *job)
{
    const slw_device_residual *residual = slw_device_residual_of(job->feedback);
    return residual && !residual->previous && !slw_choice_is_exact(&job->choice) ? residual->size : 0;
}

slw_status slw_workspace_adopt_residuals(slw_workspace *work, slw_job *jobs, size_t job_count)
{
    size_t size = 0;
    /* A call that failed during planning may have left items in these lists. */
    work->combinations.count = work->terms.count = work->copies.count = 0;
    work->changes.count = work->restores.count = work->resets.count = work->skips.count = 0;
    for (slw_job *job = jobs; job < jobs + job_count; job++) {
        if (!job->feedback || job->shape.count == 0)
            continue;
        if (!slw_device_residual_of(job->feedback))
            SLW_TRY(slw_pool_check(work->pool));
        SLW_TRY(slw_device_residual_attach(job->feedback, work->device));
        size += undo_size(job);
    }
    SLW_TRY(slw_pool_reserve(work->pool, &work->undo, size, SLW_ON_DEVICE));

    char *undo = work->undo.data;
    for (slw_job *job = jobs; job < jobs + job_count; undo += undo_size(job++)) {
        slw_device_residual *residual = slw_device_residual_of(job->feedback);
        if (!residual)
            continue;
        residual->is_captured |= work->pool->is_frozen;
        slw_feedback_commit(job->feedback);
        if (residual->previous)
            SLW_TRY(add_move(slw_job_has_residual(job) ? &work->resets : &work->skips,
                             (slw_move){residual->previous, residual->values, residual->size}));
        if (slw_job_has_residual(job)) {
            job->residual = residual->values;
            job->saved = residual->previous ? residual->previous : (float *)undo;
            job->keep = residual->keep;
            SLW_TRY(add_move(&work->restores, (slw_move){job->residual, job->saved, residual->size}));
        }
    }
    return SLW_OK;
}

slw_status slw_workspace_begin(const slw_workspace *work, cudaStream_t stream)
{
    return slw_cuda_move(SLW_ITEMS(work->skips, slw_move), work->skips.count, NULL, stream);
}

slw_status slw_workspace_undo(const slw_workspace *work, cudaStream_t stream)
{
    for (size_t i = 0; i < work->changes.count; i++) {
        const slw_change *change = SLW_ITEMS(work->changes, slw_change) + i;
        SLW_TRY(slw_cuda_copy(change->residual, change->saved, change->size, stream));
    }
    return slw_cuda_move(SLW_ITEMS(work->resets, slw_move), work->resets.count, NULL, stream);
}

void slw_workspace_free(slw_workspace *work)
{
    slw_array *lists[] = {&work->combinations, &work->terms,  &work->copies, &work->changes,
                          &work->restores,     &work->resets, &work->skips};
    for (size_t i = 0; i < SLW_COUNT_OF(lists); i++)
        slw_buffer_free(&lists[i]->buffer);
}
