/* How ranks learn over NCCL that they have made different calls, without waiting for each other.
 *
 * A call's signature is a hash of all that ranks must agree on. It lies in pinned memory, in a *seal*, half
 * of which the peers overwrite with theirs: by a small all-reduce in the call's first NCCL group, or from the
 * header of an encoded send. While all agree, a seal never changes, so anyone may look at it at any time. */
#ifndef SLW_CUDA_EXECUTOR_SEALS_H
#define SLW_CUDA_EXECUTOR_SEALS_H

#include "comm/job.h"
#include "cuda/executor/pool.h"
#include "cuda/executor/signals.h"

/* Seals, and what each stands for. Starts zeroed. Those from `first` to `end` are in use, and both count on
 * past the end of the ring. */
typedef struct slw_seal_ring {
    slw_area seals;
    slw_buffer notes;
    size_t capacity;
    uint64_t first, end;
} slw_seal_ring;

/* A call's jobs, with the collectives first. They share one seal, and each with a header has one. */
typedef struct slw_sealed_call {
    const slw_job *jobs;
    size_t job_count;
    uint32_t sequence;
} slw_sealed_call;

/* NCCL's own send has no room for a header. A second message would not do: NCCL sends it only once the
 * group's receives have ended too, which deadlocks with a peer that replies to what it receives. */
static inline bool slw_job_has_header(const slw_job *job)
{
    return job->shape.collective == SLW_SENDRECV && !job->choice.is_native &&
           job->shape.root != job->shape.target;
}

size_t slw_seals_needed(const slw_sealed_call *call);

/* For a ring that has none in use. */
slw_status slw_seals_reserve(slw_seal_ring *ring, slw_pool *pool, size_t capacity);
void slw_seals_free(slw_seal_ring *ring);

/* Gives the call's seals, side by side, or NULL if there is no room. `owner` is for the next two. */
slw_seal *slw_seals_add(slw_seal_ring *ring, const slw_sealed_call *call, uint64_t owner);

/* For a ring from which nothing is released. NULL if `owner` has no seals. */
slw_seal *slw_seals_find(const slw_seal_ring *ring, uint64_t owner);

/* Gives SLW_ERR_MISMATCH if the oldest seals are `owner`'s and one is broken. Otherwise may release them. */
slw_status slw_seals_check(slw_seal_ring *ring, uint64_t owner, bool releases, int self);

/* The error for one of the ring's seals that is broken. */
slw_status slw_seals_blame(const slw_seal_ring *ring, const slw_seal *seal, int self);

#endif
