/* Who moves a queue's calls along. One thread at a time is its driver, and alone touches its runs and its
 * transport. That is a caller who waits on it, a caller who waits on another communicator, or its progress
 * thread. */
#ifndef SLW_COMM_HOST_PROGRESS_H
#define SLW_COMM_HOST_PROGRESS_H

#include <pthread.h>
#include <stdbool.h>

#include "comm/device.h"

typedef struct slw_progress {
    /* Guards the rest, the queue's list of requests, whether each has finished, and the queue's failure. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* The driver has left or has blocked, or a request has finished. */
    pthread_cond_t wake;    /* For the progress thread. */

    size_t pending;    /* Unfinished requests. */
    size_t running[2]; /* Those that have begun: that the progress thread may run, and that it may not. */
    int waiters;       /* Callers who want to drive. The progress thread gives way to them. */
    bool has_driver;
    bool driver_is_blocked; /* The progress thread is in a wait of the transport's. */
    pthread_t driver;

    bool wants_thread, has_thread;
    pthread_t thread;

    /* Set once the queue has had a request that its caller did not wait for at once. */
    uint64_t serial;
    pthread_t starter; /* Of the latest such request. */
    slw_queue *next_listed;

    bool is_closing;
    bool is_orphan; /* It was closed while its driver was inside the transport. */
    int holders;    /* Of an orphan: the closer and the driver. The last to let go frees it. */
} slw_progress;

/* Under the lock. */
static inline bool slw_progress_thread_drives(const slw_progress *progress)
{
    return progress->has_driver && progress->has_thread && pthread_equal(progress->driver, progress->thread);
}

void slw_progress_init(slw_progress *progress);

/* Becomes the driver, or gives false: once `*unfinished`, if there is one, is 0; or, if it is not to outwait
 * the transport, once the progress thread is blocked in that. */
bool slw_progress_drive(slw_queue *queue, const size_t *unfinished, bool outwaits_transport);
void slw_progress_leave(slw_queue *queue);

/* Comes after a request is queued that its caller does not wait for. `*is_taken` says whether the progress
 * thread will start it. */
slw_status slw_progress_hand_over(slw_queue *queue, bool *is_taken);

/* Moves along, without waiting, the requests that this thread has started on queues that have no driver.
 * Peers may be waiting for those first. Gives whether there were any. */
bool slw_progress_help(void);

/* Stops the driver and the thread without waiting for a peer, and calls `end` under the lock. */
void slw_progress_close(slw_queue *queue, void (*end)(slw_queue *queue));

/* Follows that. Calls the queue's `dispose`, now or when its driver is out of the transport. */
void slw_progress_let_go(slw_queue *queue);

#endif
