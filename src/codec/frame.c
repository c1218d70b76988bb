#include "codec/frame.h"

#include <math.h>

#include <slimwire/codec.h>

#include "codec/dense.h"
#include "codec/envelope.h"
#include "codec/feedback.h"
#include "codec/residual.h"
#include "codec/scratch.h"
#include "codec/sparse.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/options.h"

typedef struct frame_header {
    char magic[4];
    uint8_t version, dtype, codec, values;
    uint64_t count; /* Its top byte is 0, or 1 more than the dimensions of the shape after the payload. */
    uint64_t block;
    double ratio;
} frame_header;

enum { SHAPE_SHIFT = 56 };

_Static_assert(sizeof(frame_header) == SLW_FRAME_HEADER_SIZE, "the header has no padding");

static const slw_envelope envelope = {"frame", "SLWF", sizeof(frame_header)};

/* What a header says. */
typedef struct contents {
    slw_codec codec;
    size_t count;
    slw_dtype dtype;
    bool shaped;
    int dims;
} contents;

static size_t payload_size(const contents *held)
{
    return slw_codec_payload_size(&held->codec, held->count, held->dtype);
}

static size_t body_size(const contents *held)
{
    return payload_size(held) + (size_t)held->dims * sizeof(uint64_t);
}

static slw_status describe(const char *codec, size_t count, slw_dtype dtype, contents *held)
{
    *held = (contents){.codec = slw_codec_none(), .count = count, .dtype = dtype};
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
    contents held;
    SLW_REQUIRE(size);
    SLW_TRY(describe(codec, count, dtype, &held));
    *size = slw_envelope_size(&envelope, payload_size(&held));
    return SLW_OK;
}

static slw_status write_frame(slw_payload_writer *writer, const contents *held, const void *src,
                              const slw_call *call, uint8_t *frame, size_t size)
{
    frame_header header = {
        .version = SLW_ENVELOPE_VERSION,
        .dtype = (uint8_t)held->dtype,
        .codec = (uint8_t)held->codec.ops->id,
        .values = held->codec.values ? (uint8_t)held->codec.values->id : 0,
        .count = held->count,
        .block = held->codec.block,
        .ratio = held->codec.ratio,
    };
    memcpy(header.magic, envelope.magic, sizeof header.magic);
    uint32_t crc = slw_kernels_get()->crc32c(0, &header, sizeof header);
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
        SLW_TRY(writer(job, payload_size(held), call));
        memcpy(frame, &header, sizeof header);
        slw_envelope_seal(frame, size, slw_kernels_get()->crc32c(crc, job.output, payload_size(held)));
        return SLW_OK;
    }
    slw_buffer *scratch;
    SLW_TRY(slw_thread_scratch(&scratch));
    SLW_TRY(slw_combine_reserve(&job, scratch));

    slw_feedback *feedback = call->feedback;
    job.residual = feedback ? slw_feedback_begin(feedback, NULL) : NULL;
    memcpy(frame, &header, sizeof header);
    slw_status status = slw_combine(&job, scratch);
    slw_envelope_seal(frame, size, crc);
    if (feedback)
        slw_feedback_commit(feedback, NULL);
    return status;
}

static slw_status encode(slw_payload_writer *writer, const void *src, size_t count, slw_dtype dtype,
                         void *frame, size_t capacity, size_t *size, const slw_call *call)
{
    contents held;
    SLW_TRY(slw_options_check(call->report, "slw_report"));
    SLW_TRY(describe(call->codec, count, dtype, &held));
    if (call->feedback && !slw_dtype_is_float(dtype))
        return slw_fail(SLW_ERR_ARG, "%s values are always exact, so they take no feedback",
                        slw_dtype_name(dtype));
    if (!src && count > 0)
        return slw_fail(SLW_ERR_ARG, "slw_encode: src is NULL");
    size_t needed = slw_envelope_size(&envelope, payload_size(&held));
    SLW_TRY(slw_check_room(envelope.name, frame, capacity, needed));
    SLW_TRY(write_frame(writer, &held, src, call, frame, needed));
    if (size)
        *size = needed;
    if (call->report) {
        slw_report report = {.wire_bytes = needed};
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
    slw_feedback_skip(settings.feedback);
    SLW_TRY((writer ? slw_feedback_claim : slw_feedback_acquire)(settings.feedback, count));
    slw_status status = encode(writer, src, count, dtype, frame, capacity, size, &settings);
    slw_feedback_release(settings.feedback);
    return status;
}

slw_status slw_encode(const void *src, size_t count, slw_dtype dtype, void *frame, size_t capacity,
                      size_t *size, const slw_call *call)
{
    return slw_frame_encode(NULL, src, count, dtype, frame, capacity, size, call);
}

static bool names_a_codec(const frame_header *header, const slw_codec *codec)
{
    if (!codec->ops || header->block > SLW_MAX_COUNT)
        return false;
    if (slw_codec_is_sparse(codec))
        return codec->values && codec->values->bits && header->ratio > 0 && header->ratio <= 1;
    return !header->values && header->ratio == 0 && !signbit(header->ratio) &&
           (codec->ops->scale || !header->block);
}

static slw_status read_header(const void *frame, size_t size, contents *held)
{
    frame_header header;
    SLW_TRY(slw_envelope_read_header(&envelope, frame, size, &header));
    int shape_byte = (int)(header.count >> SHAPE_SHIFT);
    if (shape_byte > 1 + SLW_FRAME_MAX_DIMS)
        return slw_fail(SLW_ERR_FORMAT, "the frame's header is damaged: it claims %d dimensions",
                        shape_byte - 1);
    *held = (contents){
        .codec = {slw_ops_of_id(header.codec), header.values ? slw_ops_of_id(header.values) : NULL,
                  header.block, header.ratio},
        .count = header.count & ((UINT64_C(1) << SHAPE_SHIFT) - 1),
        .dtype = (slw_dtype)header.dtype,
        .shaped = shape_byte > 0,
        .dims = shape_byte > 0 ? shape_byte - 1 : 0,
    };
    if (slw_check_shape(held->count, held->dtype) != SLW_OK)
        return slw_fail(SLW_ERR_FORMAT, "the frame's header is damaged: %s", slw_last_error());
    if (!names_a_codec(&header, &held->codec) ||
        (!slw_dtype_is_float(held->dtype) && !slw_codec_is_none(&held->codec)))
        return slw_fail(
            SLW_ERR_FORMAT,
            "the frame's header is damaged or too new: codec %u with values %u, block %zu and ratio %g "
            "is no codec of %s",
            header.codec, header.values, held->codec.block, header.ratio, slw_dtype_name(held->dtype));
    return SLW_OK;
}

slw_status slw_frame_inspect(const void *frame, size_t size, slw_frame_info *info)
{
    contents held;
    SLW_REQUIRE(info);
    SLW_TRY(slw_options_check(info, "slw_frame_info"));
    SLW_TRY(read_header(frame, size, &held));
    slw_frame_info found = {
        .count = held.count, .size = slw_envelope_size(&envelope, body_size(&held)), .dtype = held.dtype};
    slw_codec_format(&held.codec, found.codec);
    slw_options_write(info, &found, sizeof found);
    return SLW_OK;
}

static slw_status check_payload(const contents *held, const uint8_t *payload)
{
    if (held->count == 0 || slw_codec_is_none(&held->codec))
        return SLW_OK;
    if (slw_codec_is_sparse(&held->codec)) {
        slw_sparse_reader reader;
        slw_sparse_open(&reader, slw_kernels_get(), &held->codec, held->count, payload);
        return slw_sparse_check(&reader);
    }
    slw_dense_layout layout = slw_dense_layout_of(held->codec.ops, held->codec.block, held->count);
    return slw_dense_check(&layout, payload);
}

static bool holds(const size_t *shape, int dims, size_t count)
{
    size_t product = 1;
    for (int i = 0; i < dims; i++) {
        if (shape[i] > SLW_MAX_COUNT)
            return false;
        if (__builtin_mul_overflow(product, shape[i], &product))
            product = SIZE_MAX;
    }
    return product == count;
}

/* The frame must have the size that its header calls for. */
static slw_status read_shape(const contents *held, const uint8_t *frame, size_t *shape, int *dims)
{
    shape[0] = held->count;
    *dims = held->shaped ? held->dims : 1;
    for (int i = 0; i < held->dims; i++) {
        uint64_t extent;
        memcpy(&extent, frame + sizeof(frame_header) + payload_size(held) + i * sizeof extent, sizeof extent);
        shape[i] = extent;
    }
    if (!holds(shape, *dims, held->count))
        return slw_fail(SLW_ERR_FORMAT, "the frame is damaged: its shape does not hold its %zu values",
                        held->count);
    return SLW_OK;
}

static slw_status check_frame(const uint8_t *frame, size_t size, contents *held)
{
    size_t shape[SLW_FRAME_MAX_DIMS];
    int dims;
    SLW_TRY(slw_cpu_check());
    SLW_TRY(read_header(frame, size, held));
    SLW_TRY(slw_envelope_check(&envelope, frame, size, body_size(held)));
    if (check_payload(held, frame + sizeof(frame_header)) != SLW_OK)
        return slw_fail(SLW_ERR_FORMAT, "the frame is malformed: %s", slw_last_error());
    return read_shape(held, frame, shape, &dims);
}

slw_status slw_frame_check(const void *frame, size_t size)
{
    return check_frame(frame, size, &(contents){0});
}

slw_status slw_frame_shape(const void *frame, size_t size, size_t shape[SLW_FRAME_MAX_DIMS], int *dims)
{
    contents held;
    SLW_REQUIRE(shape);
    SLW_REQUIRE(dims);
    SLW_TRY(read_header(frame, size, &held));
    SLW_TRY(slw_envelope_check_size(&envelope, size, body_size(&held)));
    return read_shape(&held, frame, shape, dims);
}

slw_status slw_frame_add_shape(void *frame, size_t capacity, size_t *size, const size_t *shape, int dims)
{
    contents held;
    SLW_REQUIRE(size);
    if (dims < 0 || dims > SLW_FRAME_MAX_DIMS)
        return slw_fail(SLW_ERR_ARG, "dims is %d, but must be from 0 to %d", dims, SLW_FRAME_MAX_DIMS);
    if (dims > 0)
        SLW_REQUIRE(shape);
    SLW_TRY(read_header(frame, *size, &held));
    SLW_TRY(slw_envelope_check(&envelope, frame, *size, body_size(&held)));
    if (!holds(shape, dims, held.count))
        return slw_fail(SLW_ERR_ARG, "the shape does not hold the frame's %zu values", held.count);
    held.dims = dims;
    size_t needed = slw_envelope_size(&envelope, body_size(&held));
    SLW_TRY(slw_check_room(envelope.name, frame, capacity, needed));

    uint8_t *bytes = frame;
    bytes[offsetof(frame_header, count) + SHAPE_SHIFT / 8] = (uint8_t)(1 + dims);
    for (int i = 0; i < dims; i++) {
        uint64_t extent = shape[i];
        memcpy(bytes + sizeof(frame_header) + payload_size(&held) + i * sizeof extent, &extent,
               sizeof extent);
    }
    slw_envelope_seal(frame, needed, slw_kernels_get()->crc32c(0, frame, needed - SLW_CRC_SIZE));
    *size = needed;
    return SLW_OK;
}

/* Checks a frame for decoding into `dst`. */
static slw_status open_frame(const uint8_t *frame, size_t size, const void *dst, size_t count,
                             slw_dtype dtype, contents *held)
{
    SLW_TRY(slw_check_shape(count, dtype));
    if (!dst && count > 0)
        return slw_fail(SLW_ERR_ARG, "the buffer for the frame's %zu values is NULL", count);
    SLW_TRY(check_frame(frame, size, held));
    if (held->count != count)
        return slw_fail(SLW_ERR_ARG, "the frame holds %zu values, but the count is %zu", held->count, count);
    if (held->dtype != dtype && !(slw_dtype_is_float(held->dtype) && slw_dtype_is_float(dtype)))
        return slw_fail(SLW_ERR_ARG, "the frame holds %s values, which do not decode to %s",
                        slw_dtype_name(held->dtype), slw_dtype_name(dtype));
    return SLW_OK;
}

static slw_status sum_into(const slw_term *terms, size_t term_count, void *dst, size_t count, slw_dtype dtype)
{
    slw_codec none = slw_codec_none();
    slw_combination job = {.count = count,
                           .dtype = dtype,
                           .divisor = 1,
                           .terms = terms,
                           .term_count = term_count,
                           .codec = &none,
                           .output = dst};
    slw_buffer *scratch;
    SLW_TRY(slw_thread_scratch(&scratch));
    return slw_combine(&job, scratch);
}

slw_status slw_frame_open(const void *frame, size_t size, const void *dst, size_t count, slw_dtype dtype,
                          slw_codec *codec)
{
    contents held;
    SLW_TRY(open_frame(frame, size, dst, count, dtype, &held));
    if (held.dtype != dtype)
        held.codec.ops = slw_codec_dense_ops(&held.codec, held.dtype);
    *codec = held.codec;
    return SLW_OK;
}

slw_status slw_decode(const void *frame, size_t size, void *dst, size_t count, slw_dtype dtype)
{
    slw_codec codec;
    SLW_TRY(slw_frame_open(frame, size, dst, count, dtype, &codec));
    slw_term term = {.codec = &codec, .data = (const uint8_t *)frame + sizeof(frame_header), .weight = 1};
    return sum_into(&term, 1, dst, count, dtype);
}

slw_status slw_decode_add(const void *frame, size_t size, float weight, float *sum, size_t count)
{
    contents held;
    if (!slw_is_finite(weight))
        return slw_fail(SLW_ERR_ARG, "the frame's weight is %g, but must be finite", (double)weight);
    SLW_TRY(open_frame(frame, size, sum, count, SLW_FLOAT32, &held));
    const uint8_t *payload = (const uint8_t *)frame + sizeof(frame_header);
    if (count > 0 && slw_codec_is_sparse(&held.codec)) {
        slw_sparse_reader reader;
        slw_sparse_open(&reader, slw_kernels_get(), &held.codec, count, payload);
        slw_sparse_scatter(&reader, 0, count, weight, true, sum);
        return SLW_OK;
    }
    slw_codec none = slw_codec_none();
    held.codec.ops = slw_codec_dense_ops(&held.codec, held.dtype);
    slw_term terms[] = {{.codec = &none, .data = sum, .weight = 1, .is_input = true},
                        {.codec = &held.codec, .data = payload, .weight = weight}};
    return sum_into(terms, 2, sum, count, SLW_FLOAT32);
}
