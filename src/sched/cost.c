#include "sched/cost.h"

static double link_seconds(const slw_step_cost *cost, size_t batch_tokens)
{
    if (cost->link_probes == 0 || batch_tokens == 0)
        return 0;
    const slw_probe *last = &cost->link[cost->link_probes - 1];
    if ((int64_t)batch_tokens > last->at)
        return last->value * (double)batch_tokens / (double)last->at;
    return slw_probes_interpolate(cost->link, cost->link_probes, (int64_t)batch_tokens);
}

double slw_step_score(const slw_step_cost *cost, size_t requests, size_t budget, double tokens)
{
    size_t batch_tokens = requests + budget;
    /* A table of speeds multiplies, so that near ties fall as they do in SGLang. */
    if (cost->link_probes == 0 && cost->table->kind != SLW_COST_ADDITIVE)
        return tokens * slw_cost_table_steps_per_sec(cost->table, requests, batch_tokens);
    return tokens /
           (slw_cost_table_seconds(cost->table, requests, batch_tokens) + link_seconds(cost, batch_tokens));
}

slw_forecast slw_step_forecast(const slw_step_cost *cost, size_t requests, size_t budget, double tokens)
{
    double link = link_seconds(cost, requests + budget);
    return (slw_forecast){
        .struct_size = sizeof(slw_forecast),
        .budget = budget,
        .tokens = tokens,
        .step_seconds = slw_cost_table_seconds(cost->table, requests, requests + budget) + link,
        .link_seconds = link,
        .tokens_per_sec = slw_step_score(cost, requests, budget, tokens),
    };
}
