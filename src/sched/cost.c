#include "sched/cost.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/options.h"

slw_status slw_step_cost_add(slw_step_cost *cost, const slw_profile *profile, const slw_query *per_token,
                             int times)
{
    slw_query query = {0};
    SLW_TRY(slw_options_read(per_token, &query, sizeof query, "slw_query"));
    if (times < 0)
        return slw_fail(SLW_ERR_ARG, "a transfer is made %d times a step, which must not be negative", times);
    SLW_TRY(slw_check_shape(query.count, query.dtype));
    size_t values = query.count;
    slw_step_cost sum = *cost;
    for (int64_t i = 0, tokens = 1; i < SLW_LINK_PROBES; i++, tokens = slw_next_probe(tokens)) {
        slw_report report = SLW_REPORT_INIT;
        query.count = values * (size_t)tokens;
        SLW_TRY(slw_explain(profile, &query, &report, NULL, NULL));
        sum.link[i] = (slw_probe){tokens, cost->link[i].value + times * report.predicted_seconds};
    }
    sum.link_probes = SLW_LINK_PROBES;
    if (times > 0)
        *cost = sum;
    return SLW_OK;
}

static double link_seconds(const slw_step_cost *cost, size_t batch_tokens)
{
    if (cost->link_probes == 0 || batch_tokens == 0)
        return 0;
    const slw_probe *last = &cost->link[cost->link_probes - 1];
    if ((int64_t)batch_tokens > last->at)
        return last->value * (double)batch_tokens / (double)last->at;
    return slw_probes_interpolate(cost->link, cost->link_probes, (int64_t)batch_tokens);
}

static double table_seconds(const slw_step_cost *cost, size_t requests, size_t batch_tokens)
{
    double seconds = slw_cost_table_seconds(cost->table, requests, batch_tokens);
    return batch_tokens > cost->end ? seconds * (double)batch_tokens / (double)cost->end : seconds;
}

double slw_step_score(const slw_step_cost *cost, size_t requests, size_t budget, double tokens)
{
    size_t batch_tokens = requests + budget;
    /* Multiplies by the table's speed, as SGLang does, instead of dividing by a time, so that rounding breaks
     * near ties in the same way. */
    if (cost->link_probes == 0 && cost->table->kind != SLW_COST_ADDITIVE && batch_tokens <= cost->end)
        return tokens * slw_cost_table_steps_per_sec(cost->table, requests, batch_tokens);
    return tokens / (table_seconds(cost, requests, batch_tokens) + link_seconds(cost, batch_tokens));
}

slw_forecast slw_step_forecast(const slw_step_cost *cost, size_t requests, size_t budget, double tokens)
{
    double link = link_seconds(cost, requests + budget);
    return (slw_forecast){
        .struct_size = sizeof(slw_forecast),
        .budget = budget,
        .tokens = tokens,
        .step_seconds = table_seconds(cost, requests, requests + budget) + link,
        .link_seconds = link,
        .tokens_per_sec = slw_step_score(cost, requests, budget, tokens),
    };
}
