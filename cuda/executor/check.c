/* SLW_CHECK=1: before a call sends any data, ranks exchange the host executor's greetings over NCCL and
 * compare them. */
#include <string.h>

#include "comm/host/greeting.h"
#include "cuda/executor/executor.h"

enum { SIZE = sizeof(slw_greeting), EVERYONE = -1 };

static int peer_of(const slw_job *job, int self)
{
    if (job->shape.collective != SLW_SENDRECV)
        return EVERYONE;
    return job->shape.root == self ? job->shape.target : job->shape.root;
}

/* Makes the greeting for the jobs that involve `peer`, or one of size 0 if there are none. Two ranks may
 * interleave their sends and receives differently, so both list the transfers from the lower rank to the
 * higher first. */
static slw_status greet(slw_executor *executor, const slw_job *jobs, size_t count, int peer,
                        uint32_t sequence, slw_greeting *greeting)
{
    SLW_TRY(slw_buffer_reserve(&executor->jobs, count * sizeof *jobs, 0));
    slw_job *chosen = executor->jobs.data;
    size_t found = 0;
    for (int is_down = 0; is_down <= 1; is_down++)
        for (const slw_job *job = jobs; job < jobs + count; job++)
            if (peer_of(job, executor->nccl.rank) == peer && (job->shape.root > job->shape.target) == is_down)
                chosen[found++] = *job;
    memset(greeting, 0, sizeof *greeting);
    if (found > 0)
        slw_greeting_make(greeting, chosen, found, sequence);
    return SLW_OK;
}

/* The buffers hold a greeting to each rank, and then one from each. */
static slw_status exchange(slw_executor *executor)
{
    cudaStream_t stream = executor->own_stream;
    size_t half = (size_t)executor->nccl.ranks * SIZE;
    char *device = executor->device_copy.data, *host = executor->pinned_copy.data;
    SLW_TRY(slw_tracker_begin(&executor->tracker, stream, 0));
    SLW_TRY(slw_cuda_copy(device, host, half, stream));
    SLW_TRY(slw_executor_flush(executor, stream));
    SLW_TRY(slw_cuda_copy(host + half, device + half, half, stream));
    return slw_tracker_synchronize(&executor->tracker, stream);
}

static slw_status check_collectives(slw_executor *executor, const slw_job *jobs, size_t count,
                                    uint32_t sequence)
{
    int ranks = executor->nccl.ranks;
    slw_greeting *ours = (slw_greeting *)executor->pinned_copy.data;
    char *device = executor->device_copy.data;
    SLW_TRY(greet(executor, jobs, count, EVERYONE, sequence, ours));
    if (ours->size == 0)
        return SLW_OK;
    SLW_TRY(
        slw_executor_post(executor, (slw_nccl_call){SLW_NCCL_ALLGATHER, device, device + (size_t)ranks * SIZE,
                                                    SIZE, .dtype = SLW_UINT8}));
    SLW_TRY(exchange(executor));
    for (int peer = 0; peer < ranks; peer++)
        SLW_TRY(slw_greeting_check(ours, executor->nccl.rank, &ours[ranks + peer], peer));
    return SLW_OK;
}

static slw_status check_pairwise(slw_executor *executor, const slw_job *jobs, size_t count)
{
    int self = executor->nccl.rank, ranks = executor->nccl.ranks;
    slw_greeting *ours = (slw_greeting *)executor->pinned_copy.data,
                 *device = (slw_greeting *)executor->device_copy.data;
    for (int peer = 0; peer < ranks; peer++) {
        SLW_TRY(greet(executor, jobs, peer == self ? 0 : count, peer, 0, &ours[peer]));
        if (ours[peer].size == 0)
            continue;
        SLW_TRY(slw_executor_post(executor, slw_nccl_send(&device[peer], SIZE, peer)));
        SLW_TRY(slw_executor_post(executor, slw_nccl_recv(&device[ranks + peer], SIZE, peer)));
    }
    if (executor->calls.count > 0)
        SLW_TRY(exchange(executor));
    for (int peer = 0; peer < ranks; peer++)
        if (ours[peer].size > 0)
            SLW_TRY(slw_greeting_check(&ours[peer], self, &ours[ranks + peer], peer));
    return SLW_OK;
}

slw_status slw_executor_check(slw_executor *executor, const slw_job *jobs, size_t job_count,
                              uint32_t sequence)
{
    SLW_TRY(slw_executor_reserve_copies(executor, 2 * (size_t)executor->nccl.ranks * SIZE));
    SLW_TRY(check_collectives(executor, jobs, job_count, sequence));
    return check_pairwise(executor, jobs, job_count);
}
