/* Learns how a communicator's calls end, and ends them if they cannot. Each call that is not captured gets
 * the next ticket, from 1.
 *
 * The functions under "For any thread" are also the watchdog's. They leave the communicator's queue alone, so
 * a failure that they find stays here until the caller next comes by. */
#ifndef SLW_CUDA_EXECUTOR_TRACKER_H
#define SLW_CUDA_EXECUTOR_TRACKER_H

#include <pthread.h>

#include "comm/device.h"
#include "core/error.h"
#include "cuda/executor/nccl.h"
#include "cuda/executor/order.h"
#include "cuda/executor/pool.h"
#include "cuda/executor/seals.h"

/* No more calls than this are unfinished at once. A stream holds no more launches either. */
enum { SLW_TRACKER_MARKS = 1024 };

typedef struct slw_tracker {
    const slw_host *host;
    slw_nccl *nccl;
    slw_order order;
    cudaEvent_t marks[SLW_TRACKER_MARKS]; /* The ends of the latest calls. */
    cudaEvent_t captured_mark;            /* The end of the latest captured call. */
    slw_signalling signals;
    _Atomic uint64_t issued;
    atomic_bool is_enqueuing; /* A call has begun, and has no ticket yet. It may be blocked in a launch. */
    atomic_bool is_awaited;   /* The caller is polling, and so will find a failure without the watchdog. */
    atomic_bool has_captured, is_finished;

    /* Guards changes to the rest. Nobody launches under it, since a launch can block. */
    pthread_mutex_t lock;
    _Atomic uint64_t finished;    /* It stops at a failure, since the abort makes calls end with garbage. */
    unsigned pulse;               /* As last seen. */
    double stalled_since;         /* When work was first seen to be waiting since any last ended, or 0. */
    slw_seal_ring seals;          /* Of the unfinished calls, by ticket. */
    slw_seal_ring captured_seals; /* Of every call that was ever captured. Like calls share theirs. */
    atomic_bool has_failed;
    slw_status failure;
    char failure_text[SLW_ERROR_CAPACITY];
} slw_tracker;

/* `tracker` starts zeroed. After the first of these it needs slw_tracker_close(), even if the second fails.
 */
void slw_tracker_init(slw_tracker *tracker, const slw_host *host, slw_nccl *nccl);
slw_status slw_tracker_open(slw_tracker *tracker, slw_pool *pool);

/* Abandons unfinished calls. False if the device may still be working on them. */
bool slw_tracker_close(slw_tracker *tracker);

/* Refuses a call after a failure, even one that the caller has not heard of yet. Does not ask the device. */
slw_status slw_tracker_check(slw_tracker *tracker);

/* Gives the next call its seals, in `signals`, until it ends. It may wait for earlier calls to make room. */
slw_status slw_tracker_seal(slw_tracker *tracker, slw_pool *pool, slw_sealed_call call, bool is_captured);

/* These go before and after a call's work. `capture` is from slw_cuda_capture_of(). */
slw_status slw_tracker_begin(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture);
slw_status slw_tracker_end(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture);

/* Gives a word on the device that is not 0 if the communicator has failed by this point of the stream. */
slw_status slw_tracker_judge(slw_tracker *tracker, cudaStream_t stream, const int **verdict);

/* Fails the communicator on an error of NCCL's or CUDA's, on a broken seal, or when no call has ended within
 * its timeout. */
slw_status slw_tracker_poll(slw_tracker *tracker, uint64_t ticket, bool waits, bool *done);

/* Waits in that way for all calls, and for `stream`. */
slw_status slw_tracker_synchronize(slw_tracker *tracker, cudaStream_t stream);

/* Unless `status` is SLW_OK, abandons the calls and fails the queue too. Gives the first failure. */
slw_status slw_tracker_fail(slw_tracker *tracker, slw_status status);

/* For any thread. */

/* Keeps `status` and slw_last_error() as the failure, and aborts NCCL. Unfinished calls undo their changes to
 * residuals. False if there was a failure already. */
bool slw_tracker_abandon(slw_tracker *tracker, slw_status status);

/* Looks once at all unfinished work, as a poll does. Gives a failure only if it is the first to find one. */
slw_status slw_tracker_watch(slw_tracker *tracker);

/* Waits for all calls, replayed ones too, and gives the failure if there is one. */
slw_status slw_tracker_drain(slw_tracker *tracker);

/* Drains, and closes NCCL. If that takes more than `patience` seconds, it goes on in the background. */
slw_status slw_tracker_finish(slw_tracker *tracker, double patience);

#endif
