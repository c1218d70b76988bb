/* Draft tokens, ranked by their chance of being accepted.
 *
 * Terms used throughout this folder:
 *
 *     confidence    the chance that a draft token is accepted, given that those before it are
 *     survival      the product of a request's confidences up to a token: its overall chance of acceptance
 *     budget        the number of draft tokens that a step verifies, over all requests
 *     batch tokens  the budget, plus one token for each request
 *     score         the expected tokens per second for a budget
 *     probe         one point of a cost table: a number of tokens or requests, and its speed or time */
#ifndef SLW_SCHED_CANDIDATES_H
#define SLW_SCHED_CANDIDATES_H

#include <stdbool.h>

#include <slimwire/sched.h>

#include "core/buffer.h"
#include "core/util.h"

/* A call's confidences, after validation: one row of `width` for each request. */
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

/* The token's position need not be stored. A request's survivals never rise, and the sort is stable, so its
 * nth entry in a ranking is its nth token. */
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
