/* The calls in progress on a communicator: which may run, what they wait for, and what a failure does.
 *
 * Each call or group becomes a *request*, whose jobs are given to *runs* (run.h). A *way* is a (sender,
 * receiver) pair, whose sends and receives run in order. progress.h says which thread, the *driver*, does the
 * work. */
#ifndef SLW_COMM_HOST_QUEUE_H
#define SLW_COMM_HOST_QUEUE_H

#include "comm/host/progress.h"
#include "comm/host/run.h"
#include "core/error.h"

/* Starts zeroed, except for the first six fields and `progress`. Finished runs and requests are kept for
 * reuse. */
struct slw_queue {
    const slw_transport *transport;
    const slw_cluster *cluster;
    const slw_device *device;
    double timeout;
    unsigned process;                  /* The slw_process() that made it. */
    void (*dispose)(slw_queue *queue); /* Frees the queue's owner. See slw_progress_let_go(). */
    slw_progress progress;

    slw_request *first, *last; /* In order, the requests with jobs not yet given to a run. */
    /* The active runs: either a single run of collectives, or one run for each (sender, receiver) pair. */
    slw_run *runs;
    slw_run *spare_runs;
    slw_request *all_requests, *spare_requests;

    slw_status failure;
    char failure_text[SLW_ERROR_CAPACITY];
    slw_buffer notice;
    bool is_unfinished; /* Set by slw_queue_close(): the transport may have transfers left. */
};

/* The jobs' feedback must have been acquired. It is released when they end, or if this fails. The collectives
 * among the jobs are fused, under the sequence number `sequence`. If `request` is NULL, this blocks until all
 * have finished. */
slw_status slw_queue_submit(slw_queue *queue, const slw_job *jobs, size_t job_count, uint32_t sequence,
                            slw_request **request);

/* Makes a request for a call that the device runs by itself. `ticket`, which is not 0, identifies the call to
 * the device. */
slw_status slw_queue_lend_request(slw_queue *queue, uint64_t ticket, slw_request **request);

/* Finishes every call, and leaves each result in its request. */
slw_status slw_queue_drain(slw_queue *queue);

/* Whether this is a forked child, which must leave the queue and its transport alone. */
bool slw_queue_is_inherited(const slw_queue *queue);

/* Refuses a queue that has failed, or is inherited. */
slw_status slw_queue_check(slw_queue *queue);

/* Ends every call with `status` and slw_last_error(), notifies the peers, and refuses calls from now on. If
 * the queue had already failed, returns that earlier error. */
slw_status slw_queue_fail(slw_queue *queue, slw_status status);

/* Abandons every call, without waiting for any peer. Call slw_progress_let_go() afterwards. */
void slw_queue_close(slw_queue *queue);
void slw_queue_free(slw_queue *queue);

/* Whether the progress thread should drive the calls at the head of the queue. Call with the lock held. */
bool slw_queue_is_in_background(const slw_queue *queue);

/* One step of background progress. Advances the calls as far as possible, and then polls their transfers once
 * or, if the transport cannot poll, blocks until one is done. Returns whether to step again without
 * sleeping. */
bool slw_queue_step(slw_queue *queue);

/* Both are in wait.c. slw_queue_wait_for_one() blocks on the transfer that depends on none of the others.
 * slw_queue_poll_all() needs a transport that can poll, and sets `*moved` if any transfer completed. Polling
 * times out only if `is_for_caller` is set, since a request may be started long before its peer makes the
 * matching call. */
slw_status slw_queue_wait_for_one(slw_queue *queue, bool is_for_caller);
slw_status slw_queue_poll_all(slw_queue *queue, bool is_for_caller, bool *moved);

#endif
