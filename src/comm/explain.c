#include <slimwire/explain.h>

#include <math.h>

#include "comm/plan/algorithm.h"
#include "comm/select.h"
#include "core/error.h"
#include "core/options.h"

static double error_bound(const slw_shape *shape, const slw_choice *choice, const slw_layout *layout)
{
    int roundings = choice->algorithm->plans[shape->collective].outline(layout).roundings;
    double each = slw_codec_error_bound(&choice->codec, shape->dtype);
    return pow(1 + each, roundings) * (1 + slw_codec_error_bound(&choice->intra, shape->dtype)) - 1;
}

static slw_status explain(const slw_profile *profile, const slw_query *query, const slw_layout *layout,
                          slw_report *chosen, slw_candidate_visitor visit, void *context)
{
    slw_cluster cluster = {profile, layout, SLW_DEFAULT_CHUNK, SLW_DEFAULT_INTRA_CHUNK, false};
    slw_call_spec spec = {.shape = {.collective = query->collective,
                                    .dtype = query->dtype,
                                    .memory = query->on_device ? SLW_MEMORY_DEVICE : SLW_MEMORY_HOST,
                                    .count = query->count,
                                    .target = query->collective == SLW_SENDRECV ? layout->ranks - 1 : 0},
                          .codec = query->codec,
                          .algorithm = query->algorithm,
                          .intra_codec = query->intra_codec,
                          .token_width = query->token_width};
    spec.has_feedback = slw_shape_reduces(&spec.shape) && query->feedback;
    spec.shape.op = slw_shape_reduces(&spec.shape) ? query->op : SLW_SUM;
    SLW_TRY(slw_shape_check(&spec.shape, layout->ranks));

    slw_plan plan = {0};
    slw_candidates candidates;
    slw_status status = slw_select(&cluster, &spec, &plan, &candidates);
    slw_plan_free(&plan);
    SLW_TRY(status);
    for (size_t i = 0; i < candidates.count; i++) {
        const slw_choice *choice = &candidates.choices[i];
        slw_report report = SLW_REPORT_INIT;
        slw_choice_report(choice, choice->wire_bytes, &report);
        if (visit)
            visit(context, &report, error_bound(&spec.shape, choice, layout), i == candidates.chosen);
        if (i == candidates.chosen)
            slw_options_write(chosen, &report, sizeof report);
    }
    return SLW_OK;
}

slw_status slw_explain(const slw_profile *profile, const slw_query *query, slw_report *chosen,
                       slw_candidate_visitor visit, void *context)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(query);
    slw_query ours = {0};
    SLW_TRY(slw_options_read(query, &ours, sizeof ours, "slw_query"));
    SLW_TRY(slw_options_check(chosen, "slw_report"));
    int nodes = ours.nodes ? ours.nodes : 1, per_node = ours.ranks_per_node ? ours.ranks_per_node : 1;
    if (nodes < 0 || per_node < 0 || nodes > SLW_MAX_RANKS / per_node)
        return slw_fail(SLW_ERR_ARG, "%d nodes of %d ranks must make from 1 to %d ranks", nodes, per_node,
                        SLW_MAX_RANKS);

    slw_layout layout;
    SLW_TRY(slw_layout_init(&layout, nodes * per_node, NULL, per_node));
    slw_status status = explain(profile, &ours, &layout, chosen, visit, context);
    slw_layout_free(&layout);
    return status;
}
