/* Decides which thread makes progress on a queue's calls. One thread at a time is the queue's *driver*, and
 * only it touches the queue's runs and transport. The driver is a caller waiting on this communicator, a
 * caller waiting on another communicator, or the queue's progress thread. */
#ifndef SLW_COMM_HOST_PROGRESS_H
#define SLW_COMM_HOST_PROGRESS_H

#include <pthread.h>
#include <stdbool.h>

#include "comm/device.h"

typedef struct slw_progress {
    /* Guards the fields below, the queue's list of requests, whether each has finished, and the queue's
     * failure. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* The driver has left or has blocked, or a request has finished. */
    pthread_cond_t wake;    /* For the progress thread. */

    size_t pending;    /* Unfinished requests. */
    size_t running[2]; /* Started requests: [0] those that the progress thread may run, [1] the others. */
    int waiters;       /* Callers who want to drive. The progress thread gives way to them. */
    bool has_driver;
    bool driver_is_blocked; /* The progress thread is blocked in the transport's wait(). */
    pthread_t driver;

    bool wants_thread, has_thread;
    pthread_t thread;

    /* These three are set once the queue has had a non-blocking request. They put it on the process-wide list
     * that slw_progress_help() searches. */
    uint64_t serial;
    pthread_t starter; /* The thread that started the latest such request. */
    slw_queue *next_listed;

    bool is_closing;
    bool is_orphan; /* The queue was closed while its driver was inside a transport function. */
    /* References after closing: the closing thread's and, for an orphan, the driver's. The last to let go
     * frees the queue. */
    int holders;
} slw_progress;

/* Call with the lock held. */
static inline bool slw_progress_thread_drives(const slw_progress *progress)
{
    return progress->has_driver && progress->has_thread && pthread_equal(progress->driver, progress->thread);
}

void slw_progress_init(slw_progress *progress);

/* Waits to become the driver, and returns whether it did. It gives up when `*unfinished` reaches 0, if that
 * pointer is not NULL. Unless `outwaits_transport` is set, it also gives up when the progress thread is
 * blocked in the transport. */
bool slw_progress_drive(slw_queue *queue, const size_t *unfinished, bool outwaits_transport);
void slw_progress_leave(slw_queue *queue);

/* Call after queueing a non-blocking request. `*is_taken` says whether the progress thread will start it. */
slw_status slw_progress_hand_over(slw_queue *queue, bool *is_taken);

/* Makes progress, without blocking, on the requests that this thread has started on queues that have no
 * driver. Peers may be waiting for those before they join the current call. Returns whether there were
 * any. */
bool slw_progress_help(void);

/* Stops the driver and the progress thread without waiting for a peer, and calls `end` with the lock held. */
void slw_progress_close(slw_queue *queue, void (*end)(slw_queue *queue));

/* Call after slw_progress_close(). The queue's `dispose` runs now, or when its driver returns from the
 * transport. */
void slw_progress_let_go(slw_queue *queue);

#endif
