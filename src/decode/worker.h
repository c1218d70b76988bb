#ifndef SLW_DECODE_WORKER_H
#define SLW_DECODE_WORKER_H

#include <slimwire/decode.h>

#include "decode/device.h"
#include "decode/exchange.h"
#include "sample/shard.h"

enum { SLW_WORKER_MAX_ROWS = 1 << 24 };

struct slw_worker {
    slw_peers peers;
    slw_scheduler *scheduler;
    slw_sampler *sampler;
    uint64_t seed;
    uint64_t draws; /* Calls that sampled or verified. */

    size_t vocab;
    size_t *starts;      /* The first token of each rank's shard, then `vocab`. */
    size_t widest_shard; /* The size that gathered shards are padded to. */
    int holder;          /* The rank that holds all logits, or -1 if they are sharded. */

    size_t width;
    slw_dtype dtype;
    char *codec;
    uint64_t activation_bytes;

    /* Sampling may need all three at once. Anything small goes through `results`. */
    slw_exchange candidates, overflow, results;
    slw_buffer sources, drafted; /* An slw_row_source and an slw_drafted for each row. */
    slw_buffer default_settings;

    /* A GPU worker runs the calls on logits on the GPU, and its `sampler` is NULL. */
    const slw_gpu_worker_ops *gpu_ops;
    slw_gpu_worker *gpu;
    size_t gpu_rows, top_k_limit;
    void *stream;
};

/* How many logits of a row `rank` holds, if they are sharded. */
static inline size_t slw_worker_shard(const slw_worker *worker, int rank)
{
    return worker->starts[rank + 1] - worker->starts[rank];
}

/* Runs a checked call on the host. `status` is this rank's status so far, as in exchange.h. */
slw_status slw_worker_decide(slw_worker *worker, slw_status status, slw_worker_batch *batch);

/* Gathers each row's candidates or logits on every rank, and points `worker->sources` at them. `status` is as
 * in exchange.h. `*decider` gets the rank that must compute the result for all, or -1 if every rank can
 * compute the same result itself. Log-probabilities need every logit, so for those the sources are whole
 * rows, stored contiguously. */
slw_status slw_worker_gather(slw_worker *worker, slw_status status, const slw_worker_batch *batch,
                             int *decider);

#endif
