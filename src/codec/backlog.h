/* Decoding past the cache waits for memory, and encoding for the divider. So a caller that does both in turn
 * lets decodings wait here, and the encodings that follow do them on the side. */
#ifndef SLW_CODEC_BACKLOG_H
#define SLW_CODEC_BACKLOG_H

#include "codec/dense.h"

enum { SLW_BACKLOG_CAPACITY = 16 };

/* Starts zeroed. Setting `count` to 0 abandons it. */
typedef struct slw_backlog {
    slw_dense_stream streams[SLW_BACKLOG_CAPACITY]; /* The oldest first. */
    size_t count;
} slw_backlog;

/* Finishes the stream at once if `backlog` is NULL or full. */
void slw_backlog_add(slw_backlog *backlog, slw_dense_stream stream);

/* The oldest unfinished stream, or NULL. `backlog` may be NULL. */
slw_dense_stream *slw_backlog_next(slw_backlog *backlog);

/* Finishes the streams whose payloads are in these bytes, which may then change. */
void slw_backlog_release(slw_backlog *backlog, const void *memory, size_t size);

#endif
