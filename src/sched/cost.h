/* The cost of a step: a table, plus the link's price for the activations of its batch tokens. */
#ifndef SLW_SCHED_COST_H
#define SLW_SCHED_COST_H

#include "sched/table.h"

enum { SLW_LINK_PROBES = 24 };

typedef struct slw_step_cost {
    slw_cost_table *table;
    size_t link_probes; /* 0 until a transfer is added. */
    slw_probe link[SLW_LINK_PROBES];
} slw_step_cost;

/* Expected tokens a second, if `tokens` are expected of a step. */
double slw_step_score(const slw_step_cost *cost, size_t requests, size_t budget, double tokens);

slw_forecast slw_step_forecast(const slw_step_cost *cost, size_t requests, size_t budget, double tokens);

#endif
