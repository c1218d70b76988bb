/* How a communicator hands calls on GPU memory to the library that can run them. */
#ifndef SLW_COMM_DEVICE_H
#define SLW_COMM_DEVICE_H

#include <slimwire/comm.h>

#include "comm/job.h"

typedef struct slw_device {
    void *context;

    /* Where a buffer lives, which sets the price of a call on it. `buffer` is NULL if the call is empty. */
    slw_status (*locate)(void *context, const void *buffer, slw_memory *memory);

    /* As slw_queue_submit(), for jobs whose memory is not the host's. */
    slw_status (*submit)(void *context, slw_job *jobs, size_t job_count, uint32_t sequence,
                         slw_request **request);

    /* Adds the device's links and speeds to a profile, the same on every rank. Collective. */
    slw_status (*probe)(void *context, double seconds, slw_profile *profile);

    void (*destroy)(void *context);
} slw_device;

#endif
