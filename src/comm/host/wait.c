/* Completes the transfers that a queue's runs need, or says which peer is to blame. */
#include <math.h>

#include "comm/host/queue.h"
#include "core/util.h"

/* A long gap between polls is the caller's own delay, not the peer's. So each gap counts for only a fraction
 * of the timeout, and timing out takes at least this many polls. */
enum { POLLS_TO_TIME_OUT = 8 };

static const double grace_fraction = 0.1, longest_grace_seconds = 10;

/* The timeout for one transfer. In a tree, a greeting may be late because its sender is itself waiting in an
 * earlier stage. Each stage therefore waits a little longer, so that the absent rank's neighbour times out
 * first, and its notice names the right rank. */
static double patience(const slw_queue *queue, const slw_transfer *transfer)
{
    int stages = transfer->is_greeting ? transfer->stage : 0;
    return queue->timeout + stages * fmin(queue->timeout * grace_fraction, longest_grace_seconds);
}

static slw_status blame_peer(const slw_queue *queue, const slw_run *run, slw_status status)
{
    if (run->is_abandoned)
        return SLW_ERR_ARG;
    if (status == SLW_OK)
        return SLW_OK;
    char call[160];
    const slw_transfer *transfer = run->needed;
    slw_shape_describe(&run->jobs->shape, call, sizeof call);
    if (status != SLW_ERR_TIMEOUT)
        return slw_fail(SLW_ERR_TRANSPORT, "rank %d lost rank %d in %s: %s", queue->transport->rank,
                        transfer->peer, call, slw_last_error());
    return slw_fail(SLW_ERR_TIMEOUT, "rank %d timed out after %g s waiting for rank %d to %s %s",
                    queue->transport->rank, patience(queue, transfer), transfer->peer,
                    transfer->is_greeting && !transfer->is_send ? "join" : "go on with", call);
}

/* Without polling, a rank can wait for only one transfer at a time. To avoid deadlock, all ranks wait in this
 * order, in which a transfer depends only on earlier ones. */
static bool comes_before(const slw_run *a, const slw_run *b)
{
    if (a->turn != b->turn)
        return a->turn < b->turn;
    if (a->needed->is_greeting != b->needed->is_greeting)
        return a->needed->is_greeting;
    return a->needed->batch < b->needed->batch;
}

static void set_blocked(slw_progress *progress, bool is_blocked)
{
    pthread_mutex_lock(&progress->lock);
    progress->driver_is_blocked = is_blocked;
    pthread_cond_broadcast(&progress->changed);
    pthread_mutex_unlock(&progress->lock);
}

slw_status slw_queue_wait_for_one(slw_queue *queue, bool is_for_caller)
{
    slw_run *run = queue->runs;
    for (slw_run *other = run->next; other; other = other->next)
        if (comes_before(other, run))
            run = other;
    const slw_transport *transport = queue->transport;
    if (!is_for_caller)
        set_blocked(&queue->progress, true);
    slw_status status =
        transport->wait(transport->context, run->needed->handle, patience(queue, run->needed));
    if (!is_for_caller)
        set_blocked(&queue->progress, false);
    SLW_TRY(blame_peer(queue, run, status));
    run->needed->is_done = true;
    return SLW_OK;
}

slw_status slw_queue_poll_all(slw_queue *queue, bool is_for_caller, bool *moved)
{
    const slw_transport *transport = queue->transport;
    *moved = false;
    for (slw_run *run = queue->runs; run; run = run->next) {
        slw_transfer *transfer = run->needed;
        int done = 0;
        SLW_TRY(blame_peer(queue, run, transport->test(transport->context, transfer->handle, &done)));
        *moved |= transfer->is_done = done != 0;
        if (done || !is_for_caller)
            continue;
        double now = slw_now();
        if (transfer->polled_at > 0)
            transfer->idle_seconds += fmin(now - transfer->polled_at, queue->timeout / POLLS_TO_TIME_OUT);
        transfer->polled_at = now;
        if (transfer->idle_seconds > patience(queue, transfer))
            return blame_peer(queue, run, SLW_ERR_TIMEOUT);
    }
    return SLW_OK;
}
