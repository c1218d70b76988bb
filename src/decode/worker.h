#ifndef SLW_DECODE_WORKER_H
#define SLW_DECODE_WORKER_H

#include <slimwire/decode.h>

#include "decode/exchange.h"
#include "sample/shard.h"

/* The first word of a digest, so that ranks in different calls disagree. */
enum { SLW_CALL_CREATE, SLW_CALL_SCHEDULE, SLW_CALL_SAMPLE, SLW_CALL_VERIFY };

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
};

/* One call to sample or verify. */
typedef struct slw_worker_batch {
    slw_logits logits; /* This rank's part. */
    const slw_sampling *settings;
    const slw_drafts *drafts; /* NULL when sampling. */
} slw_worker_batch;

/* Gives every rank a source for each row, in `worker->sources`. Takes a status as exchanges do.
 * `*decider` gets the rank whose result must stand, or -1 if all will get the same. */
slw_status slw_worker_gather(slw_worker *worker, slw_status status, const slw_worker_batch *batch,
                             int *decider);

#endif
