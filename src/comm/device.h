/* All that passes between a communicator and the library that runs its calls on a GPU. That library has its
 * own hidden copy of the code that keeps no state, such as plans and payload layouts. */
#ifndef SLW_COMM_DEVICE_H
#define SLW_COMM_DEVICE_H

#include <slimwire/comm.h>

#include "comm/plan/plan.h"

typedef struct slw_queue slw_queue;

/* The GPU's side of one run of the host executor. It starts as NULL, and belongs to the device. */
typedef struct slw_staging slw_staging;

/* For staged jobs, the host executor moves the messages, and these do the rest. */
typedef struct slw_stager {
    /* Gives `size` bytes of host memory for the arenas. */
    slw_status (*reserve)(void *context, slw_staging **staging, size_t size, char **arenas);

    /* Sets each job's `residual`, `saved` and `keep`. end() keeps or undoes the changes. */
    slw_status (*begin)(void *context, slw_staging **staging, slw_job *jobs, size_t job_count);
    void (*end)(slw_staging *staging, bool succeeded);

    /* Reads the last stage's messages from `arena`, and leaves this one's there. */
    slw_status (*compute)(slw_staging *staging, const slw_plan *plan, int stage, char *arena);

    /* Puts back the residual of a job that `may_be_undone` and has succeeded. */
    void (*undo)(void *context, const slw_job *job);
} slw_stager;

typedef struct slw_device {
    void *context;
    slw_memory memory; /* Of calls on the GPU. */
    const slw_stager *stager;

    /* Sets the job's `memory`, and so its price, from where its buffers are. */
    slw_status (*locate)(void *context, slw_job *job);

    /* As slw_queue_submit(), if the memory of any job is not the host's. */
    slw_status (*submit)(void *context, slw_job *jobs, size_t job_count, uint32_t sequence,
                         slw_request **request);

    /* Tells whether the call with this ticket has finished, and how. See slw_queue_lend_request(). */
    slw_status (*poll)(void *context, uint64_t ticket, bool waits, bool *done);

    /* Adds the device's links and speeds to a profile. Collective. */
    slw_status (*probe)(void *context, double seconds, slw_profile *profile);

    /* Adds the times of whole calls over NCCL, which the communicator plans by its own profile. Collective.
     */
    slw_status (*time_calls)(void *context, double seconds, slw_profile *profile);

    void (*destroy)(void *context, bool failed);

    const struct slw_gpu_worker_ops *worker_ops; /* For decode workers on this communicator. */
} slw_device;

/* What a device knows of its communicator. It lasts as long as that does. */
typedef struct slw_host {
    slw_comm *comm;
    slw_queue *queue;
    const slw_layout *layout;
    const double *timeout;
    bool has_transport;
} slw_host;

/* Fills in `device`, which is destroyed if this then fails. Collective, and may itself make calls. */
typedef slw_status slw_device_maker(const slw_host *host, const void *context, slw_device *device);

typedef struct slw_device_services {
    /* Makes a communicator that has no transport, so that its device carries every call. */
    slw_status (*create)(int rank, int ranks, const slw_comm_options *options, slw_device_maker *make,
                         const void *context, slw_comm **comm);
    /* Gives a communicator a device, and measures that unless the profile is the caller's. */
    slw_status (*attach)(slw_comm *comm, slw_device_maker *make, const void *context);
    const slw_device *(*device_of)(const slw_comm *comm);

    /* The slw_queue functions of these names. */
    slw_status (*submit)(slw_queue *queue, const slw_job *jobs, size_t job_count, uint32_t sequence,
                         slw_request **request);
    slw_status (*lend_request)(slw_queue *queue, uint64_t ticket, slw_request **request);
    slw_status (*check)(slw_queue *queue);
    slw_status (*drain)(slw_queue *queue);
    slw_status (*fail)(slw_queue *queue, slw_status status);
    bool (*help)(void); /* slw_progress_help() */
} slw_device_services;

/* The one export that is no part of the API. Its name holds the release, so that the loader refuses libraries
 * of two releases. */
#define SLW_SERVICES_NAME(major, minor, patch) slw_private_table_##major##_##minor##_##patch
#define SLW_SERVICES_NAME_OF(...) SLW_SERVICES_NAME(__VA_ARGS__)
#define slw_services SLW_SERVICES_NAME_OF(SLW_VERSION_MAJOR, SLW_VERSION_MINOR, SLW_VERSION_PATCH)
SLW_API extern const slw_device_services slw_services;

/* Makes one rank's failure, with its message, every rank's. Collective. */
slw_status slw_comm_share_status(slw_comm *comm, slw_status status);

#endif
