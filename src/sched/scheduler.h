#ifndef SLW_SCHED_SCHEDULER_H
#define SLW_SCHED_SCHEDULER_H

#include "sched/candidates.h"
#include "sched/cost.h"

struct slw_scheduler {
    slw_scheduler_options options; /* `min_survival` and `threshold` hold their true values. */
    slw_step_cost cost;
    slw_buffer scratch, predictions;
    size_t depth, deepest; /* Of the rows of the call in hand, and of all calls committed. */
    /* Rankings for a search: of the call in hand, and under SLW_POLICY_LAGGED of the last one committed. */
    struct slw_ranked_step {
        slw_buffer memory;
        slw_ranking ranking;
        size_t requests;
    } now, past;
};

slw_status slw_schedule_check_outputs(size_t requests, const int32_t *lengths, const slw_forecast *forecast);

/* slw_schedule() in two parts, so that a step that fails on another rank leaves no trace. */
slw_status slw_schedule_propose(slw_scheduler *scheduler, const slw_confidences *confidences,
                                int32_t *lengths, slw_forecast *forecast);
void slw_schedule_commit(slw_scheduler *scheduler);

#endif
