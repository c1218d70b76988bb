/* The calls in progress on a communicator: which may run, what they wait for, and what a failure does. */
#ifndef SLW_COMM_HOST_QUEUE_H
#define SLW_COMM_HOST_QUEUE_H

#include "comm/host/progress.h"
#include "comm/host/run.h"
#include "core/error.h"

/* Starts zeroed but for the first six fields and `progress`. All its lists keep their items for reuse. */
struct slw_queue {
    const slw_transport *transport;
    const slw_cluster *cluster;
    const slw_device *device;
    double timeout;
    unsigned process;                  /* The slw_process() that made it. */
    void (*dispose)(slw_queue *queue); /* Frees what holds it. See slw_progress_let_go(). */
    slw_progress progress;

    slw_request *first, *last; /* Those with jobs that have not been given to a run, in order. */
    slw_run *runs;             /* One of collectives, or one for each way that sends and receives go. */
    slw_run *spare_runs;
    slw_request *all_requests, *spare_requests;

    slw_status failure;
    char failure_text[SLW_ERROR_CAPACITY];
    slw_buffer notice;
    bool is_unfinished; /* Set by slw_queue_close(): the transport may have transfers left. */
};

/* Takes jobs whose feedback is acquired, and releases it in the end, even if this fails. The collectives
 * among them are fused, and have the number `sequence`. Without `request`, waits for them all. */
slw_status slw_queue_submit(slw_queue *queue, const slw_job *jobs, size_t job_count, uint32_t sequence,
                            slw_request **request);

/* A request for a call that the device runs by itself, and knows by `ticket`, which is not 0. */
slw_status slw_queue_lend_request(slw_queue *queue, uint64_t ticket, slw_request **request);

/* Finishes every call, and leaves each result in its request. */
slw_status slw_queue_drain(slw_queue *queue);

/* Whether this is a forked child, which must leave the queue and its transport alone. */
bool slw_queue_is_inherited(const slw_queue *queue);

/* Refuses a queue that has failed, or is inherited. */
slw_status slw_queue_check(slw_queue *queue);

/* Ends every call with `status` and slw_last_error(), tells the peers, and refuses calls from now on. If it
 * has failed before, it gives that error again. */
slw_status slw_queue_fail(slw_queue *queue, slw_status status);

/* Abandons every call, and waits for no peer. slw_progress_let_go() follows. */
void slw_queue_close(slw_queue *queue);
void slw_queue_free(slw_queue *queue);

/* Under the lock. Whether the calls whose turn it is are the progress thread's to move. */
bool slw_queue_is_in_background(const slw_queue *queue);

/* For a driver that no caller is waiting for. Takes the calls as far as they go, and then looks for a
 * transfer: once, or if the transport cannot poll, until one is done. Gives whether there is more to do at
 * once. */
bool slw_queue_step(slw_queue *queue);

/* From wait.c. The first blocks on the one transfer that depends on none of the others. The second needs a
 * transport that can be polled, and says whether any transfer completed. It times out only if it
 * `is_for_caller`, since a request may be started long before its peer has reason to join it. */
slw_status slw_queue_wait_for_one(slw_queue *queue, bool is_for_caller);
slw_status slw_queue_poll_all(slw_queue *queue, bool is_for_caller, bool *moved);

#endif
