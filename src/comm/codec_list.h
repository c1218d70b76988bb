/* Parses a call's codec string into the codecs to choose from. The string is one codec, a list, "auto" or
 * "auto:error=E". */
#ifndef SLW_COMM_CODEC_LIST_H
#define SLW_COMM_CODEC_LIST_H

#include "codec/list.h"
#include "comm/job.h"

/* The limit for a list that the caller writes out. "auto:error=E" may expand to more codecs. */
enum { SLW_MAX_LISTED_CODECS = 8 };

typedef struct slw_codec_list {
    /* In order of preference: the first that is nearly as fast as the fastest is used. */
    slw_codec codecs[SLW_NAMED_CODECS];
    size_t count;
    double budget; /* The largest expected error that a call may have, or INFINITY. */
} slw_codec_list;

/* `token_width` is as in slw_call. If the call must be exact (integers, maximum or minimum), a list or "auto"
 * becomes "none", and a single lossy codec is an error. */
slw_status slw_codec_list_parse(const char *text, const slw_shape *shape, size_t token_width,
                                slw_codec_list *list);

#endif
