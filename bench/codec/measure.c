#include "bench/codec/measure.h"

#include <math.h>
#include <string.h>

#include <slimwire/codec.h>

#include "core/buffer.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"

typedef struct workspace {
    const void *input;
    size_t count;
    slw_dtype dtype;
    slw_buffer frame, output;
    slw_feedback *feedback; /* NULL for integers. */
} workspace;

typedef struct timed_task {
    const workspace *space;
    const codec_row *row;
    codec_task task;
} timed_task;

static slw_status copy(void *context, long calls)
{
    /* Through a pointer, or the compiler would keep only the last call. */
    static void *(*volatile library_copy)(void *, const void *, size_t) = memcpy;
    const workspace *space = context;
    for (long call = 0; call < calls; call++)
        library_copy(space->output.data, space->input, space->count * slw_dtype_size(space->dtype));
    return SLW_OK;
}

static slw_status perform(const workspace *space, const codec_row *row, codec_task task)
{
    if (task == CODEC_DECODE)
        return slw_decode(space->frame.data, row->frame_size, space->output.data, space->count, space->dtype);
    if (task == CODEC_ADD)
        return slw_decode_add(space->frame.data, row->frame_size, 0.5f, space->output.data, space->count);
    return slw_encode(
        space->input, space->count, space->dtype, space->frame.data, row->frame_size, NULL,
        SLW_CALL(.codec = row->codec, .feedback = task == CODEC_FEEDBACK ? space->feedback : NULL));
}

static slw_status repeat(void *context, long calls)
{
    const timed_task *timed = context;
    for (long call = 0; call < calls; call++)
        SLW_TRY(perform(timed->space, timed->row, timed->task));
    return SLW_OK;
}

static double relative_error(const workspace *space)
{
    double error = 0, norm = 0;
    for (size_t i = 0; i < space->count; i++) {
        double want = tensor_load(space->input, i, space->dtype);
        double difference = tensor_load(space->output.data, i, space->dtype) - want;
        error += difference * difference;
        norm += want * want;
    }
    return error == 0 ? 0 : sqrt(error / norm);
}

static slw_status measure_row(const bench_options *options, workspace *space, codec_row *row)
{
    SLW_TRY(slw_frame_size(row->codec, space->count, space->dtype, &row->frame_size));
    SLW_TRY(slw_buffer_reserve(&space->frame, row->frame_size, 0));
    SLW_TRY(perform(space, row, CODEC_ENCODE));
    SLW_TRY(perform(space, row, CODEC_DECODE));
    row->error = options->check ? relative_error(space) : NAN;
    if (space->feedback)
        SLW_TRY(slw_feedback_reset(space->feedback));

    /* In this order, the decoders read a frame that was made without feedback. */
    static const codec_task order[] = {CODEC_ENCODE, CODEC_DECODE, CODEC_ADD, CODEC_FEEDBACK};
    int count = space->feedback ? CODEC_TASK_COUNT : 2;
    timed_task tasks[CODEC_TASK_COUNT];
    bench_candidate candidates[1 + CODEC_TASK_COUNT] = {{.run = copy, .context = space}};
    for (int i = 0; i < count; i++) {
        tasks[i] = (timed_task){space, row, order[i]};
        candidates[1 + i] = (bench_candidate){.run = repeat, .context = &tasks[i]};
    }
    SLW_TRY(bench_time(&options->timer, candidates, 1 + count));
    row->copy_seconds = candidates[0].seconds;
    for (int i = 0; i < CODEC_TASK_COUNT; i++)
        row->seconds[order[i]] = i < count ? candidates[1 + i].seconds : NAN;
    return SLW_OK;
}

slw_status codec_measure(const bench_options *options, const void *input, size_t count, codec_row *row)
{
    workspace space = {.input = input, .count = count, .dtype = options->dtype};
    slw_status status =
        slw_buffer_reserve(&space.output, count * slw_max(slw_dtype_size(space.dtype), sizeof(float)), 0);
    if (status == SLW_OK && slw_dtype_is_float(space.dtype))
        status = slw_feedback_create(count, NULL, &space.feedback);
    if (status == SLW_OK)
        status = measure_row(options, &space, row);
    slw_feedback_destroy(space.feedback);
    slw_buffer_free(&space.frame);
    slw_buffer_free(&space.output);
    return status;
}
