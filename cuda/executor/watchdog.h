/* The watchdog thread detects NCCL errors and timeouts while the caller cannot, such as when it is blocked in
 * CUDA. An exit handler finishes the calls of communicators that the program has left open. */
#ifndef SLW_CUDA_EXECUTOR_WATCHDOG_H
#define SLW_CUDA_EXECUTOR_WATCHDOG_H

#include "cuda/executor/tracker.h"

/* Starts zeroed. */
typedef struct slw_watchdog {
    slw_tracker *tracker; /* NULL until slw_watchdog_start(). */
    struct slw_watchdog *next;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool is_stopped;
} slw_watchdog;

slw_status slw_watchdog_start(slw_watchdog *watchdog, slw_tracker *tracker);

/* Finishes the calls, or abandons them if the communicator has `failed`, and stops the thread. */
void slw_watchdog_close(slw_watchdog *watchdog, bool failed);

#endif
