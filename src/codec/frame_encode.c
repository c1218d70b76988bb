#include <string.h>

#include "codec/envelope.h"
#include "codec/feedback.h"
#include "codec/frame.h"
#include "codec/frame_format.h"
#include "codec/kernels/kernels.h"
#include "codec/scratch.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/options.h"

static slw_status describe(const char *codec, size_t count, slw_dtype dtype, slw_frame_contents *held)
{
    *held = (slw_frame_contents){.codec = slw_codec_none(), .count = count, .dtype = dtype};
    SLW_TRY(slw_check_shape(count, dtype));
    if (codec)
        SLW_TRY(slw_codec_parse(codec, strlen(codec), &held->codec));
    if (!slw_dtype_is_float(dtype) && !slw_codec_is_none(&held->codec))
        return slw_fail(SLW_ERR_ARG, "%s values are always exact, so their codec must be none, not %s",
                        slw_dtype_name(dtype), slw_codec_name(&held->codec));
    return SLW_OK;
}

slw_status slw_frame_size(const char *codec, size_t count, slw_dtype dtype, size_t *size)
{
    slw_frame_contents held;
    SLW_REQUIRE(size);
    SLW_TRY(describe(codec, count, dtype, &held));
    *size = slw_frame_size_of(&held);
    return SLW_OK;
}

static slw_status write_frame(slw_payload_writer *writer, const slw_frame_contents *held, const void *src,
                              const slw_call *call, uint8_t *frame, size_t size)
{
    uint8_t header[SLW_FRAME_HEADER_SIZE];
    slw_frame_write_header(held, header);
    uint32_t crc = slw_kernels_get()->crc32c(0, header, sizeof header);
    slw_codec none = slw_codec_none();
    slw_combination job = {
        .count = held->count,
        .dtype = held->dtype,
        .divisor = 1,
        .terms = &(slw_term){.codec = &none, .data = src, .weight = 1, .is_input = true},
        .term_count = 1,
        .codec = &held->codec,
        .output = frame + sizeof header,
        .crc = &crc,
    };
    if (writer) {
        SLW_TRY(writer(job, slw_frame_payload_size(held), call));
        memcpy(frame, header, sizeof header);
        slw_envelope_seal(frame, size,
                          slw_kernels_get()->crc32c(crc, job.output, slw_frame_payload_size(held)));
        return SLW_OK;
    }
    slw_buffer *scratch;
    SLW_TRY(slw_thread_scratch(&scratch));
    SLW_TRY(slw_combine_reserve(&job, scratch));

    slw_feedback *feedback = call->feedback;
    if (feedback) {
        job.residual = feedback->values;
        job.saved = feedback->previous;
        job.keep = &feedback->keep;
    }
    memcpy(frame, header, sizeof header);
    slw_status status = slw_combine(&job, scratch);
    slw_envelope_seal(frame, size, crc);
    if (feedback)
        slw_feedback_commit(feedback);
    return status;
}

static slw_status encode(slw_payload_writer *writer, const void *src, size_t count, slw_dtype dtype,
                         void *frame, size_t capacity, size_t *size, const slw_call *call)
{
    slw_frame_contents held;
    SLW_TRY(slw_options_check(call->report, "slw_report"));
    SLW_TRY(describe(call->codec, count, dtype, &held));
    if (call->feedback && !slw_dtype_is_float(dtype))
        return slw_fail(SLW_ERR_ARG, "%s values are always exact, so they take no feedback",
                        slw_dtype_name(dtype));
    if (!src && count > 0)
        return slw_fail(SLW_ERR_ARG, "slw_encode: src is NULL");
    size_t needed = slw_frame_size_of(&held);
    SLW_TRY(slw_check_room("frame", frame, capacity, needed));
    SLW_TRY(write_frame(writer, &held, src, call, frame, needed));
    if (size)
        *size = needed;
    if (call->report) {
        slw_report report = {.wire_bytes = needed,
                             .expected_error = slw_codec_expected_error(&held.codec, count, dtype)};
        slw_codec_format(&held.codec, report.codec);
        slw_options_write(call->report, &report, sizeof report);
    }
    return SLW_OK;
}

slw_status slw_frame_encode(slw_payload_writer *writer, const void *src, size_t count, slw_dtype dtype,
                            void *frame, size_t capacity, size_t *size, const slw_call *call)
{
    slw_call settings = {0};
    SLW_TRY(slw_options_read(call, &settings, sizeof settings, "slw_call"));
    if (settings.request)
        *settings.request = NULL;
    if (!settings.feedback)
        return encode(writer, src, count, dtype, frame, capacity, size, &settings);
    settings.feedback->can_roll_back = false;
    SLW_TRY(slw_feedback_acquire(settings.feedback, count, !writer));
    slw_status status = encode(writer, src, count, dtype, frame, capacity, size, &settings);
    slw_feedback_release(settings.feedback);
    return status;
}

slw_status slw_encode(const void *src, size_t count, slw_dtype dtype, void *frame, size_t capacity,
                      size_t *size, const slw_call *call)
{
    return slw_frame_encode(NULL, src, count, dtype, frame, capacity, size, call);
}
