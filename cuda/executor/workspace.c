#include "cuda/executor/workspace.h"

#include "core/error.h"
#include "cuda/executor/mirror.h"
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
            SLW_TRY(
                add_move(&work->copies, (slw_move){arena + copy->to, arena + copy->from, copy->size, NULL}));
    }
    return SLW_OK;
}

/* Empties the lists, whose items stay valid, and gives the number of combinations. */
static size_t take(slw_workspace *work)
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
    size_t count = take(work);
    return slw_cuda_combine_scratch_size(SLW_ITEMS(work->combinations, slw_combination), count);
}

slw_status slw_workspace_launch(slw_workspace *work, cudaStream_t stream)
{
    size_t copies = work->copies.count, count = take(work);
    const slw_combination *batch = SLW_ITEMS(work->combinations, slw_combination);
    SLW_TRY(slw_pool_reserve(work->pool, &work->scratch, slw_cuda_combine_scratch_size(batch, count),
                             SLW_ON_DEVICE));
    SLW_TRY(slw_cuda_combine(batch, count, work->scratch.data, work->scratch.capacity, stream));
    return slw_cuda_move(SLW_ITEMS(work->copies, slw_move), copies, NULL, stream);
}

static size_t undo_size(const slw_job *job)
{
    const slw_mirror *mirror = slw_mirror_of(job->feedback);
    return mirror && !mirror->previous && !slw_choice_is_exact(&job->choice) ? mirror->size : 0;
}

slw_status slw_workspace_adopt_residuals(slw_workspace *work, slw_job *jobs, size_t job_count)
{
    size_t size = 0;
    work->saves.count = 0;
    for (slw_job *job = jobs; job < jobs + job_count; job++) {
        if (!job->feedback || job->shape.count == 0)
            continue;
        if (!slw_mirror_of(job->feedback))
            SLW_TRY(slw_pool_check(work->pool));
        SLW_TRY(slw_mirror_attach(job->feedback, work->device));
        size += undo_size(job);
    }
    SLW_TRY(slw_pool_reserve(work->pool, &work->undo, size, SLW_ON_DEVICE));

    char *undo = work->undo.data;
    for (slw_job *job = jobs; job < jobs + job_count; undo += undo_size(job++)) {
        slw_mirror *mirror = slw_mirror_of(job->feedback);
        if (mirror) {
            mirror->is_captured |= work->pool->is_frozen;
            slw_mirror_note_call(job->feedback);
        }
        if (mirror && !slw_choice_is_exact(&job->choice)) {
            job->residual = mirror->values;
            SLW_TRY(add_move(&work->saves, slw_mirror_begin(mirror, undo)));
        } else if (mirror && mirror->previous) {
            /* Rolling back an exact call must change nothing. */
            SLW_TRY(add_move(&work->saves, (slw_move){mirror->previous, mirror->values, mirror->size, NULL}));
        }
    }
    return SLW_OK;
}

slw_status slw_workspace_save_residuals(const slw_workspace *work, cudaStream_t stream)
{
    return slw_cuda_move(SLW_ITEMS(work->saves, slw_move), work->saves.count, NULL, stream);
}

slw_status slw_workspace_restore_residuals(slw_workspace *work, const int *condition, cudaStream_t stream)
{
    slw_move *moves = SLW_ITEMS(work->saves, slw_move);
    size_t count = work->saves.count;
    for (size_t i = 0; i < count; i++)
        moves[i] = (slw_move){.to = moves[i].from, .from = moves[i].to, .size = moves[i].size};
    work->saves.count = 0;
    return slw_cuda_move(moves, count, condition, stream);
}

void slw_workspace_free(slw_workspace *work)
{
    slw_buffer_free(&work->combinations.buffer);
    slw_buffer_free(&work->terms.buffer);
    slw_buffer_free(&work->copies.buffer);
    slw_buffer_free(&work->saves.buffer);
}
