/* A communicator's GPU. Every function here expects that GPU to be current. */
#ifndef SLW_CUDA_EXECUTOR_EXECUTOR_H
#define SLW_CUDA_EXECUTOR_EXECUTOR_H

#include "comm/device.h"
#include "comm/plan/pipeline.h"
#include "core/error.h"
#include "cuda/executor/machine.h"
#include "cuda/executor/script.h"
#include "cuda/executor/tracker.h"
#include "cuda/executor/watchdog.h"
#include "cuda/executor/workspace.h"

/* How calls over NCCL are compared between ranks, for SLW_CHECK=0, by default, and for SLW_CHECK=1. */
typedef enum slw_checks { SLW_CHECK_NOTHING, SLW_CHECK_SEALS, SLW_CHECK_GREETINGS } slw_checks;

typedef struct slw_executor {
    const slw_host *host;
    slw_memory memory; /* Of its calls. */
    int device;
    slw_nccl nccl;
    slw_checks checks;
    uint32_t sequence; /* Of the call that is being submitted. */
    slw_pool pool;
    slw_tracker tracker;
    slw_watchdog watchdog;
    cudaStream_t own_stream; /* For work that has no stream, or one that NCCL cannot take. */

    /* run.c. A stream that has joined a capture stays in it to its end, so captures have their own. */
    cudaStream_t side_stream, captured_side_stream;
    cudaEvent_t handover;
    slw_workspace work;
    slw_buffer jobs, header_moves;
    slw_scripts scripts;
    slw_window window;
    slw_array arrivals; /* For each batch in flight, an event for the messages of its latest stage. */
    slw_window pairs;   /* Only its plans are used: one for each send or receive. */
    slw_array calls;    /* The next NCCL group. */

    slw_area realigned;                /* native.c */
    slw_area device_copy, pinned_copy; /* host_buffers.c and check.c */
    slw_buffer copied_jobs;
    slw_staging *stagings; /* staged.c */
} slw_executor;

/* The sizes of a job's buffers, or 0 where this rank has none. */
static inline size_t slw_job_send_bytes(const slw_job *job, int ranks)
{
    return job->send ? slw_shape_send_count(&job->shape, ranks) * slw_dtype_size(job->shape.dtype) : 0;
}

static inline size_t slw_job_recv_bytes(const slw_job *job, int ranks)
{
    return job->recv ? slw_shape_recv_count(&job->shape, ranks) * slw_dtype_size(job->shape.dtype) : 0;
}

/* Makes an executor on the current GPU, as `device->context`. Without NCCL, it can only stage. */
slw_status slw_executor_create(const slw_host *host, slw_memory memory, slw_device *device);

/* Enqueues jobs over NCCL. Unless this gives SLW_ERR_ARG, a failure fails the communicator. */
slw_status slw_executor_run(slw_executor *executor, slw_job *jobs, size_t job_count, cudaStream_t stream,
                            unsigned long long capture);

/* The same for jobs on host buffers, which pass through the GPU. Waits for them. */
slw_status slw_executor_run_from_host(slw_executor *executor, slw_job *jobs, size_t job_count);

/* Makes room for `size` bytes in `device_copy` and `pinned_copy`. */
slw_status slw_executor_reserve_copies(slw_executor *executor, size_t size);

/* Gives SLW_ERR_MISMATCH unless the peers have been given the same jobs. Waits for them. */
slw_status slw_executor_check(slw_executor *executor, const slw_job *jobs, size_t job_count,
                              uint32_t sequence);

slw_status slw_executor_probe(slw_executor *executor, double seconds, slw_profile *profile);
slw_status slw_executor_time_calls(slw_executor *executor, double seconds, slw_profile *profile);

/* Adds to the next NCCL group, and launches that. */
slw_status slw_executor_post(slw_executor *executor, slw_nccl_call call);
slw_status slw_executor_flush(slw_executor *executor, cudaStream_t stream);

/* Jobs that NCCL's own calls carry out. Those whose buffers NCCL cannot take need room in `realigned`. */
size_t slw_native_spare_size(const slw_job *jobs, size_t count, int ranks);
slw_status slw_native_post(slw_executor *executor, const slw_job *jobs, size_t count, cudaStream_t stream);
slw_status slw_native_finish(slw_executor *executor, const slw_job *jobs, size_t count, cudaStream_t stream);

extern const slw_stager slw_cuda_stager;

/* True if a transport may still use their pinned memory. */
bool slw_stagings_free(slw_staging *stagings);

#endif
