/* The predictive policy: how far down a ranking to go, decided without looking ahead. */
#ifndef SLW_SCHED_PREDICT_H
#define SLW_SCHED_PREDICT_H

#include "sched/candidates.h"
#include "sched/cost.h"

/* Chooses a budget of at most `room`. Rows that have not been seen to end are expected to hold `depth`. */
slw_status slw_predict_budget(const slw_step_cost *cost, const slw_draft_rows *rows, slw_ranking ranking,
                              size_t depth, size_t room, slw_buffer *scratch, size_t *budget);

#endif
