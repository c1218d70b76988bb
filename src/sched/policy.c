/* The policies, which turn confidences into the number of draft tokens to verify for each request. */
#include <math.h>
#include <string.h>

#include "core/error.h"
#include "core/float_mode.h"
#include "core/options.h"
#include "sched/predict.h"
#include "sched/scheduler.h"

/* The prefix policy stops at the first token that does not raise the score by more than this. */
#define PREFIX_MARGIN 1e-8

static slw_status read_drafts(const slw_scheduler *scheduler, const slw_confidences *given,
                              bool needs_confidences, slw_draft_rows *rows)
{
    if (!given)
        return slw_fail(SLW_ERR_ARG, "confidences is NULL");
    slw_confidences drafts = {0};
    SLW_TRY(slw_options_read(given, &drafts, sizeof drafts, "slw_confidences"));
    if (drafts.requests > INT32_MAX / slw_max(drafts.width, 1))
        return slw_fail(SLW_ERR_ARG, "%zu requests of %zu draft tokens are more than the limit of %d tokens",
                        drafts.requests, drafts.width, INT32_MAX);
    int32_t max_draft = scheduler->options.max_draft;
    size_t depth = max_draft == SLW_SCHEDULER_ZERO ? 0 : max_draft ? (size_t)max_draft : drafts.width;
    slw_policy policy = scheduler->options.policy;
    bool takes_narrow_rows = policy == SLW_POLICY_THRESHOLD || policy == SLW_POLICY_PREDICTIVE;
    if (depth > drafts.width && drafts.requests > 0 && !takes_narrow_rows)
        return slw_fail(SLW_ERR_ARG, "max_draft is %zu, but the rows of confidences hold only %zu", depth,
                        drafts.width);
    depth = drafts.requests ? slw_min(depth, drafts.width) : 0;
    if (needs_confidences && depth > 0 && !drafts.values)
        return slw_fail(SLW_ERR_ARG, "there are %zu requests, but slw_confidences.values is NULL",
                        drafts.requests);
    *rows = (slw_draft_rows){drafts.values, drafts.counts, drafts.requests, drafts.width, depth};
    return slw_draft_rows_check(rows);
}

slw_status slw_schedule_check_outputs(size_t requests, const int32_t *lengths, const slw_forecast *forecast)
{
    if (requests > 0 && !lengths)
        return slw_fail(SLW_ERR_ARG, "there are %zu requests, but lengths is NULL", requests);
    return slw_options_check(forecast, "slw_forecast");
}

/* How many draft tokens fit within the option max_batch_tokens. */
static size_t room(const slw_scheduler *scheduler, size_t requests)
{
    size_t cap = (size_t)scheduler->options.max_batch_tokens;
    return cap == 0 ? SIZE_MAX : cap - slw_min(cap, requests);
}

/* The same, but also within the cost table's range, for policies that choose the budget by its cost. */
static size_t priced_room(const slw_scheduler *scheduler, size_t requests)
{
    size_t end = scheduler->cost.end;
    return slw_min(room(scheduler, requests), end - slw_min(end, requests));
}

static slw_status rank_for_prefix(slw_scheduler *scheduler, const slw_draft_rows *rows, slw_ranking *ranking)
{
    double minimum = scheduler->options.min_survival;
    float above = (float)minimum > minimum ? (float)minimum : nextafterf((float)minimum, 2);
    return slw_rank_drafts(rows, above, SLW_TIES_BY_REQUEST, &scheduler->scratch, ranking);
}

static slw_status rank_for_search(const slw_scheduler *scheduler, const slw_draft_rows *rows,
                                  slw_buffer *scratch, slw_ranking *ranking)
{
    return slw_rank_drafts(rows, (float)scheduler->options.min_survival, SLW_TIES_BY_POSITION, scratch,
                           ranking);
}

static size_t prefix_budget(const slw_scheduler *scheduler, size_t requests, slw_ranking ranking)
{
    size_t budget = 0, most = slw_min(ranking.count, priced_room(scheduler, requests));
    double tokens = (double)requests, best = slw_step_score(&scheduler->cost, requests, 0, tokens);
    for (; budget < most; budget++) {
        tokens += ranking.tokens[budget].survival;
        double score = slw_step_score(&scheduler->cost, requests, budget + 1, tokens);
        if (!(score > best + PREFIX_MARGIN))
            break;
        best = score;
    }
    return budget;
}

/* The budget with the highest score. The ranking may come from an earlier step, which had `ranked_requests`
 * requests. It is then resampled to fit `requests`. */
static size_t best_budget(const slw_scheduler *scheduler, size_t requests, slw_ranking ranking,
                          size_t ranked_requests)
{
    if (requests == 0)
        return 0;
    size_t most = slw_min(ranking.count * requests / ranked_requests, priced_room(scheduler, requests));
    double stride = (double)ranked_requests / (double)requests;
    double accepted = 0, best = slw_step_score(&scheduler->cost, requests, 0, (double)requests);
    size_t budget = 0;
    for (size_t b = 0; b < most; b++) {
        accepted += ranking.tokens[(size_t)(((double)b + 0.5) * stride)].survival;
        double score = slw_step_score(&scheduler->cost, requests, b + 1, (double)requests + accepted);
        if (score > best) {
            best = score;
            budget = b + 1;
        }
    }
    return budget;
}

/* Divides the budget among the requests by taking tokens from the top of the ranking. `lengths` may be
 * NULL. */
static slw_forecast share(const slw_scheduler *scheduler, size_t requests, slw_ranking ranking, size_t budget,
                          int32_t *lengths)
{
    budget = slw_min(budget, slw_min(ranking.count, room(scheduler, requests)));
    for (size_t r = 0; lengths && r < requests; r++)
        lengths[r] = 0;
    double accepted = 0;
    for (size_t b = 0; b < budget; b++) {
        accepted += ranking.tokens[b].survival;
        if (lengths)
            lengths[ranking.tokens[b].request]++;
    }
    return slw_step_forecast(&scheduler->cost, requests, budget, (double)requests + accepted);
}

/* Reserves room for this call's ranking now, so that slw_schedule_commit() cannot fail. */
static slw_status reserve_past(struct slw_ranked_step *past, const slw_draft_rows *rows)
{
    SLW_TRY(slw_buffer_reserve(&past->memory, rows->requests * rows->depth * sizeof(slw_ranked_token),
                               past->ranking.count * sizeof(slw_ranked_token)));
    past->ranking.tokens = past->memory.data;
    return SLW_OK;
}

static slw_status schedule_ranked(slw_scheduler *scheduler, const slw_draft_rows *rows, int32_t *lengths,
                                  slw_forecast *forecast)
{
    slw_policy policy = scheduler->options.policy;
    struct slw_ranked_step *now = &scheduler->now, *past = &scheduler->past;
    if (policy == SLW_POLICY_LAGGED)
        SLW_TRY(reserve_past(past, rows));
    if (policy != SLW_POLICY_PREFIX)
        SLW_TRY(rank_for_search(scheduler, rows, &now->memory, &now->ranking));
    now->requests = rows->requests;

    slw_ranking ranking = now->ranking;
    size_t budget;
    if (policy == SLW_POLICY_PREDICTIVE) {
        /* This call's width may be the length of its longest draft, which would leak information about draft
         * tokens not yet admitted. So prefer max_draft, or else the greatest depth seen so far. */
        int32_t max_draft = scheduler->options.max_draft;
        size_t depth = max_draft > 0 ? (size_t)max_draft : slw_max(scheduler->deepest, rows->depth);
        SLW_TRY(slw_predict_budget(&scheduler->cost, rows, ranking, depth,
                                   priced_room(scheduler, rows->requests), &scheduler->predictions, &budget));
    } else if (policy == SLW_POLICY_SEARCH) {
        budget = best_budget(scheduler, rows->requests, ranking, rows->requests);
    } else if (past->ranking.count > 0) {
        budget = best_budget(scheduler, rows->requests, past->ranking, past->requests);
    } else {
        SLW_TRY(rank_for_prefix(scheduler, rows, &ranking));
        budget = prefix_budget(scheduler, rows->requests, ranking);
    }
    *forecast = share(scheduler, rows->requests, ranking, budget, lengths);
    return SLW_OK;
}

/* Admits all requests' first tokens, then their second tokens, and so on. So max_batch_tokens cuts the latest
 * positions, and no token's admission depends on a later position. */
static slw_forecast schedule_static(const slw_scheduler *scheduler, const slw_draft_rows *rows,
                                    int32_t *lengths)
{
    double threshold = scheduler->options.policy == SLW_POLICY_THRESHOLD ? scheduler->options.threshold : 0;
    size_t budget = 0, most = room(scheduler, rows->requests);
    for (size_t r = 0; r < rows->requests; r++)
        lengths[r] = 0;
    for (size_t j = 0; j < rows->depth; j++) {
        for (size_t r = 0; r < rows->requests && budget < most; r++) {
            if ((size_t)lengths[r] == j && j < slw_draft_count(rows, r) &&
                (!rows->confidences || rows->confidences[r * rows->width + j] >= threshold)) {
                lengths[r]++;
                budget++;
            }
        }
    }
    double tokens = (double)rows->requests;
    for (size_t r = 0; r < rows->requests; r++) {
        double survival = 1;
        for (size_t j = 0; j < (size_t)lengths[r]; j++) {
            survival *= rows->confidences ? rows->confidences[r * rows->width + j] : 1;
            tokens += survival;
        }
    }
    return slw_step_forecast(&scheduler->cost, rows->requests, budget, tokens);
}

slw_status slw_schedule_propose(slw_scheduler *scheduler, const slw_confidences *confidences,
                                int32_t *lengths, slw_forecast *forecast)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_policy policy = scheduler->options.policy;
    slw_draft_rows rows;
    SLW_TRY(read_drafts(scheduler, confidences, policy != SLW_POLICY_FIXED, &rows));
    SLW_TRY(slw_schedule_check_outputs(rows.requests, lengths, forecast));
    scheduler->depth = rows.depth;
    slw_forecast result;
    if (policy == SLW_POLICY_FIXED || policy == SLW_POLICY_THRESHOLD)
        result = schedule_static(scheduler, &rows, lengths);
    else
        SLW_TRY(schedule_ranked(scheduler, &rows, lengths, &result));
    slw_options_write(forecast, &result, sizeof result);
    return SLW_OK;
}

void slw_schedule_commit(slw_scheduler *scheduler)
{
    scheduler->deepest = slw_max(scheduler->deepest, scheduler->depth);
    if (scheduler->options.policy != SLW_POLICY_LAGGED)
        return;
    struct slw_ranked_step *now = &scheduler->now, *past = &scheduler->past;
    memcpy(past->memory.data, now->ranking.tokens, now->ranking.count * sizeof(slw_ranked_token));
    past->ranking.count = now->ranking.count;
    past->requests = now->requests;
}

slw_status slw_schedule(slw_scheduler *scheduler, const slw_confidences *confidences, int32_t *lengths,
                        slw_forecast *forecast)
{
    SLW_REQUIRE(scheduler);
    SLW_TRY(slw_schedule_propose(scheduler, confidences, lengths, forecast));
    slw_schedule_commit(scheduler);
    return SLW_OK;
}

slw_status slw_schedule_budget(slw_scheduler *scheduler, const slw_confidences *confidences, size_t *budget,
                               slw_forecast *forecast)
{
    SLW_DEFAULT_FLOAT_MODE();
    SLW_REQUIRE(scheduler);
    SLW_REQUIRE(budget);
    slw_draft_rows rows;
    slw_ranking ranking;
    SLW_TRY(read_drafts(scheduler, confidences, true, &rows));
    SLW_TRY(slw_options_check(forecast, "slw_forecast"));
    SLW_TRY(rank_for_search(scheduler, &rows, &scheduler->scratch, &ranking));
    *budget = best_budget(scheduler, rows.requests, ranking, rows.requests);
    slw_forecast result = share(scheduler, rows.requests, ranking, *budget, NULL);
    slw_options_write(forecast, &result, sizeof result);
    return SLW_OK;
}

slw_status slw_schedule_share(slw_scheduler *scheduler, const slw_confidences *confidences, size_t budget,
                              int32_t *lengths, slw_forecast *forecast)
{
    SLW_DEFAULT_FLOAT_MODE();
    SLW_REQUIRE(scheduler);
    slw_draft_rows rows;
    slw_ranking ranking;
    SLW_TRY(read_drafts(scheduler, confidences, true, &rows));
    SLW_TRY(slw_schedule_check_outputs(rows.requests, lengths, forecast));
    SLW_TRY(rank_for_search(scheduler, &rows, &scheduler->scratch, &ranking));
    slw_forecast result = share(scheduler, rows.requests, ranking, budget, lengths);
    slw_options_write(forecast, &result, sizeof result);
    return SLW_OK;
}
