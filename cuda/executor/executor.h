/* The executor runs one communicator's calls on its GPU. Every function here expects that GPU to be the
 * current device. */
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

/* How ranks check that they have made the same call over NCCL: not at all (SLW_CHECK=0), by seals (the
 * default, see seals.h), or by greetings as well (SLW_CHECK=1, see check.c). */
typedef enum slw_checks { SLW_CHECK_NOTHING, SLW_CHECK_SEALS, SLW_CHECK_GREETINGS } slw_checks;

typedef struct slw_executor {
    const slw_host *host;
    slw_memory memory; /* Whether calls on GPU buffers use NCCL or are staged. */
    int device;
    slw_nccl nccl;
    slw_checks checks;
    uint32_t sequence; /* The sequence number of the call being submitted. */
    slw_pool pool;
    slw_tracker tracker;
    slw_watchdog watchdog;
    cudaStream_t own_stream; /* For work that has no caller's stream, or whose stream NCCL cannot use. */

    /* For run.c. A stream that has joined a graph capture stays in it until the capture ends, so captured
     * calls have a side stream of their own. */
    cudaStream_t side_stream, captured_side_stream;
    cudaEvent_t handover;
    slw_workspace work;
    slw_buffer jobs, header_moves;
    slw_scripts scripts;
    slw_window window;
    slw_array arrivals; /* An event for each batch in flight, recorded after its latest NCCL group. */
    slw_window pairs;   /* Only its plans are used: one for each send or receive. */
    slw_array calls;    /* The slw_nccl_calls posted for the next NCCL group. */

    slw_area realigned;                /* native.c */
    slw_area device_copy, pinned_copy; /* host_buffers.c and check.c */
    slw_buffer copied_jobs;
    slw_staging *stagings; /* staged.c */
} slw_executor;

/* The size of a job's send or receive buffer, or 0 if this rank has no such buffer. */
static inline size_t slw_job_send_bytes(const slw_job *job, int ranks)
{
    return job->send ? slw_shape_send_count(&job->shape, ranks) * slw_dtype_size(job->shape.dtype) : 0;
}

static inline size_t slw_job_recv_bytes(const slw_job *job, int ranks)
{
    return job->recv ? slw_shape_recv_count(&job->shape, ranks) * slw_dtype_size(job->shape.dtype) : 0;
}

/* Creates an executor on the current GPU, and stores it in `device->context`. Until its `nccl` is opened, it
 * can run only staged calls. */
slw_status slw_executor_create(const slw_host *host, slw_memory memory, slw_device *device);

/* Enqueues jobs over NCCL. SLW_ERR_ARG leaves the communicator usable; any other error fails it. */
slw_status slw_executor_run(slw_executor *executor, slw_job *jobs, size_t job_count, cudaStream_t stream,
                            unsigned long long capture);

/* The same for jobs on host buffers, which pass through the GPU. Waits for them. */
slw_status slw_executor_run_from_host(slw_executor *executor, slw_job *jobs, size_t job_count);

/* Makes room for `size` bytes in `device_copy` and `pinned_copy`. */
slw_status slw_executor_reserve_copies(slw_executor *executor, size_t size);

/* Returns SLW_ERR_MISMATCH unless the peers have been given the same jobs. Blocks until they answer. */
slw_status slw_executor_check(slw_executor *executor, const slw_job *jobs, size_t job_count,
                              uint32_t sequence);

slw_status slw_executor_probe(slw_executor *executor, double seconds, slw_profile *profile);
slw_status slw_executor_time_calls(slw_executor *executor, double seconds, slw_profile *profile);

/* slw_executor_post() adds a call to the next NCCL group, and slw_executor_flush() launches the group. */
slw_status slw_executor_post(slw_executor *executor, slw_nccl_call call);
slw_status slw_executor_flush(slw_executor *executor, cudaStream_t stream);

/* Native jobs, which go to NCCL uncompressed. A buffer that NCCL cannot use as it is, such as a misaligned or
 * strided one, is copied through `realigned`, which must hold slw_native_spare_size() bytes. */
size_t slw_native_spare_size(const slw_job *jobs, size_t count, int ranks);
slw_status slw_native_post(slw_executor *executor, const slw_job *jobs, size_t count, cudaStream_t stream);
slw_status slw_native_finish(slw_executor *executor, const slw_job *jobs, size_t count, cudaStream_t stream);

extern const slw_stager slw_cuda_stager;

/* Frees the list. Returns true if a transport may still be using its pinned memory. */
bool slw_stagings_free(slw_staging *stagings);

#endif
