#include "codec/backlog.h"

void slw_backlog_add(slw_backlog *backlog, slw_dense_stream stream)
{
    if (backlog && stream.count && backlog->count < SLW_BACKLOG_CAPACITY)
        backlog->streams[backlog->count++] = stream;
    else
        slw_dense_stream_finish(&stream);
}

slw_dense_stream *slw_backlog_next(slw_backlog *backlog)
{
    for (size_t i = 0; backlog && i < backlog->count; i++)
        if (backlog->streams[i].count)
            return &backlog->streams[i];
    return NULL;
}

void slw_backlog_release(slw_backlog *backlog, const void *memory, size_t size)
{
    if (backlog->count == 0)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < backlog->count; i++) {
        slw_dense_stream *stream = &backlog->streams[i];
        if ((uintptr_t)stream->next.codes - (uintptr_t)memory < size)
            slw_dense_stream_finish(stream);
        if (stream->count)
            backlog->streams[kept++] = *stream;
    }
    backlog->count = kept;
    slw_kernels_get()->fence();
}
