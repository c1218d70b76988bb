#include "cuda/executor/timeline.h"

#include <sched.h>
#include <stdatomic.h>

#include "comm/comm.h"
#include "core/util.h"
#include "cuda/executor/machine.h"
#include "cuda/executor/move.h"

enum { ALARM_BYTES = 16 };

/* Once NCCL is aborted, what is left of the calls needs no peer. */
static const double seconds_to_drain = 1;

slw_status slw_timeline_open(slw_timeline *timeline, slw_fabric *fabric, slw_pool *pool)
{
    timeline->fabric = fabric;
    for (size_t i = 0; i < SLW_TIMELINE_MARKS; i++)
        SLW_TRY(slw_cuda_make_event(&timeline->marks[i]));
    SLW_TRY(slw_cuda_make_event(&timeline->captured_mark));
    SLW_TRY(slw_pool_reserve(pool, &timeline->verdict, ALARM_BYTES, SLW_ON_DEVICE));
    return slw_pool_reserve(pool, &timeline->alarm, ALARM_BYTES, SLW_PINNED);
}

static cudaEvent_t mark_of(const slw_timeline *timeline, uint64_t ticket)
{
    return timeline->marks[ticket % SLW_TIMELINE_MARKS];
}

slw_status slw_timeline_begin(slw_timeline *timeline, cudaStream_t stream, unsigned long long capture)
{
    if (capture ? capture != timeline->captured_in : timeline->finished == timeline->issued)
        return SLW_OK;
    return slw_cuda_wait(stream, capture ? timeline->captured_mark : mark_of(timeline, timeline->issued));
}

slw_status slw_timeline_end(slw_timeline *timeline, cudaStream_t stream, unsigned long long capture)
{
    if (!capture)
        return slw_cuda_record(mark_of(timeline, ++timeline->issued), stream);
    timeline->captured_in = capture;
    return slw_cuda_record(timeline->captured_mark, stream);
}

/* Through a copy, since the blocks of one kernel could otherwise see the alarm differently. */
slw_status slw_timeline_judge(slw_timeline *timeline, cudaStream_t stream, const int **verdict)
{
    *verdict = (const int *)timeline->verdict.data;
    return slw_cuda_move(&(slw_move){timeline->verdict.data, timeline->alarm.data, ALARM_BYTES, NULL}, 1,
                         NULL, stream);
}

/* The alarm comes first, since the abort lets the queued work go on, with garbage for messages. */
static void abandon(slw_timeline *timeline)
{
    timeline->has_failed = true;
    atomic_store((atomic_int *)timeline->alarm.data, 1);
    slw_fabric_close(timeline->fabric, true);
}

slw_status slw_timeline_fail(slw_timeline *timeline, slw_status status)
{
    if (status == SLW_OK)
        return SLW_OK;
    abandon(timeline);
    return slw_queue_fail(&timeline->comm->queue, status);
}

/* Notes the calls that have ended, up to `ticket`. */
static slw_status advance(slw_timeline *timeline, uint64_t ticket)
{
    while (timeline->finished < ticket) {
        uint64_t next = timeline->finished + 1;
        if (timeline->issued - next >= SLW_TIMELINE_MARKS)
            next = timeline->issued - SLW_TIMELINE_MARKS + 1;
        cudaError_t error = cudaEventQuery(mark_of(timeline, next));
        if (error == cudaErrorNotReady)
            break;
        SLW_TRY_CUDA(error, "finish a call");
        timeline->finished = next;
        timeline->stalled_since = 0;
    }
    return SLW_OK;
}

static slw_status look(slw_timeline *timeline, uint64_t ticket)
{
    SLW_TRY(advance(timeline, ticket));
    if (timeline->finished >= ticket)
        return SLW_OK;
    SLW_TRY(slw_fabric_check(timeline->fabric));
    double now = slw_now(), timeout = timeline->comm->queue.timeout;
    if (timeline->stalled_since == 0)
        timeline->stalled_since = now;
    if (now - timeline->stalled_since <= timeout)
        return SLW_OK;
    return slw_fail(
        SLW_ERR_TIMEOUT,
        "rank %d timed out after %g s waiting for a call on the GPU: a peer has died, or has not made the "
        "same call; SLW_CHECK=1 finds calls that differ",
        timeline->comm->transport.rank, timeout);
}

slw_status slw_timeline_poll(slw_timeline *timeline, uint64_t ticket, bool waits, bool *done)
{
    for (;; sched_yield()) {
        if (!timeline->has_failed)
            slw_timeline_fail(timeline, look(timeline, ticket));
        *done = timeline->finished >= ticket;
        const slw_queue *queue = &timeline->comm->queue;
        if (!*done && timeline->has_failed)
            return slw_fail(queue->failure, "%s", queue->failure_text);
        if (*done || !waits)
            return SLW_OK;
    }
}

slw_status slw_timeline_synchronize(slw_timeline *timeline, cudaStream_t stream)
{
    SLW_TRY(slw_timeline_fail(timeline, slw_timeline_begin(timeline, stream, 0)));
    SLW_TRY(slw_timeline_fail(timeline, slw_timeline_end(timeline, stream, 0)));
    return slw_timeline_poll(timeline, timeline->issued, true, &(bool){false});
}

static bool is_idle(slw_timeline *timeline)
{
    return advance(timeline, timeline->issued) == SLW_OK && timeline->finished == timeline->issued;
}

bool slw_timeline_close(slw_timeline *timeline)
{
    bool idle = is_idle(timeline);
    if (!idle) {
        abandon(timeline);
        for (double start = slw_now();
             timeline->fabric->is_ours && !idle && slw_now() - start < seconds_to_drain; sched_yield())
            idle = is_idle(timeline);
    }
    for (size_t i = 0; i < SLW_TIMELINE_MARKS; i++)
        slw_cuda_destroy_event(timeline->marks[i]);
    slw_cuda_destroy_event(timeline->captured_mark);
    return idle;
}
