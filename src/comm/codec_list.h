/* The codecs that a call's text allows: one codec, a list, "auto" or "auto:error=E". */
#ifndef SLW_COMM_CODEC_LIST_H
#define SLW_COMM_CODEC_LIST_H

#include "codec/list.h"
#include "comm/job.h"

/* In a caller's list. "auto:error=E" may make a longer one. */
enum { SLW_MAX_LISTED_CODECS = 8 };

typedef struct slw_codec_list {
    slw_codec codecs[SLW_NAMED_CODECS]; /* The first that is nearly the fastest is used. */
    size_t count;
    double budget; /* The largest expected error that a call may have, or INFINITY. */
} slw_codec_list;

/* `token_width` is as in slw_call. A shape that must be exact gets "none", or an error for a single lossy
 * codec. */
slw_status slw_codec_list_parse(const char *text, const slw_shape *shape, size_t token_width,
                                slw_codec_list *list);

#endif
