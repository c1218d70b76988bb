#include "cuda/executor/tracker.h"

#include <sched.h>
#include <stdatomic.h>

#include "core/error.h"
#include "core/util.h"
#include "cuda/executor/machine.h"
#include "cuda/executor/move.h"

enum { ALARM_BYTES = 16 };

/* Once NCCL is aborted, what is left of the calls needs no peer. */
static const double seconds_to_drain = 1;

slw_status slw_tracker_open(slw_tracker *tracker, const slw_host *host, slw_nccl *nccl, slw_pool *pool)
{
    tracker->host = host;
    tracker->nccl = nccl;
    for (size_t i = 0; i < SLW_TRACKER_MARKS; i++)
        SLW_TRY(slw_cuda_make_event(&tracker->marks[i]));
    SLW_TRY(slw_cuda_make_event(&tracker->captured_mark));
    SLW_TRY(slw_pool_reserve(pool, &tracker->verdict, ALARM_BYTES, SLW_ON_DEVICE));
    return slw_pool_reserve(pool, &tracker->alarm, ALARM_BYTES, SLW_PINNED);
}

static cudaEvent_t mark_of(const slw_tracker *tracker, uint64_t ticket)
{
    return tracker->marks[ticket % SLW_TRACKER_MARKS];
}

slw_status slw_tracker_begin(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture)
{
    if (capture ? capture != tracker->captured_in : tracker->finished == tracker->issued)
        return SLW_OK;
    return slw_cuda_wait(stream, capture ? tracker->captured_mark : mark_of(tracker, tracker->issued));
}

slw_status slw_tracker_end(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture)
{
    if (!capture)
        return slw_cuda_record(mark_of(tracker, ++tracker->issued), stream);
    tracker->captured_in = capture;
    return slw_cuda_record(tracker->captured_mark, stream);
}

/* Through a copy, since the blocks of one kernel could otherwise see the alarm differently. */
slw_status slw_tracker_judge(slw_tracker *tracker, cudaStream_t stream, const int **verdict)
{
    *verdict = (const int *)tracker->verdict.data;
    return slw_cuda_move(&(slw_move){tracker->verdict.data, tracker->alarm.data, ALARM_BYTES}, 1, NULL,
                         stream);
}

/* The alarm comes first, since the abort lets the queued work go on, with garbage for messages. */
static void abandon(slw_tracker *tracker)
{
    tracker->has_failed = true;
    atomic_store((atomic_int *)tracker->alarm.data, 1);
    slw_nccl_close(tracker->nccl, true);
}

slw_status slw_tracker_fail(slw_tracker *tracker, slw_status status)
{
    if (status == SLW_OK)
        return SLW_OK;
    abandon(tracker);
    return slw_services.fail(tracker->host->queue, status);
}

/* Notes the calls that have ended, up to `ticket`. */
static slw_status advance(slw_tracker *tracker, uint64_t ticket)
{
    while (tracker->finished < ticket) {
        uint64_t next = tracker->finished + 1;
        if (tracker->issued - next >= SLW_TRACKER_MARKS)
            next = tracker->issued - SLW_TRACKER_MARKS + 1;
        cudaError_t error = cudaEventQuery(mark_of(tracker, next));
        if (error == cudaErrorNotReady)
            break;
        SLW_TRY_CUDA(error, "finish a call");
        tracker->finished = next;
        tracker->stalled_since = 0;
    }
    return SLW_OK;
}

static slw_status look(slw_tracker *tracker, uint64_t ticket)
{
    SLW_TRY(advance(tracker, ticket));
    if (tracker->finished >= ticket)
        return SLW_OK;
    SLW_TRY(slw_nccl_check(tracker->nccl));
    double now = slw_now(), timeout = *tracker->host->timeout;
    if (tracker->stalled_since == 0)
        tracker->stalled_since = now;
    if (now - tracker->stalled_since <= timeout)
        return SLW_OK;
    return slw_fail(
        SLW_ERR_TIMEOUT,
        "rank %d timed out after %g s waiting for a call on the GPU: a peer has died, or has not made the "
        "same call; SLW_CHECK=1 finds calls that differ",
        slw_comm_rank(tracker->host->comm), timeout);
}

slw_status slw_tracker_poll(slw_tracker *tracker, uint64_t ticket, bool waits, bool *done)
{
    for (;; sched_yield()) {
        slw_services.help();
        if (!tracker->has_failed)
            slw_tracker_fail(tracker, look(tracker, ticket));
        *done = tracker->finished >= ticket;
        if (!*done && tracker->has_failed)
            return slw_services.fail(tracker->host->queue, SLW_ERR_DEVICE);
        if (*done || !waits)
            return SLW_OK;
    }
}

slw_status slw_tracker_synchronize(slw_tracker *tracker, cudaStream_t stream)
{
    SLW_TRY(slw_tracker_fail(tracker, slw_tracker_begin(tracker, stream, 0)));
    SLW_TRY(slw_tracker_fail(tracker, slw_tracker_end(tracker, stream, 0)));
    return slw_tracker_poll(tracker, tracker->issued, true, &(bool){false});
}

static bool is_idle(slw_tracker *tracker)
{
    return advance(tracker, tracker->issued) == SLW_OK && tracker->finished == tracker->issued;
}

bool slw_tracker_close(slw_tracker *tracker)
{
    bool idle = is_idle(tracker);
    if (!idle) {
        abandon(tracker);
        for (double start = slw_now();
             tracker->nccl->is_ours && !idle && slw_now() - start < seconds_to_drain; sched_yield())
            idle = is_idle(tracker);
    }
    for (size_t i = 0; i < SLW_TRACKER_MARKS; i++)
        slw_cuda_destroy_event(tracker->marks[i]);
    slw_cuda_destroy_event(tracker->captured_mark);
    return idle;
}
