#include "comm/host/progress.h"

#include <signal.h>
#include <string.h>

#include "comm/host/queue.h"
#include "core/util.h"

/* While transfers are in flight, the progress thread polls with exponential back-off, to leave the core to
 * the application. */
enum { SHORTEST_NAP_NS = 20000, LONGEST_NAP_NS = 500000 };

/* The queues that have had a non-blocking request, newest first. Lock order: this lock, then a queue's. */
static struct {
    pthread_mutex_t lock;
    slw_queue *first;
    uint64_t serials;
} listed = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Whether this thread may have unfinished non-blocking requests. If not, its blocking calls skip the search
 * of `listed`. */
static _Thread_local bool has_started_requests;

void slw_progress_init(slw_progress *progress)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_mutex_init(&progress->lock, NULL);
    pthread_cond_init(&progress->changed, &attributes);
    pthread_cond_init(&progress->wake, &attributes);
    pthread_condattr_destroy(&attributes);
}

static void nap(slw_progress *progress, pthread_cond_t *condition, long nanoseconds)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_sec += (end.tv_nsec + nanoseconds) / 1000000000;
    end.tv_nsec = (end.tv_nsec + nanoseconds) % 1000000000;
    pthread_cond_timedwait(condition, &progress->lock, &end);
}

static void become_driver(slw_progress *progress)
{
    progress->has_driver = true;
    progress->driver = pthread_self();
}

bool slw_progress_drive(slw_queue *queue, const size_t *unfinished, bool outwaits_transport)
{
    slw_progress *progress = &queue->progress;
    pthread_mutex_lock(&progress->lock);
    progress->waiters++;
    while (progress->has_driver && (!unfinished || *unfinished > 0) &&
           (outwaits_transport || !progress->driver_is_blocked)) {
        if (!has_started_requests) {
            pthread_cond_wait(&progress->changed, &progress->lock);
            continue;
        }
        nap(progress, &progress->changed, LONGEST_NAP_NS);
        pthread_mutex_unlock(&progress->lock);
        slw_progress_help();
        pthread_mutex_lock(&progress->lock);
    }
    progress->waiters--;
    bool drives = !progress->has_driver && (!unfinished || *unfinished > 0);
    if (drives)
        become_driver(progress);
    else if (slw_queue_is_in_background(queue))
        pthread_cond_signal(&progress->wake);
    pthread_mutex_unlock(&progress->lock);
    return drives;
}

void slw_progress_let_go(slw_queue *queue)
{
    slw_progress *progress = &queue->progress;
    pthread_mutex_lock(&progress->lock);
    bool is_last = --progress->holders == 0;
    pthread_mutex_unlock(&progress->lock);
    if (!is_last)
        return;
    pthread_mutex_destroy(&progress->lock);
    pthread_cond_destroy(&progress->changed);
    pthread_cond_destroy(&progress->wake);
    queue->dispose(queue);
}

/* Returns whether the queue is an orphan. If so, it may already have been freed. */
static bool leave(slw_queue *queue)
{
    slw_progress *progress = &queue->progress;
    pthread_mutex_lock(&progress->lock);
    bool is_orphan = progress->is_orphan;
    progress->has_driver = false;
    pthread_cond_broadcast(&progress->changed);
    if (slw_queue_is_in_background(queue))
        pthread_cond_signal(&progress->wake);
    pthread_mutex_unlock(&progress->lock);
    if (is_orphan)
        slw_progress_let_go(queue);
    return is_orphan;
}

void slw_progress_leave(slw_queue *queue)
{
    leave(queue);
}

static void *run_thread(void *context)
{
    slw_queue *queue = context;
    slw_progress *progress = &queue->progress;
    long nanoseconds = SHORTEST_NAP_NS;
    pthread_mutex_lock(&progress->lock);
    while (!progress->is_closing) {
        if (!slw_queue_is_in_background(queue) || progress->has_driver || progress->waiters > 0) {
            pthread_cond_wait(&progress->wake, &progress->lock);
            continue;
        }
        become_driver(progress);
        pthread_mutex_unlock(&progress->lock);
        bool moved = slw_queue_step(queue);
        if (leave(queue))
            return NULL;
        pthread_mutex_lock(&progress->lock);
        if (!moved)
            nap(progress, &progress->wake, nanoseconds);
        nanoseconds = moved ? SHORTEST_NAP_NS : (long)slw_min(2 * (size_t)nanoseconds, LONGEST_NAP_NS);
    }
    pthread_mutex_unlock(&progress->lock);
    return NULL;
}

/* The thread starts with all signals blocked, so that they go to the application's own threads. */
static int start_thread(slw_queue *queue)
{
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(&queue->progress.thread, NULL, run_thread, queue);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    queue->progress.has_thread = error == 0;
    return error;
}

/* A forked child has none of its parent's threads, and must leave its parent's queues alone. */
static void forget_listed(void)
{
    pthread_mutex_init(&listed.lock, NULL);
    listed.first = NULL;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_listed);
}

slw_status slw_progress_hand_over(slw_queue *queue, bool *is_taken)
{
    slw_progress *progress = &queue->progress;
    if (!progress->serial) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, watch_forks);
        pthread_mutex_lock(&listed.lock);
        progress->starter = pthread_self();
        progress->serial = ++listed.serials;
        progress->next_listed = listed.first;
        listed.first = queue;
        pthread_mutex_unlock(&listed.lock);
    }
    has_started_requests = true;
    pthread_mutex_lock(&progress->lock);
    progress->starter = pthread_self();
    int error = progress->wants_thread && !progress->has_thread ? start_thread(queue) : 0;
    *is_taken = slw_queue_is_in_background(queue);
    if (*is_taken)
        pthread_cond_signal(&progress->wake);
    pthread_mutex_unlock(&progress->lock);
    return error ? slw_fail(SLW_ERR_MEMORY, "cannot start the progress thread: %s", strerror(error)) : SLW_OK;
}

/* Finds the newest queue with a serial below `*serial` that needs this thread's help, and becomes its driver.
 * Sets `*has_unfinished` if this thread has an unfinished request on any queue that it examines. */
static slw_queue *find_needy(uint64_t *serial, bool *has_unfinished)
{
    pthread_mutex_lock(&listed.lock);
    slw_queue *queue = listed.first;
    for (bool found = false; queue && !found; queue = found ? queue : queue->progress.next_listed) {
        slw_progress *progress = &queue->progress;
        if (progress->serial >= *serial)
            continue;
        pthread_mutex_lock(&progress->lock);
        bool is_ours = progress->pending > 0 && pthread_equal(progress->starter, pthread_self());
        *has_unfinished |= is_ours;
        found =
            is_ours && !progress->has_driver && !slw_queue_is_in_background(queue) && queue->transport->test;
        if (found) {
            become_driver(progress);
            *serial = progress->serial;
        }
        pthread_mutex_unlock(&progress->lock);
    }
    pthread_mutex_unlock(&listed.lock);
    return queue;
}

bool slw_progress_help(void)
{
    if (!has_started_requests)
        return false;
    bool helped = false, has_unfinished = false;
    uint64_t serial = UINT64_MAX;
    for (slw_queue *queue; (queue = find_needy(&serial, &has_unfinished)); helped = true) {
        slw_queue_step(queue);
        leave(queue);
    }
    has_started_requests = has_unfinished;
    return helped;
}

static void unlist(slw_queue *queue)
{
    pthread_mutex_lock(&listed.lock);
    slw_queue *before = listed.first;
    if (before == queue)
        listed.first = queue->progress.next_listed;
    for (; before; before = before->progress.next_listed)
        if (before->progress.next_listed == queue)
            before->progress.next_listed = queue->progress.next_listed;
    pthread_mutex_unlock(&listed.lock);
}

void slw_progress_close(slw_queue *queue, void (*end)(slw_queue *queue))
{
    slw_progress *progress = &queue->progress;
    if (progress->serial)
        unlist(queue);
    pthread_mutex_lock(&progress->lock);
    progress->is_closing = true;
    pthread_cond_signal(&progress->wake);
    /* Do not wait if this thread is itself the driver. That happens when a transport callback destroys the
     * communicator, as it can by triggering a garbage collector. */
    while (progress->has_driver && !progress->driver_is_blocked &&
           !pthread_equal(progress->driver, pthread_self()))
        pthread_cond_wait(&progress->changed, &progress->lock);
    progress->is_orphan = progress->has_driver;
    progress->holders = 1 + progress->is_orphan;
    bool thread_drives = slw_progress_thread_drives(progress);
    end(queue);
    pthread_mutex_unlock(&progress->lock);
    if (thread_drives)
        pthread_detach(progress->thread);
    else if (progress->has_thread)
        pthread_join(progress->thread, NULL);
}
