/* The time of a decoding step: the cost table's time, plus the link model's time to transfer the activations
 * of the step's batch tokens. */
#ifndef SLW_SCHED_COST_H
#define SLW_SCHED_COST_H

#include "sched/table.h"

/* Transfers are priced at this many sizes, up to 4,096 batch tokens. Beyond that their time grows in
 * proportion. */
enum { SLW_LINK_PROBES = 24 };

typedef struct slw_step_cost {
    slw_cost_table *table;
    size_t end;         /* Beyond this many batch tokens, the table's time grows in proportion to them. */
    size_t link_probes; /* 0 until a transfer is added. */
    slw_probe link[SLW_LINK_PROBES];
} slw_step_cost;

/* On failure `cost` is as it was. */
slw_status slw_step_cost_add(slw_step_cost *cost, const slw_profile *profile, const slw_query *per_token,
                             int times);

/* Tokens per second, for a step that is expected to produce `tokens`. */
double slw_step_score(const slw_step_cost *cost, size_t requests, size_t budget, double tokens);

slw_forecast slw_step_forecast(const slw_step_cost *cost, size_t requests, size_t budget, double tokens);

#endif
