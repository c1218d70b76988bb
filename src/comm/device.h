/* The whole interface between a communicator and the library that runs its calls on a GPU. That library links
 * its own hidden copy of the stateless code, such as plans and payload layouts. */
#ifndef SLW_COMM_DEVICE_H
#define SLW_COMM_DEVICE_H

#include <slimwire/comm.h>

#include "comm/plan/plan.h"

typedef struct slw_queue slw_queue;

/* The GPU's state for one run of the host executor. The pointer starts as NULL, and the device owns it. */
typedef struct slw_staging slw_staging;

/* A staged job has its buffers on the GPU, but its messages cross the host's transport. The host executor
 * moves the messages, and calls these functions for everything else. */
typedef struct slw_stager {
    /* Gives `size` bytes of host memory for the arenas. */
    slw_status (*reserve)(void *context, slw_staging **staging, size_t size, char **arenas);

    /* Sets each job's `residual`, `saved` and `keep`. end() keeps or undoes the changes. */
    slw_status (*begin)(void *context, slw_staging **staging, slw_job *jobs, size_t job_count);
    void (*end)(slw_staging *staging, bool succeeded);

    /* Runs one stage's steps: reads the messages received in the previous stage from `arena`, and writes the
     * messages to send there. */
    slw_status (*compute)(slw_staging *staging, const slw_plan *plan, int stage, char *arena);

    /* Restores the residual of a job that has already succeeded. The job must have `may_be_undone` set. */
    void (*undo)(void *context, const slw_job *job);
} slw_stager;

typedef struct slw_device {
    void *context;
    slw_memory memory; /* The memory kind of calls on GPU buffers: DEVICE or STAGED. */
    const slw_stager *stager;

    /* Finds where the job's buffers are, and sets its `memory`, on which its price depends. */
    slw_status (*locate)(void *context, slw_job *job);

    /* Replaces slw_queue_submit() when any job's memory is not SLW_MEMORY_HOST. */
    slw_status (*submit)(void *context, slw_job *jobs, size_t job_count, uint32_t sequence,
                         slw_request **request);

    /* Tells whether the call with this ticket has finished, and how. See slw_queue_lend_request(). */
    slw_status (*poll)(void *context, uint64_t ticket, bool waits, bool *done);

    /* Adds the device's links and speeds to a profile. Collective. */
    slw_status (*probe)(void *context, double seconds, slw_profile *profile);

    /* Times whole calls over NCCL, and adds the results to `profile`. The calls are planned with the
     * communicator's current profile, not with that argument. Collective. */
    slw_status (*time_calls)(void *context, double seconds, slw_profile *profile);

    void (*destroy)(void *context, bool failed);

    const struct slw_gpu_worker_ops *worker_ops; /* For decode workers on this communicator. */
} slw_device;

/* The device's view of its communicator. It is valid for the communicator's lifetime. */
typedef struct slw_host {
    slw_comm *comm;
    slw_queue *queue;
    const slw_layout *layout;
    const double *timeout;
    bool has_transport;
} slw_host;

/* Fills in `device`. If this fails after doing so, the caller destroys the device. Collective, and may itself
 * make calls on the communicator. */
typedef slw_status slw_device_maker(const slw_host *host, const void *context, slw_device *device);

typedef struct slw_device_services {
    /* Makes a communicator that has no transport, so that its device carries every call. */
    slw_status (*create)(int rank, int ranks, const slw_comm_options *options, slw_device_maker *make,
                         const void *context, slw_comm **comm);
    /* Attaches a device to a communicator, and probes it unless the caller supplied the profile. */
    slw_status (*attach)(slw_comm *comm, slw_device_maker *make, const void *context);
    const slw_device *(*device_of)(const slw_comm *comm);

    /* These are slw_queue_submit(), slw_queue_lend_request() and so on. */
    slw_status (*submit)(slw_queue *queue, const slw_job *jobs, size_t job_count, uint32_t sequence,
                         slw_request **request);
    slw_status (*lend_request)(slw_queue *queue, uint64_t ticket, slw_request **request);
    slw_status (*check)(slw_queue *queue);
    slw_status (*drain)(slw_queue *queue);
    slw_status (*fail)(slw_queue *queue, slw_status status);
    bool (*help)(void); /* slw_progress_help() */
} slw_device_services;

/* The only exported symbol that is not public API. Its name contains the version number, so that the dynamic
 * loader refuses to mix libraries from different releases. */
#define SLW_SERVICES_NAME(major, minor, patch) slw_private_table_##major##_##minor##_##patch
#define SLW_SERVICES_NAME_OF(...) SLW_SERVICES_NAME(__VA_ARGS__)
#define slw_services SLW_SERVICES_NAME_OF(SLW_VERSION_MAJOR, SLW_VERSION_MINOR, SLW_VERSION_PATCH)
SLW_API extern const slw_device_services slw_services;

/* If any rank passes a failure, all ranks return the status and message of the lowest such rank.
 * Collective. */
slw_status slw_comm_share_status(slw_comm *comm, slw_status status);

#endif
