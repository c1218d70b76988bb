/* The predictive policy: chooses how many of the ranked tokens to verify, without letting a token's value
 * affect whether it is verified. */
#ifndef SLW_SCHED_PREDICT_H
#define SLW_SCHED_PREDICT_H

#include "sched/candidates.h"
#include "sched/cost.h"

/* Chooses a budget of at most `room`. Until the end of a request's draft has been reached, the draft is
 * assumed to have `depth` tokens. */
slw_status slw_predict_budget(const slw_step_cost *cost, const slw_draft_rows *rows, slw_ranking ranking,
                              size_t depth, size_t room, slw_buffer *scratch, size_t *budget);

#endif
