/* The cost of a step: a table, plus the link's price for the activations of its batch tokens. */
#ifndef SLW_SCHED_COST_H
#define SLW_SCHED_COST_H

#include "sched/table.h"

/* Transfers are priced at up to 4,096 batch tokens, and in proportion beyond. */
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

/* Expected tokens a second, if `tokens` are expected of a step. */
double slw_step_score(const slw_step_cost *cost, size_t requests, size_t budget, double tokens);

slw_forecast slw_step_forecast(const slw_step_cost *cost, size_t requests, size_t budget, double tokens);

#endif
