#include "codec/feedback.h"

#include <stdlib.h>

#include <slimwire/codec.h>

#include "codec/envelope.h"
#include "codec/kernels/kernels.h"
#include "core/copy.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/options.h"
#include "core/util.h"

typedef struct checkpoint_header {
    char magic[4];
    uint8_t version, zero[3];
    uint64_t count;
} checkpoint_header;

static const slw_envelope envelope = {"residual checkpoint", "SLWR", sizeof(checkpoint_header)};

static size_t value_bytes(const slw_feedback *feedback)
{
    return feedback->count * sizeof(float);
}

static float *allocate_zeros(size_t count)
{
    size_t size = slw_round_up(slw_max(count, 1) * sizeof(float), 64);
    float *values = aligned_alloc(64, size);
    return values ? memset(values, 0, size) : NULL;
}

static void multiply(const slw_f32 *values, size_t count, float factor, slw_f32 *out)
{
    slw_kernels_get()->decode[SLW_CODEC_FLOAT32]((const uint8_t *)values, count, factor, NULL, out);
}

static float largest(const slw_f32 *values, size_t count)
{
    return slw_bits_float(slw_kernels_get()->largest(values, count));
}

static slw_status check_idle(const slw_feedback *feedback)
{
    if (!feedback)
        return slw_fail(SLW_ERR_ARG, "the feedback is NULL");
    if (feedback->in_use)
        return slw_fail(SLW_ERR_ARG, "the feedback is in use by a call that has not finished");
    return SLW_OK;
}

static slw_status check_count(const slw_feedback *feedback, size_t count, const char *other)
{
    if (count != feedback->count)
        return slw_fail(SLW_ERR_ARG, "the feedback holds %zu values, but %s has %zu", feedback->count, other,
                        count);
    return SLW_OK;
}

static slw_status download(slw_feedback *feedback)
{
    SLW_TRY(check_idle(feedback));
    return feedback->keeper.context ? feedback->keeper.download(feedback) : SLW_OK;
}

static slw_status upload(slw_feedback *feedback)
{
    return feedback->keeper.context ? feedback->keeper.upload(feedback) : SLW_OK;
}

/* Makes a rollback do nothing, and uploads the residual. A keeper may not track `can_roll_back`, so
 * `previous` is also set to the current values. */
static slw_status forget_last_call(slw_feedback *feedback)
{
    feedback->can_roll_back = false;
    if (feedback->previous && feedback->keeper.context)
        memcpy(feedback->previous, feedback->values, value_bytes(feedback));
    return upload(feedback);
}

slw_status slw_feedback_create(size_t count, const slw_feedback_options *options, slw_feedback **feedback)
{
    SLW_REQUIRE(feedback);
    *feedback = NULL;
    slw_feedback_options settings = {0};
    slw_feedback made = {.count = count};
    SLW_TRY(slw_options_read(options, &settings, sizeof settings, "slw_feedback_options"));
    SLW_TRY(slw_check_shape(count, SLW_FLOAT32));
    SLW_TRY(slw_feedback_set_decay(&made, settings.decay));

    made.values = allocate_zeros(count);
    made.previous = settings.rollback ? allocate_zeros(count) : NULL;
    *feedback = made.values && (made.previous || !settings.rollback) ? malloc(sizeof made) : NULL;
    if (!*feedback) {
        free(made.values);
        free(made.previous);
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a residual of %zu values", count);
    }
    **feedback = made;
    return SLW_OK;
}

void slw_feedback_destroy(slw_feedback *feedback)
{
    if (!feedback)
        return;
    if (feedback->keeper.context)
        feedback->keeper.destroy(feedback->keeper.context);
    free(feedback->values);
    free(feedback->previous);
    free(feedback);
}

size_t slw_feedback_count(const slw_feedback *feedback)
{
    return feedback ? feedback->count : 0;
}

slw_status slw_feedback_set_decay(slw_feedback *feedback, double decay)
{
    SLW_DEFAULT_FLOAT_MODE();
    SLW_TRY(check_idle(feedback));
    if (!(decay >= 0 && decay <= 1))
        return slw_fail(SLW_ERR_ARG, "the feedback's decay is %g, but must be in [0, 1]", decay);
    feedback->keep = (float)(1 - decay);
    return feedback->keeper.context ? feedback->keeper.upload_keep(feedback) : SLW_OK;
}

slw_status slw_feedback_read(slw_feedback *feedback, float *values, size_t count)
{
    SLW_TRY(download(feedback));
    SLW_TRY(check_count(feedback, count, "the buffer"));
    if (count == 0)
        return SLW_OK;
    SLW_REQUIRE(values);
    slw_copy_bytes(values, feedback->values, value_bytes(feedback));
    return SLW_OK;
}

slw_status slw_feedback_write(slw_feedback *feedback, const float *values, size_t count)
{
    SLW_TRY(check_idle(feedback));
    SLW_TRY(check_count(feedback, count, "the buffer"));
    if (count == 0)
        return SLW_OK;
    SLW_REQUIRE(values);
    if (!slw_is_finite(largest(values, count)))
        return slw_fail(SLW_ERR_ARG, "the buffer holds a value that is not finite, which a residual cannot");
    slw_copy_bytes(feedback->values, values, value_bytes(feedback));
    return forget_last_call(feedback);
}

slw_status slw_feedback_rollback(slw_feedback *feedback)
{
    SLW_TRY(download(feedback));
    if (!feedback->previous)
        return slw_fail(SLW_ERR_ARG, "the feedback cannot roll back: create it with the option rollback");
    if (feedback->can_roll_back)
        memcpy(feedback->values, feedback->previous, value_bytes(feedback));
    return forget_last_call(feedback);
}

slw_status slw_feedback_scale(slw_feedback *feedback, float factor)
{
    SLW_DEFAULT_FLOAT_MODE();
    SLW_TRY(download(feedback));
    float *arrays[] = {feedback->values, feedback->previous};
    size_t array_count = feedback->previous && feedback->can_roll_back ? 2 : 1;
    for (size_t i = 0; i < array_count; i++) {
        float most = largest(arrays[i], feedback->count);
        if (!slw_is_finite(most * factor))
            return slw_fail(SLW_ERR_ARG, "a residual of magnitude %g times the factor %g would not be finite",
                            (double)most, (double)factor);
    }
    for (size_t i = 0; i < array_count; i++)
        multiply(arrays[i], feedback->count, factor, arrays[i]);
    return array_count == 2 ? upload(feedback) : forget_last_call(feedback);
}

slw_status slw_feedback_reset(slw_feedback *feedback)
{
    SLW_TRY(check_idle(feedback));
    memset(feedback->values, 0, value_bytes(feedback));
    return forget_last_call(feedback);
}

size_t slw_feedback_checkpoint_size(const slw_feedback *feedback)
{
    return feedback ? slw_envelope_size(&envelope, value_bytes(feedback)) : 0;
}

slw_status slw_feedback_save(slw_feedback *feedback, void *checkpoint, size_t capacity, size_t *size)
{
    SLW_TRY(download(feedback));
    size_t needed = slw_feedback_checkpoint_size(feedback);
    SLW_TRY(slw_check_room(envelope.name, checkpoint, capacity, needed));
    checkpoint_header header = {.version = SLW_ENVELOPE_VERSION, .count = feedback->count};
    memcpy(header.magic, envelope.magic, sizeof header.magic);
    memcpy(checkpoint, &header, sizeof header);
    memcpy((uint8_t *)checkpoint + sizeof header, feedback->values, value_bytes(feedback));
    slw_envelope_seal(checkpoint, needed, slw_kernels_get()->crc32c(0, checkpoint, needed - SLW_CRC_SIZE));
    if (size)
        *size = needed;
    return SLW_OK;
}

slw_status slw_feedback_restore(slw_feedback *feedback, const void *checkpoint, size_t size)
{
    checkpoint_header header;
    SLW_TRY(check_idle(feedback));
    SLW_TRY(slw_envelope_read_header(&envelope, checkpoint, size, &header));
    if (header.zero[0] || header.zero[1] || header.zero[2] || header.count > SLW_MAX_COUNT)
        return slw_fail(
            SLW_ERR_FORMAT,
            "the residual checkpoint is damaged: its header has a reserved byte set, or a count above 2^48");
    SLW_TRY(slw_envelope_check(&envelope, checkpoint, size, header.count * sizeof(float)));
    SLW_TRY(check_count(feedback, header.count, "the checkpoint"));
    const slw_f32 *values = (const slw_f32 *)((const uint8_t *)checkpoint + sizeof header);
    if (!slw_is_finite(largest(values, header.count)))
        return slw_fail(SLW_ERR_FORMAT, "the residual checkpoint holds a value that is not finite");
    slw_copy_bytes(feedback->values, values, value_bytes(feedback));
    return forget_last_call(feedback);
}

slw_status slw_feedback_acquire(slw_feedback *feedback, size_t count, bool on_host)
{
    if (on_host && feedback->keeper.context)
        return slw_fail(SLW_ERR_ARG,
                        "the feedback's residual is on a GPU; to use it on the host, save it and "
                        "restore it into a new feedback");
    SLW_TRY(check_idle(feedback));
    SLW_TRY(check_count(feedback, count, "the call's input"));
    feedback->in_use = true;
    return SLW_OK;
}
