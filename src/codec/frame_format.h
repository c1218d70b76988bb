/* The parts of a frame around its payload (the header and the optional shape), and validation of whole
 * frames. */
#ifndef SLW_CODEC_FRAME_FORMAT_H
#define SLW_CODEC_FRAME_FORMAT_H

#include <slimwire/codec.h>

#include "codec/codec.h"

/* What a header says. */
typedef struct slw_frame_contents {
    slw_codec codec;
    size_t count;
    slw_dtype dtype;
    bool shaped;
    int dims;
} slw_frame_contents;

static inline size_t slw_frame_payload_size(const slw_frame_contents *held)
{
    return slw_codec_payload_size(&held->codec, held->count, held->dtype);
}

size_t slw_frame_size_of(const slw_frame_contents *held);

/* Writes SLW_FRAME_HEADER_SIZE bytes, for a frame without a shape. */
void slw_frame_write_header(const slw_frame_contents *held, void *bytes);

/* Checks every byte of a frame, and says what it holds. */
slw_status slw_frame_verify(const uint8_t *frame, size_t size, slw_frame_contents *held);

#endif
