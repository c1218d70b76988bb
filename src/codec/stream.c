#include "codec/stream.h"

#include "core/util.h"

bool slw_stream_pays(const slw_kernels *kernels, size_t size)
{
    return kernels->stream && !kernels->streams_slowly && size >= SLW_SMALLEST_STREAM;
}

/* Copies up to the last line boundary of the output, or everything if there is none.
 * Gives the bytes copied. */
static size_t copy_lines(const slw_kernels *kernels, uint8_t *output, const uint8_t *input, size_t size)
{
    size_t head = slw_min(-(uintptr_t)output % SLW_LINE, size), lines = (size - head) / SLW_LINE;
    if (head)
        memcpy(output, input, head);
    kernels->stream(output + head, input + head, lines);
    return head + lines * SLW_LINE;
}

void slw_stream_open(slw_stream *stream, const slw_kernels *kernels, uint8_t *output)
{
    stream->kernels = kernels;
    stream->next = output;
    stream->waiting = 0;
}

void slw_stream_push(slw_stream *stream, size_t size)
{
    uint8_t *tile = slw_stream_tile(stream);
    size_t copied = copy_lines(stream->kernels, stream->next, tile - stream->waiting, stream->waiting + size);
    stream->next += copied;
    stream->waiting += size - copied;
    memmove(stream->bytes, stream->bytes + size, SLW_LINE);
}

void slw_stream_close(slw_stream *stream)
{
    stream->kernels->fence();
    memcpy(stream->next, slw_stream_tile(stream) - stream->waiting, stream->waiting);
}

void slw_stream_copy(const slw_kernels *kernels, uint8_t *output, const uint8_t *input, size_t size)
{
    size_t copied = copy_lines(kernels, output, input, size);
    memcpy(output + copied, input + copied, size - copied);
}
