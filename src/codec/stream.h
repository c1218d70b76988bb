/* Writes a tensor that is too large to stay in cache, without first reading the memory that it replaces. */
#ifndef SLW_CODEC_STREAM_H
#define SLW_CODEC_STREAM_H

#include "codec/kernels/kernels.h"

/* Bytes. More than a core's share of the last-level cache, on the CPUs of today. */
enum { SLW_SMALLEST_STREAM = 8 << 20 };

/* Only whole cache lines can go past the cache, so the end of each tile waits here for the next. */
typedef struct slw_stream {
    _Alignas(SLW_LINE) uint8_t bytes[SLW_LINE + SLW_TILE * sizeof(double)];
    const slw_kernels *kernels;
    uint8_t *next;  /* In the output. */
    size_t waiting; /* The bytes just before the tile. */
} slw_stream;

/* Whether a tensor of this many bytes is better streamed. */
bool slw_stream_pays(const slw_kernels *kernels, size_t size);

void slw_stream_open(slw_stream *stream, const slw_kernels *kernels, uint8_t *output);

/* Where to put the next tile, of any float type. */
static inline uint8_t *slw_stream_tile(slw_stream *stream)
{
    return stream->bytes + SLW_LINE;
}

void slw_stream_push(slw_stream *stream, size_t size);
void slw_stream_close(slw_stream *stream);

/* As memcpy(). A fence must follow. */
void slw_stream_copy(const slw_kernels *kernels, uint8_t *output, const uint8_t *input, size_t size);

#endif
