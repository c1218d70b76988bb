#include "cuda/executor/watchdog.h"

#include <stdio.h>
#include <stdlib.h>

#include "cuda/executor/machine.h"

enum { PERIOD_NS = 100000000 };

/* How long slw_comm_destroy() waits for NCCL. ncclCommDestroy() may wait for the node's other ranks, and a
 * garbage collector destroys the communicator at a different time on each. The exit handler waits for any
 * that are still closing. */
static const double seconds_to_destroy = 10;

static struct {
    pthread_mutex_t lock;
    slw_watchdog *first;
    bool is_inherited;
} running = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Prints a failure that there is no caller to return to. The program may use the invalid results before it
 * next checks for errors. */
static void announce(slw_status status)
{
    if (status != SLW_OK)
        fprintf(stderr, "slimwire: the results of unfinished calls on the GPU are lost: %s\n",
                slw_last_error());
}

static void *watch(void *argument)
{
    slw_watchdog *watchdog = argument;
    slw_cuda_adopt_thread(watchdog->tracker->nccl->device);
    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->is_stopped) {
        struct timespec end;
        clock_gettime(CLOCK_MONOTONIC, &end);
        end.tv_sec += (end.tv_nsec + PERIOD_NS) / 1000000000;
        end.tv_nsec = (end.tv_nsec + PERIOD_NS) % 1000000000;
        if (pthread_cond_timedwait(&watchdog->wake, &watchdog->lock, &end) != 0)
            announce(slw_tracker_watch(watchdog->tracker));
    }
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

static void stop(slw_watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    bool was_stopped = watchdog->is_stopped;
    watchdog->is_stopped = true;
    pthread_cond_signal(&watchdog->wake);
    pthread_mutex_unlock(&watchdog->lock);
    if (!was_stopped)
        pthread_join(watchdog->thread, NULL);
}

/* Leaves slw_last_error() alone: the caller may be closing because of an error that it has yet to read. */
static void give_up(slw_tracker *tracker)
{
    slw_tracker_abandon(tracker, SLW_ERR_TRANSPORT);
}

/* A non-zero exit abandons the calls: the peers may never join them, and waiting would hold up the
 * launcher. */
static void finish_at_exit(int exit_status, void *unused)
{
    (void)unused;
    if (running.is_inherited)
        return;
    pthread_mutex_lock(&running.lock);
    for (slw_watchdog *watchdog = running.first; watchdog; watchdog = watchdog->next) {
        slw_tracker *tracker = watchdog->tracker;
        if (exit_status != 0) {
            give_up(tracker);
        } else if (!tracker->has_failed) {
            cudaSetDevice(tracker->nccl->device);
            announce(slw_tracker_finish(tracker, 0));
        }
    }
    /* The threads stop only now, because one communicator's call may be queued behind another's stuck call,
     * which only that one's watchdog can abort. */
    for (slw_watchdog *watchdog = running.first; watchdog; watchdog = watchdog->next)
        stop(watchdog);
    pthread_mutex_unlock(&running.lock);
    if (exit_status == 0)
        slw_nccl_await_closing();
}

static void inherit(void)
{
    running.is_inherited = true;
}

/* Exit handlers run in reverse order of registration. CUDA and NCCL have registered theirs by now, so ours
 * runs while both still work. */
static void watch_process(void)
{
    pthread_atfork(NULL, NULL, inherit);
    on_exit(finish_at_exit, NULL);
}

slw_status slw_watchdog_start(slw_watchdog *watchdog, slw_tracker *tracker)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_process);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&watchdog->wake, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&watchdog->lock, NULL);

    watchdog->tracker = tracker;
    slw_status status = slw_cuda_start_thread(&watchdog->thread, watch, watchdog);
    if (status != SLW_OK)
        watchdog->is_stopped = true;
    pthread_mutex_lock(&running.lock);
    watchdog->next = running.first;
    running.first = watchdog;
    pthread_mutex_unlock(&running.lock);
    return status;
}

void slw_watchdog_close(slw_watchdog *watchdog, bool failed)
{
    slw_tracker *tracker = watchdog->tracker;
    if (!tracker)
        return;
    pthread_mutex_lock(&running.lock);
    slw_watchdog **link = &running.first;
    while (*link != watchdog)
        link = &(*link)->next;
    *link = watchdog->next;
    pthread_mutex_unlock(&running.lock);

    if (failed)
        give_up(tracker);
    else if (!tracker->has_failed)
        announce(slw_tracker_finish(tracker, seconds_to_destroy));
    stop(watchdog);
    pthread_cond_destroy(&watchdog->wake);
    pthread_mutex_destroy(&watchdog->lock);
}
