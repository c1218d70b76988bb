#include "codec/frame_format.h"

#include <math.h>
#include <string.h>

#include "codec/dense.h"
#include "codec/envelope.h"
#include "codec/sparse.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/options.h"

typedef struct frame_header {
    char magic[4];
    uint8_t version, dtype, codec, values;
    uint64_t count; /* The top byte is 0 if no shape follows the payload, and else its dimensions plus 1. */
    uint64_t block;
    double ratio;
} frame_header;

enum { SHAPE_SHIFT = 56 };

_Static_assert(sizeof(frame_header) == SLW_FRAME_HEADER_SIZE, "the header has no padding");

static const slw_envelope envelope = {"frame", "SLWF", sizeof(frame_header)};

static size_t body_size(const slw_frame_contents *held)
{
    return slw_frame_payload_size(held) + (size_t)held->dims * sizeof(uint64_t);
}

size_t slw_frame_size_of(const slw_frame_contents *held)
{
    return slw_envelope_size(&envelope, body_size(held));
}

void slw_frame_write_header(const slw_frame_contents *held, void *bytes)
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
    memcpy(bytes, &header, sizeof header);
}

static bool names_a_codec(const frame_header *header, const slw_codec *codec)
{
    if (!codec->ops || header->block > SLW_MAX_COUNT)
        return false;
    if (slw_codec_is_sparse(codec))
        return codec->values && codec->values->sparse_name && header->ratio > 0 && header->ratio <= 1;
    return !header->values && header->ratio == 0 && !signbit(header->ratio) &&
           (codec->ops->block_key || !header->block);
}

static slw_status read_header(const void *frame, size_t size, slw_frame_contents *held)
{
    frame_header header;
    SLW_TRY(slw_envelope_read_header(&envelope, frame, size, &header));
    int shape_byte = (int)(header.count >> SHAPE_SHIFT);
    if (shape_byte > 1 + SLW_FRAME_MAX_DIMS)
        return slw_fail(SLW_ERR_FORMAT, "the frame's header is damaged: it claims %d dimensions",
                        shape_byte - 1);
    *held = (slw_frame_contents){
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
    slw_frame_contents held;
    SLW_REQUIRE(info);
    SLW_TRY(slw_options_check(info, "slw_frame_info"));
    SLW_TRY(read_header(frame, size, &held));
    slw_frame_info found = {.count = held.count, .size = slw_frame_size_of(&held), .dtype = held.dtype};
    slw_codec_format(&held.codec, found.codec);
    slw_options_write(info, &found, sizeof found);
    return SLW_OK;
}

static slw_status check_payload(const slw_frame_contents *held, const uint8_t *payload)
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
static slw_status read_shape(const slw_frame_contents *held, const uint8_t *frame, size_t *shape, int *dims)
{
    shape[0] = held->count;
    *dims = held->shaped ? held->dims : 1;
    for (int i = 0; i < held->dims; i++) {
        uint64_t extent;
        memcpy(&extent, frame + sizeof(frame_header) + slw_frame_payload_size(held) + i * sizeof extent,
               sizeof extent);
        shape[i] = extent;
    }
    if (!holds(shape, *dims, held->count))
        return slw_fail(SLW_ERR_FORMAT, "the frame is damaged: its shape does not hold its %zu values",
                        held->count);
    return SLW_OK;
}

slw_status slw_frame_verify(const uint8_t *frame, size_t size, slw_frame_contents *held)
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
    return slw_frame_verify(frame, size, &(slw_frame_contents){0});
}

slw_status slw_frame_shape(const void *frame, size_t size, size_t shape[SLW_FRAME_MAX_DIMS], int *dims)
{
    slw_frame_contents held;
    SLW_REQUIRE(shape);
    SLW_REQUIRE(dims);
    SLW_TRY(read_header(frame, size, &held));
    SLW_TRY(slw_envelope_check_size(&envelope, size, body_size(&held)));
    return read_shape(&held, frame, shape, dims);
}

slw_status slw_frame_add_shape(void *frame, size_t capacity, size_t *size, const size_t *shape, int dims)
{
    slw_frame_contents held;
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
    size_t needed = slw_frame_size_of(&held);
    SLW_TRY(slw_check_room(envelope.name, frame, capacity, needed));

    uint8_t *bytes = frame;
    bytes[offsetof(frame_header, count) + SHAPE_SHIFT / 8] = (uint8_t)(1 + dims);
    for (int i = 0; i < dims; i++) {
        uint64_t extent = shape[i];
        memcpy(bytes + sizeof(frame_header) + slw_frame_payload_size(&held) + i * sizeof extent, &extent,
               sizeof extent);
    }
    slw_envelope_seal(frame, needed, slw_kernels_get()->crc32c(0, frame, needed - SLW_CRC_SIZE));
    *size = needed;
    return SLW_OK;
}
