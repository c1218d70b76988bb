/* The tracker learns whether a communicator's enqueued calls have finished, and aborts them after an error or
 * a timeout.
 *
 * Each call outside a graph capture gets a *ticket*, a number that counts up from 1, and a *mark*, a CUDA
 * event recorded after its last launch. Replays of a graph have neither, and report through signals.h.
 *
 * The watchdog thread also calls the functions under "For any thread". They do not touch the communicator's
 * queue, so a failure that they find is stored here until the caller's next call or wait. */
#ifndef SLW_CUDA_EXECUTOR_TRACKER_H
#define SLW_CUDA_EXECUTOR_TRACKER_H

#include <pthread.h>

#include "comm/device.h"
#include "core/error.h"
#include "cuda/executor/nccl.h"
#include "cuda/executor/order.h"
#include "cuda/executor/pool.h"
#include "cuda/executor/seals.h"

/* The most calls that can be unfinished at once. A CUDA stream holds about as many pending launches. */
enum { SLW_TRACKER_MARKS = 1024 };

typedef struct slw_tracker {
    const slw_host *host;
    slw_nccl *nccl;
    slw_order order;
    cudaEvent_t marks[SLW_TRACKER_MARKS]; /* A ring, indexed by ticket. */
    cudaEvent_t captured_mark;            /* Recorded after the latest captured call. */
    slw_signalling signals;
    _Atomic uint64_t issued;
    /* The caller may be blocked on work that has no ticket, such as a call that is still being enqueued. */
    atomic_bool is_busy;
    atomic_bool is_awaited; /* The caller is polling, so the watchdog need not. */
    atomic_bool has_captured, is_finished;
    /* A call has had a residual. From then on the device checks every seal, since a call must keep its
     * residual after an earlier call's mismatch that the host has yet to see. */
    bool judges_all;

    /* Guards changes to the fields below. Never held during a launch, since a launch can block. */
    pthread_mutex_t lock;
    /* The last ticket that finished successfully. It stops at a failure, because an aborted call still
     * reaches its mark, but with garbage for results. */
    _Atomic uint64_t finished;
    unsigned pulse;               /* The last value read from the pinned signals. */
    double stalled_since;         /* When the timeout started to run, or 0. Progress resets it. */
    slw_seal_ring seals;          /* The seals of unfinished calls, owned by ticket. */
    slw_seal_ring captured_seals; /* The seals of all calls ever captured. Identical calls share theirs. */
    atomic_bool has_failed;
    slw_status failure;
    char failure_text[SLW_ERROR_CAPACITY];
} slw_tracker;

/* `tracker` starts zeroed. Once initialised it needs slw_tracker_close(), even if opening it fails. */
void slw_tracker_init(slw_tracker *tracker, const slw_host *host, slw_nccl *nccl);
slw_status slw_tracker_open(slw_tracker *tracker, slw_pool *pool);

/* Abandons unfinished calls. Returns false if the device may still be using their memory. */
bool slw_tracker_close(slw_tracker *tracker);

/* Returns the communicator's failure, even one that has not been reported yet. Does not query the device. */
slw_status slw_tracker_check(slw_tracker *tracker);

/* Allocates the next call's seals, which stay in `signals` until slw_tracker_end(). If the ring is full, it
 * waits for earlier calls. */
slw_status slw_tracker_seal(slw_tracker *tracker, slw_pool *pool, slw_sealed_call call, bool is_captured);

/* These go before and after a call's work. `capture` is from slw_cuda_capture_of(). */
slw_status slw_tracker_begin(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture);
slw_status slw_tracker_end(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture);

/* Enqueues a check. Kernels after it on `stream` find `**verdict` non-zero if the communicator had failed by
 * then. */
slw_status slw_tracker_judge(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture,
                             const int **verdict);

/* Tells whether the call with `ticket` has finished, blocking if `waits`. Fails the communicator on an NCCL
 * or CUDA error, on a broken seal, or if no call finishes within the timeout. */
slw_status slw_tracker_poll(slw_tracker *tracker, uint64_t ticket, bool waits, bool *done);

/* Waits like slw_tracker_poll() for all calls, and for the work on `stream`, but not for the calls of other
 * communicators. */
slw_status slw_tracker_synchronize(slw_tracker *tracker, cudaStream_t stream);

/* Unless `status` is SLW_OK, abandons the calls and fails the communicator's queue. Returns the
 * communicator's first failure, which may be an earlier one. */
slw_status slw_tracker_fail(slw_tracker *tracker, slw_status status);

/* For any thread. */

/* Records `status` and slw_last_error() as the failure, and aborts NCCL. Unfinished calls then undo their
 * changes to residuals. Returns false if a failure had been recorded already. */
bool slw_tracker_abandon(slw_tracker *tracker, slw_status status);

/* Like slw_tracker_abandon(), but calls that have completed unnoticed still count as successes. */
void slw_tracker_abort(slw_tracker *tracker);

/* The watchdog's poll of all unfinished work. Returns a failure only if no other thread found it first. */
slw_status slw_tracker_watch(slw_tracker *tracker);

/* Waits for all calls, including replayed graphs, within the timeout. Returns the failure if there is one. */
slw_status slw_tracker_drain(slw_tracker *tracker);

/* Drains the calls and closes NCCL. After `patience` seconds, NCCL is left to close in the background. */
slw_status slw_tracker_finish(slw_tracker *tracker, double patience);

#endif
