/* Writes a tensor with non-temporal stores, which do not first read the memory that they overwrite. This is
 * for tensors that are too large to stay in cache. */
#ifndef SLW_CODEC_STREAM_H
#define SLW_CODEC_STREAM_H

#include "codec/kernels/kernels.h"

/* The smallest output, in bytes, that is streamed. It exceeds one core's share of the last-level cache on
 * current CPUs. */
enum { SLW_SMALLEST_STREAM = 8 << 20 };

/* Non-temporal stores need whole cache lines, so the partial line at the end of each tile is buffered here
 * until the next tile completes it. */
typedef struct slw_stream {
    _Alignas(SLW_LINE) uint8_t bytes[SLW_LINE + SLW_TILE * sizeof(double)];
    const slw_kernels *kernels;
    uint8_t *next;  /* The next byte of the output to write. */
    size_t waiting; /* Bytes left over from the last tile, kept just before the current one. */
} slw_stream;

/* Whether non-temporal stores are faster for a tensor of this many bytes. */
bool slw_stream_pays(const slw_kernels *kernels, size_t size);

void slw_stream_open(slw_stream *stream, const slw_kernels *kernels, uint8_t *output);

/* Where to put the next tile, of any float type. */
static inline uint8_t *slw_stream_tile(slw_stream *stream)
{
    return stream->bytes + SLW_LINE;
}

void slw_stream_push(slw_stream *stream, size_t size);
void slw_stream_close(slw_stream *stream);

/* Like memcpy(), with non-temporal stores. A store fence must follow. */
void slw_stream_copy(const slw_kernels *kernels, uint8_t *output, const uint8_t *input, size_t size);

#endif
