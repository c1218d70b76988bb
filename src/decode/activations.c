/* Sends and collectives on activations, compressed with the worker's codec. */
#include "core/dtype.h"
#include "core/error.h"
#include "decode/worker.h"

#define CALL_OF(worker, where_to_report)                                                                     \
    SLW_CALL(.codec = (worker)->codec, .token_width = (worker)->width, .stream = (worker)->stream,           \
             .report = (where_to_report))

static slw_status check_call(const slw_worker *worker, size_t tokens)
{
    SLW_TRY(slw_peers_check(&worker->peers));
    if (worker->width == 0)
        return slw_fail(SLW_ERR_ARG, "the worker was made with a width of 0, so it has no activations");
    if (tokens > SLW_MAX_COUNT / worker->width)
        return slw_fail(SLW_ERR_ARG, "%zu tokens of %zu values are more than the limit of 2^48 values",
                        tokens, worker->width);
    return SLW_OK;
}

slw_status slw_worker_send(slw_worker *worker, const void *activations, size_t tokens, int peer)
{
    SLW_REQUIRE(worker);
    SLW_TRY(check_call(worker, tokens));
    slw_report report = SLW_REPORT_INIT;
    SLW_TRY(slw_send(activations, tokens * worker->width, worker->dtype, peer, worker->peers.comm,
                     CALL_OF(worker, &report)));
    worker->activation_bytes += report.wire_bytes;
    return SLW_OK;
}

slw_status slw_worker_recv(slw_worker *worker, void *activations, size_t tokens, int peer)
{
    SLW_REQUIRE(worker);
    SLW_TRY(check_call(worker, tokens));
    return slw_recv(activations, tokens * worker->width, worker->dtype, peer, worker->peers.comm,
                    CALL_OF(worker, NULL));
}

slw_status slw_worker_allgather(slw_worker *worker, const void *send, void *recv, size_t tokens)
{
    SLW_REQUIRE(worker);
    SLW_TRY(check_call(worker, tokens));
    slw_report report = SLW_REPORT_INIT;
    SLW_TRY(slw_allgather(send, recv, tokens * worker->width, worker->dtype, worker->peers.comm,
                          CALL_OF(worker, &report)));
    worker->activation_bytes += report.wire_bytes;
    return SLW_OK;
}

slw_status slw_worker_allreduce(slw_worker *worker, const void *send, void *recv, size_t tokens)
{
    SLW_REQUIRE(worker);
    SLW_TRY(check_call(worker, tokens));
    slw_report report = SLW_REPORT_INIT;
    SLW_TRY(slw_allreduce(send, recv, tokens * worker->width, worker->dtype, SLW_SUM, worker->peers.comm,
                          CALL_OF(worker, &report)));
    worker->activation_bytes += report.wire_bytes;
    return SLW_OK;
}
