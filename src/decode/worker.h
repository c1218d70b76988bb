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

    /* With a GPU, that takes the calls on logits, and the host has no sampler. */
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

/* Runs a checked call on the host. Takes a status as exchanges do. */
slw_status slw_worker_decide(slw_worker *worker, slw_status status, slw_worker_batch *batch);

/* Gives every rank a source for each row, in `worker->sources`. Takes a status as exchanges do.
 * `*decider` gets the rank whose result must stand, or -1 if all will get the same. Log-probabilities
 * need every logit, so for those the sources are whole rows, one after another. */
slw_status slw_worker_gather(slw_worker *worker, slw_status status, const slw_worker_batch *batch,
                             int *decider);

#endif
