/* Detects that ranks have made different calls over NCCL, without making them wait for each other.
 *
 * A call's *signature* is a hash of everything that the ranks must agree on. A *seal*, in pinned memory,
 * holds two copies of it: `own` and `heard`. The peers' signatures overwrite `heard`, through a small
 * all-reduce in the call's first NCCL group or from the header of an encoded send. The seal is *broken* if
 * the copies then differ. While ranks agree its value never changes, so the host may read it at any time. */
#ifndef SLW_CUDA_EXECUTOR_SEALS_H
#define SLW_CUDA_EXECUTOR_SEALS_H

#include "comm/job.h"
#include "cuda/executor/pool.h"
#include "cuda/executor/signals.h"

/* A ring buffer of seals, each with a note that describes its call for error messages. Starts zeroed.
 * Positions from `first` up to `end` are in use. Both only increase, and are taken modulo `capacity`. */
typedef struct slw_seal_ring {
    slw_area seals;
    slw_buffer notes;
    size_t capacity;
    uint64_t first, end;
    /* Unless `holder` is 0, seals from `held` on are not reused before that owner's are released. */
    uint64_t holder, held;
} slw_seal_ring;

/* A call's jobs, with the collectives first. The collectives share one seal, and each send or receive that
 * has a header gets its own. */
typedef struct slw_sealed_call {
    const slw_job *jobs;
    size_t job_count;
    uint32_t sequence;
} slw_sealed_call;

/* A native send goes straight from the caller's buffer, so it has no room for a header. The header cannot be
 * a message of its own either: NCCL sends a second message to a peer only after the group's receives have
 * finished, which deadlocks if that peer receives before it replies. */
static inline bool slw_job_has_header(const slw_job *job)
{
    return job->shape.collective == SLW_SENDRECV && !job->choice.is_native &&
           job->shape.root != job->shape.target;
}

size_t slw_seals_needed(const slw_sealed_call *call);

/* Resizes the ring. None of its seals may be in use. */
slw_status slw_seals_reserve(slw_seal_ring *ring, slw_pool *pool, size_t capacity);
void slw_seals_free(slw_seal_ring *ring);

/* Returns the call's seals, which are contiguous, or NULL if the ring is full. `owner` identifies them to
 * slw_seals_find() and slw_seals_check(). */
slw_seal *slw_seals_add(slw_seal_ring *ring, const slw_sealed_call *call, uint64_t owner);

/* Returns the seals in use, as two runs since the ring may wrap. None is reused before `holder`'s are
 * released, so its kernels may read them. */
void slw_seals_hold(slw_seal_ring *ring, uint64_t holder, slw_seal *runs[2], size_t counts[2]);

/* Returns `owner`'s seals, or NULL. Only for a ring whose seals are never released. */
slw_seal *slw_seals_find(const slw_seal_ring *ring, uint64_t owner);

/* Checks the oldest seals in the ring, if they are `owner`'s. Returns SLW_ERR_MISMATCH if one is broken, and
 * otherwise releases them if `releases`. */
slw_status slw_seals_check(slw_seal_ring *ring, uint64_t owner, bool releases, int self);

/* Returns SLW_ERR_MISMATCH, with a message that describes the call whose `seal` is broken. */
slw_status slw_seals_blame(const slw_seal_ring *ring, const slw_seal *seal, int self);

#endif
