#ifndef SLW_SCHED_SCHEDULER_H
#define SLW_SCHED_SCHEDULER_H

#include "sched/candidates.h"
#include "sched/cost.h"

struct slw_scheduler {
    slw_scheduler_options options; /* `min_survival` and `threshold` have their defaults resolved. */
    slw_step_cost cost;
    slw_buffer scratch, predictions;
    /* The current call's slw_draft_rows.depth, and the largest of any committed call. */
    size_t depth, deepest;
    /* The ranking of the current call and, under SLW_POLICY_LAGGED, that of the last committed call. */
    struct slw_ranked_step {
        slw_buffer memory;
        slw_ranking ranking;
        size_t requests;
    } now, past;
};

slw_status slw_schedule_check_outputs(size_t requests, const int32_t *lengths, const slw_forecast *forecast);

/* slw_schedule() in two parts. Only the commit affects later calls, so a step that fails on another rank can
 * be abandoned. */
slw_status slw_schedule_propose(slw_scheduler *scheduler, const slw_confidences *confidences,
                                int32_t *lengths, slw_forecast *forecast);
void slw_schedule_commit(slw_scheduler *scheduler);

#endif
