/* Schedules how many draft tokens to verify. All ranks adopt one rank's lengths, since confidences that
 * differ in the last bit could give different ones. */
#include <string.h>

#include "core/error.h"
#include "core/options.h"
#include "decode/worker.h"
#include "sched/scheduler.h"

struct proposal {
    slw_forecast forecast;
    int32_t lengths[];
};

enum claim { NO_PROPOSAL, WITHOUT_CONFIDENCES, FROM_CONFIDENCES };

static slw_status read_confidences(const slw_confidences *given, slw_confidences *confidences)
{
    if (!given)
        return slw_fail(SLW_ERR_ARG, "confidences is NULL; a rank that has none must still set requests");
    SLW_TRY(slw_options_read(given, confidences, sizeof *confidences, "slw_confidences"));
    if (confidences->requests > INT32_MAX)
        return slw_fail(SLW_ERR_ARG, "%zu requests are more than the limit of %d", confidences->requests,
                        INT32_MAX);
    return SLW_OK;
}

slw_status slw_worker_schedule(slw_worker *worker, const slw_confidences *confidences, int32_t *lengths,
                               slw_forecast *forecast)
{
    SLW_REQUIRE(worker);
    slw_confidences offer = {0};
    slw_status status = read_confidences(confidences, &offer);
    size_t requests = status == SLW_OK ? offer.requests : 0;
    if (status == SLW_OK)
        status = slw_schedule_check_outputs(requests, lengths, forecast);
    slw_exchange *exchange = &worker->results;
    SLW_TRY(slw_exchange_open(exchange, status, sizeof(struct proposal) + requests * sizeof *lengths, 0));

    bool needs_none = worker->scheduler->options.policy == SLW_POLICY_FIXED || requests == 0;
    enum claim claim = offer.values ? FROM_CONFIDENCES : NO_PROPOSAL;
    if (claim == NO_PROPOSAL && needs_none && (offer.width > 0 || requests == 0))
        claim = WITHOUT_CONFIDENCES;
    struct proposal *own = slw_exchange_payload(exchange, worker->peers.rank);
    own->forecast.struct_size = sizeof own->forecast;
    if (status == SLW_OK && claim != NO_PROPOSAL)
        status = slw_schedule_propose(worker->scheduler, &offer, own->lengths, &own->forecast);
    SLW_TRY(slw_exchange_run(exchange, status, claim, slw_digest_word(SLW_CALL_SCHEDULE, requests),
                             "their calls or numbers of requests"));
    if (exchange->claim == NO_PROPOSAL)
        return slw_fail(SLW_ERR_ARG, "no rank gave confidences for the %zu requests", requests);

    if (claim != NO_PROPOSAL)
        slw_schedule_commit(worker->scheduler);
    const struct proposal *chosen = slw_exchange_payload(exchange, exchange->claimant);
    if (lengths)
        memcpy(lengths, chosen->lengths, requests * sizeof *lengths);
    slw_options_write(forecast, &chosen->forecast, sizeof chosen->forecast);
    return SLW_OK;
}
