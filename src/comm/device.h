/* How a communicator hands calls on GPU memory to the library that can run them. */
#ifndef SLW_COMM_DEVICE_H
#define SLW_COMM_DEVICE_H

#include <slimwire/comm.h>

#include "comm/plan/plan.h"

/* The GPU's side of one runner of the host executor. It starts as NULL, and belongs to the device. */
typedef struct slw_staging slw_staging;

/* For staged jobs, the host executor moves the messages, and these do the rest. */
typedef struct slw_stager {
    /* Gives `size` bytes of host memory for the arenas. */
    slw_status (*reserve)(void *context, slw_staging **staging, size_t size, char **arenas);

    /* Saves and decays the residuals, and sets each job's `residual`. end() keeps or undoes the changes. */
    slw_status (*begin)(void *context, slw_staging **staging, slw_job *jobs, size_t job_count);
    void (*end)(slw_staging *staging, bool succeeded);

    /* Reads the last stage's messages from `arena`, and leaves this one's there. */
    slw_status (*compute)(slw_staging *staging, const slw_plan *plan, int stage, char *arena);
} slw_stager;

typedef struct slw_device {
    void *context;
    slw_memory memory; /* Of calls on the GPU. */
    const slw_stager *stager;

    /* Comes first, once the communicator knows its timeout. Collective. */
    slw_status (*connect)(void *context, slw_comm *comm);

    /* Sets the job's `memory`, and so its price, from where its buffers are. */
    slw_status (*locate)(void *context, slw_job *job);

    /* As slw_queue_submit(), if the memory of any job is not the host's. */
    slw_status (*submit)(void *context, slw_job *jobs, size_t job_count, uint32_t sequence,
                         slw_request **request);

    /* Tells whether the call with this ticket has finished, and how. See slw_queue_lend_request(). */
    slw_status (*poll)(void *context, uint64_t ticket, bool waits, bool *done);

    /* Adds the device's links and speeds to a profile. Collective. */
    slw_status (*probe)(void *context, double seconds, slw_profile *profile);

    void (*destroy)(void *context);
} slw_device;

/* Makes a communicator that has no transport, so that `device` carries every call. Collective. The device is
 * destroyed if this fails. */
slw_status slw_comm_from_device(const slw_device *device, int rank, int ranks,
                                const slw_comm_options *options, slw_comm **comm);

/* Gives a settled communicator a device, and measures that unless the profile is the caller's. Collective.
 * The device is destroyed if this fails. */
slw_status slw_comm_attach_device(slw_comm *comm, const slw_device *device);

#endif
