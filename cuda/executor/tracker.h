/* Puts a communicator's calls in one order, whatever their streams, and learns how they end. Each call that
 * is not captured gets the next ticket, from 1. */
#ifndef SLW_CUDA_EXECUTOR_TRACKER_H
#define SLW_CUDA_EXECUTOR_TRACKER_H

#include "comm/device.h"
#include "cuda/executor/nccl.h"
#include "cuda/executor/pool.h"

enum { SLW_TRACKER_MARKS = 64 };

typedef struct slw_tracker {
    const slw_host *host;
    slw_nccl *nccl;
    cudaEvent_t marks[SLW_TRACKER_MARKS]; /* The ends of the latest calls. */
    uint64_t issued, finished;
    double stalled_since; /* When the first unfinished call was first seen to be so, or 0. */

    cudaEvent_t captured_mark;      /* The end of the latest captured call, */
    unsigned long long captured_in; /* and its capture. */

    bool has_failed;
    slw_area alarm;   /* Pinned: `has_failed`, where queued work can read it. */
    slw_area verdict; /* On the device: the alarm as the running call last saw it. */
} slw_tracker;

/* `tracker` starts zeroed, and needs slw_tracker_close() even if this fails. */
slw_status slw_tracker_open(slw_tracker *tracker, const slw_host *host, slw_nccl *nccl, slw_pool *pool);

/* Abandons unfinished calls. False if the device may still be working on them. */
bool slw_tracker_close(slw_tracker *tracker);

/* These go before and after a call's work. `capture` is from slw_cuda_capture_of(). */
slw_status slw_tracker_begin(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture);
slw_status slw_tracker_end(slw_tracker *tracker, cudaStream_t stream, unsigned long long capture);

/* Gives a word on the device that is not 0 if the communicator has failed by this point of the stream. */
slw_status slw_tracker_judge(slw_tracker *tracker, cudaStream_t stream, const int **verdict);

/* Fails the communicator on an error of NCCL's or CUDA's, or when no call has ended within its timeout. */
slw_status slw_tracker_poll(slw_tracker *tracker, uint64_t ticket, bool waits, bool *done);

/* Waits in that way for all calls, and for `stream`. */
slw_status slw_tracker_synchronize(slw_tracker *tracker, cudaStream_t stream);

/* Fails the communicator with `status` and slw_last_error(), unless that is SLW_OK. Unfinished calls undo
 * their changes to residuals. */
slw_status slw_tracker_fail(slw_tracker *tracker, slw_status status);

#endif
