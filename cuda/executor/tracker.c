#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for pthread_tryjoin_np(). */
#include "cuda/executor/tracker.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/util.h"
#include "cuda/executor/machine.h"

/* Memory cannot be allocated during a capture, so captured calls have a fixed number of seals. */
enum { FIRST_SEALS = 2 * SLW_TRACKER_MARKS, CAPTURED_SEALS = 8192 };

/* How long to wait for aborted calls to leave the stream. They no longer depend on any peer. */
static const double seconds_to_drain = 1;

/* NCCL does not close while a graph holds its communicator, so waiting longer would not help. */
static const double seconds_to_close_with_graphs = 10;

void slw_tracker_init(slw_tracker *tracker, const slw_host *host, slw_nccl *nccl)
{
    tracker->host = host;
    tracker->nccl = nccl;
    pthread_mutex_init(&tracker->lock, NULL);
}

slw_status slw_tracker_open(slw_tracker *tracker, slw_pool *pool)
{
    SLW_TRY(slw_signals_load());
    for (size_t i = 0; i < SLW_TRACKER_MARKS; i++)
        SLW_TRY(slw_cuda_make_event(&tracker->marks[i]));
    SLW_TRY(slw_cuda_make_event(&tracker->captured_mark));
    slw_area on_device = {0}, pinned = {0};
    SLW_TRY(slw_pool_reserve(pool, &on_device, sizeof(slw_signals), SLW_ON_DEVICE));
    SLW_TRY(slw_pool_reserve(pool, &pinned, sizeof(slw_signals), SLW_PINNED));
    tracker->signals.on_device = (slw_signals *)on_device.data;
    tracker->signals.pinned = (slw_signals *)pinned.data;
    SLW_TRY(slw_seals_reserve(&tracker->seals, pool, FIRST_SEALS));
    return slw_seals_reserve(&tracker->captured_seals, pool, CAPTURED_SEALS);
}

static cudaEvent_t mark_of(const slw_tracker *tracker, uint64_t ticket)
{
    return tracker->marks[ticket % SLW_TRACKER_MARKS];
}

static slw_seal *add_seals(slw_tracker *tracker, slw_seal_ring *ring, const slw_sealed_call *call,
                           uint64_t owner)
{
    pthread_mutex_lock(&tracker->lock);
    slw_seal *seals = slw_seals_add(ring, call, owner);
    pthread_mutex_unlock(&tracker->lock);
    return seals;
}

/* A graph can be replayed at any point, so a captured call's signature leaves out the sequence number. */
static slw_status seal_captured(slw_tracker *tracker, slw_sealed_call call, slw_seal **seals)
{
    uint64_t key = call.sequence = 0;
    for (size_t i = 0; i < call.job_count; i++)
        key = slw_hash_word(key, call.jobs[i].choice.digest);
    *seals = slw_seals_find(&tracker->captured_seals, key);
    if (!*seals)
        *seals = add_seals(tracker, &tracker->captured_seals, &call, key);
    if (*seals)
        return SLW_OK;
    return slw_fail(
        SLW_ERR_ARG,
        "the communicator can check no more than %d different captured calls; make a new one, or set "
        "SLW_CHECK=0",
        CAPTURED_SEALS);
}

static slw_status seal_next(slw_tracker *tracker, slw_pool *pool, const slw_sealed_call *call,
                            slw_seal **seals)
{
    slw_seal_ring *ring = &tracker->seals;
    while (!(*seals = add_seals(tracker, ring, call, tracker->issued + 1))) {
        uint64_t oldest = tracker->finished + 1;
        if (oldest <= tracker->issued) {
            SLW_TRY(slw_tracker_poll(tracker, oldest, true, &(bool){false}));
            continue;
        }
        /* With all calls finished, no other thread looks at the ring. */
        SLW_TRY(slw_seals_reserve(ring, pool, slw_max(ring->capacity, 4 * slw_seals_needed(call))));
    }
    return SLW_OK;
}

slw_status slw_tracker_seal(slw_tracker *tracker, slw_pool *pool, slw_sealed_call call, bool is_captured)
{
    size_t count = slw_seals_needed(&call);
    slw_seal **seals = &tracker->signals.seals;
    if (count > 0)
        SLW_TRY(is_captured ? seal_captured(tracker, call, seals) : seal_next(tracker, pool, &call, seals));
    tracker->signals.seal_count = count;
    return SLW_OK;
}

/* Waits until the next ticket's mark is free. */
static slw_status open_ticket(slw_tracker *tracker)
{
    if (tracker->issued - tracker->finished >= SLW_TRACKER_MARKS)
        SLW_TRY(slw_tracker_poll(tracker, tracker->issued - SLW_TRACKER_MARKS + 1, true, &(bool){false}));
    tracker->is_busy = true;
    return SLW_OK;
}

static slw_status issue_ticket(slw_tracker *tracker, cudaStream_t stream)
{
    SLW_TRY(slw_cuda_record(mark_of(tracker, tracker->issued + 1), stream));
    tracker->issued++;
    tracker->is_busy = false;
    return SLW_OK;
}

slw_status slw_tracker_begin(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture)
{
    if (!capture)
        SLW_TRY(open_ticket(tracker));
    SLW_TRY(slw_order_wait(&tracker->order, stream, capture));
    /* The host is not told when a graph is replayed, so the graph itself signals that a call has begun. */
    return capture ? slw_signals_pulse(tracker->signals, true, stream) : SLW_OK;
}

slw_status slw_tracker_end(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture)
{
    if (capture) {
        tracker->has_captured = true;
        SLW_TRY(slw_signals_pulse(tracker->signals, false, stream));
    }
    tracker->signals.seal_count = 0;
    cudaEvent_t mark = capture ? tracker->captured_mark : mark_of(tracker, tracker->issued + 1);
    SLW_TRY(capture ? slw_cuda_record(mark, stream) : issue_ticket(tracker, stream));
    slw_order_pass(&tracker->order, (slw_order_mark){mark, capture});
    return SLW_OK;
}

static slw_status judge_unfinished(slw_tracker *tracker, cudaStream_t stream)
{
    slw_seal *runs[2];
    size_t counts[2];
    pthread_mutex_lock(&tracker->lock);
    slw_seals_hold(&tracker->seals, tracker->issued + 1, runs, counts);
    pthread_mutex_unlock(&tracker->lock);
    slw_signalling signals = tracker->signals;
    /* The second run is empty unless the ring has wrapped, and an empty one would still cost a launch. */
    int run_count = counts[1] > 0 ? 2 : 1;
    for (int i = 0; i < run_count; i++) {
        signals.seals = runs[i], signals.seal_count = counts[i];
        SLW_TRY(slw_signals_judge(signals, stream));
    }
    return SLW_OK;
}

slw_status slw_tracker_judge(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture,
                             const int **verdict)
{
    *verdict = &tracker->signals.on_device->alarm;
    if (tracker->judges_all || capture)
        return slw_signals_judge(tracker->signals, stream);
    tracker->judges_all = true;
    return judge_unfinished(tracker, stream);
}

/* The alarm must be raised before the abort, which lets the queued kernels run on with garbage for
 * messages. */
bool slw_tracker_abandon(slw_tracker *tracker, slw_status status)
{
    pthread_mutex_lock(&tracker->lock);
    bool is_first = !tracker->has_failed;
    if (is_first) {
        tracker->failure = status;
        snprintf(tracker->failure_text, sizeof tracker->failure_text, "%s", slw_last_error());
        atomic_store((atomic_int *)&tracker->signals.pinned->alarm, 1);
        tracker->order.is_abandoned = !tracker->nccl->is_ours;
        tracker->has_failed = true;
    }
    pthread_mutex_unlock(&tracker->lock);
    slw_nccl_abort(tracker->nccl);
    return is_first;
}

static slw_status failure_of(const slw_tracker *tracker)
{
    return tracker->has_failed ? slw_fail(tracker->failure, "%s", tracker->failure_text) : SLW_OK;
}

slw_status slw_tracker_fail(slw_tracker *tracker, slw_status status)
{
    if (status == SLW_OK)
        return SLW_OK;
    slw_tracker_abandon(tracker, status);
    return slw_services.fail(tracker->host->queue, failure_of(tracker));
}

slw_status slw_tracker_check(slw_tracker *tracker)
{
    if (tracker->is_finished)
        return slw_fail(SLW_ERR_ARG, "the communicator takes no calls over NCCL after slw_comm_finish()");
    return slw_tracker_fail(tracker,
                            tracker->has_failed ? failure_of(tracker) : slw_nccl_check(tracker->nccl));
}

static slw_status check_replays(const slw_tracker *tracker)
{
    const slw_seal *broken = atomic_load((const slw_seal *_Atomic *)&tracker->signals.pinned->broken);
    return broken ? slw_seals_blame(&tracker->captured_seals, broken, tracker->nccl->rank) : SLW_OK;
}

/* Advances `finished` over the calls that have completed, up to `ticket`. Mismatched calls may hang, so the
 * seals of the first unfinished call are checked too. The lock must be held. */
static slw_status advance(slw_tracker *tracker, uint64_t ticket)
{
    while (tracker->finished < ticket) {
        uint64_t next = tracker->finished + 1;
        cudaError_t error = cudaEventQuery(mark_of(tracker, next));
        SLW_TRY(check_replays(tracker));
        SLW_TRY(slw_seals_check(&tracker->seals, next, error == cudaSuccess, tracker->nccl->rank));
        if (error == cudaErrorNotReady)
            break;
        SLW_TRY_CUDA(error, "finish a call");
        tracker->finished = next;
        tracker->stalled_since = 0;
    }
    SLW_TRY(check_replays(tracker));
    unsigned pulse = atomic_load((atomic_uint *)&tracker->signals.pinned->pulse);
    if (pulse != tracker->pulse)
        tracker->stalled_since = 0;
    tracker->pulse = pulse;
    return SLW_OK;
}

/* Checks for an NCCL error or a timeout while some work is pending. The lock must be held. */
static slw_status check_stall(slw_tracker *tracker, bool asks_nccl)
{
    if (asks_nccl)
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

/* Polls once, and returns a failure only if this thread is the first to find it.
 *
 * The watchdog also times work that has no ticket: a call that is still being enqueued, and a replayed graph.
 * It never queries a borrowed NCCL communicator, which its owner may be using on another thread. */
static slw_status look(slw_tracker *tracker, uint64_t ticket, bool is_watchdog)
{
    pthread_mutex_lock(&tracker->lock);
    slw_status status = tracker->has_failed ? SLW_OK : advance(tracker, ticket);
    bool is_waiting =
        tracker->finished < ticket || (is_watchdog && (tracker->is_busy || tracker->pulse % 2 == 1));
    /* Otherwise the time spent idle could count against the next call. */
    if (is_watchdog && !is_waiting)
        tracker->stalled_since = 0;
    if (status == SLW_OK && is_waiting && !tracker->has_failed)
        status = check_stall(tracker, !is_watchdog || tracker->nccl->is_ours);
    pthread_mutex_unlock(&tracker->lock);
    return status != SLW_OK && slw_tracker_abandon(tracker, status) ? failure_of(tracker) : SLW_OK;
}

slw_status slw_tracker_watch(slw_tracker *tracker)
{
    return tracker->is_awaited ? SLW_OK : look(tracker, tracker->issued, true);
}

void slw_tracker_abort(slw_tracker *tracker)
{
    look(tracker, tracker->issued, true);
    slw_tracker_abandon(tracker,
                        slw_fail(SLW_ERR_TRANSPORT, "rank %d aborted the communicator", tracker->nccl->rank));
}

static slw_status wait_for(slw_tracker *tracker, uint64_t ticket, bool waits, bool *done)
{
    tracker->is_awaited = waits;
    for (;; sched_yield()) {
        slw_services.help();
        look(tracker, ticket, false);
        *done = tracker->finished >= ticket;
        if (*done || !waits || tracker->has_failed)
            break;
    }
    tracker->is_awaited = false;
    return *done ? SLW_OK : failure_of(tracker);
}

slw_status slw_tracker_poll(slw_tracker *tracker, uint64_t ticket, bool waits, bool *done)
{
    return slw_tracker_fail(tracker, wait_for(tracker, ticket, waits, done));
}

/* The ticket takes no place in the order of calls. It launches nothing, and the peers may join another
 * communicator's call only after this wait has returned. */
slw_status slw_tracker_synchronize(slw_tracker *tracker, cudaStream_t stream)
{
    SLW_TRY(slw_tracker_fail(tracker, open_ticket(tracker)));
    SLW_TRY(slw_tracker_fail(tracker, issue_ticket(tracker, stream)));
    return slw_tracker_poll(tracker, tracker->issued, true, &(bool){false});
}

/* NOLINTBEGIN(performance-no-int-to-ptr): the thread may outlive any memory that it was given. */
static void *synchronize_device(void *device)
{
    slw_cuda_adopt_thread((int)(intptr_t)device);
    return (void *)(intptr_t)cudaDeviceSynchronize();
}

/* Graphs may have been launched on any stream, so waiting for them means waiting for the whole device. That
 * has no timeout, and no abort ends it if the NCCL communicator is borrowed, so another thread does it.
 * Returns cudaErrorNotReady if the device is still busy `seconds_to_drain` after a failure. */
static cudaError_t await_graphs(slw_tracker *tracker)
{
    pthread_t thread;
    if (slw_cuda_start_thread(&thread, synchronize_device, (void *)(intptr_t)tracker->nccl->device) != SLW_OK)
        return cudaDeviceSynchronize();
    tracker->is_awaited = tracker->is_busy = true;
    void *result;
    bool has_joined;
    double deadline = INFINITY;
    while (!(has_joined = pthread_tryjoin_np(thread, &result) == 0) && slw_now() < deadline) {
        look(tracker, tracker->issued, true);
        if (tracker->has_failed)
            deadline = fmin(deadline, slw_now() + seconds_to_drain);
        usleep(200);
    }
    tracker->is_awaited = tracker->is_busy = false;
    if (!has_joined)
        pthread_detach(thread);
    return has_joined ? (cudaError_t)(intptr_t)result : cudaErrorNotReady;
}
/* NOLINTEND(performance-no-int-to-ptr) */

slw_status slw_tracker_drain(slw_tracker *tracker)
{
    if (tracker->is_finished)
        return SLW_OK;
    SLW_TRY(wait_for(tracker, tracker->issued, true, &(bool){false}));
    cudaError_t error = tracker->has_captured && !tracker->has_failed ? await_graphs(tracker) : cudaSuccess;
    look(tracker, 0, false);
    SLW_TRY(failure_of(tracker));
    return slw_cuda_status(error, "finish the graphs that hold calls");
}

slw_status slw_tracker_finish(slw_tracker *tracker, double patience)
{
    slw_status status = slw_tracker_drain(tracker);
    if (status == SLW_OK && tracker->nccl->is_ours)
        status = slw_nccl_check(tracker->nccl);
    if (status != SLW_OK) {
        slw_tracker_abandon(tracker, status);
        return failure_of(tracker);
    }
    tracker->is_finished = true;
    double timeout = *tracker->host->timeout;
    double most = tracker->has_captured ? fmin(timeout, seconds_to_close_with_graphs) : timeout;
    if (slw_nccl_destroy(tracker->nccl, fmin(patience, most), most) || patience < timeout ||
        tracker->has_captured)
        return SLW_OK;
    return slw_fail(
        SLW_ERR_TIMEOUT,
        "rank %d timed out after %g s waiting for NCCL to close: a peer has not received what was "
        "sent to it, or has not closed its communicator",
        slw_comm_rank(tracker->host->comm), timeout);
}

static bool is_idle(const slw_tracker *tracker)
{
    for (uint64_t ticket = tracker->issued; ticket > tracker->finished; ticket--)
        if (cudaEventQuery(mark_of(tracker, ticket)) != cudaSuccess)
            return false;
    return true;
}

bool slw_tracker_close(slw_tracker *tracker)
{
    slw_nccl_abort(tracker->nccl);
    bool idle = is_idle(tracker);
    for (double start = slw_now(); tracker->nccl->is_ours && !idle && slw_now() - start < seconds_to_drain;
         sched_yield())
        idle = is_idle(tracker);
    if (idle && tracker->has_captured && tracker->has_failed)
        idle = await_graphs(tracker) != cudaErrorNotReady;
    slw_order_leave(&tracker->order);
    for (size_t i = 0; i < SLW_TRACKER_MARKS; i++)
        slw_cuda_destroy_event(tracker->marks[i]);
    slw_cuda_destroy_event(tracker->captured_mark);
    slw_seals_free(&tracker->seals);
    slw_seals_free(&tracker->captured_seals);
    pthread_mutex_destroy(&tracker->lock);
    return idle;
}
