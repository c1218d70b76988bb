/* Draft tokens, ranked by their chance of being accepted. */
#ifndef SLW_SCHED_CANDIDATES_H
#define SLW_SCHED_CANDIDATES_H

#include <stdbool.h>

#include <slimwire/sched.h>

#include "core/buffer.h"
#include "core/util.h"

/* Checked drafts. */
typedef struct slw_draft_rows {
    const float *confidences;
    const int32_t *counts;
    size_t requests, width;
    size_t depth; /* No row is read beyond this. */
} slw_draft_rows;

static inline size_t slw_draft_count(const slw_draft_rows *rows, size_t request)
{
    return rows->counts ? slw_min((size_t)rows->counts[request], rows->depth) : rows->depth;
}

slw_status slw_draft_rows_check(const slw_draft_rows *rows);

/* A request's survivals never rise, and ties keep their order, so its nth candidate is its nth token. */
typedef struct slw_ranked_token {
    float survival;
    uint32_t request;
} slw_ranked_token;

typedef struct slw_ranking {
    const slw_ranked_token *tokens; /* Likeliest first. */
    size_t count;
} slw_ranking;

typedef enum slw_tie_order { SLW_TIES_BY_REQUEST, SLW_TIES_BY_POSITION } slw_tie_order;

/* Ranks the tokens whose survival is at least `least`. The result lies in `scratch`. */
slw_status slw_rank_drafts(const slw_draft_rows *rows, float least, slw_tie_order ties, slw_buffer *scratch,
                           slw_ranking *ranking);

#endif
