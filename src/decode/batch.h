/* The description of one call on a batch of logits, shared by the host and GPU code. */
#ifndef SLW_DECODE_BATCH_H
#define SLW_DECODE_BATCH_H

#include <stdbool.h>

#include <slimwire/sample.h>

#include "decode/digest.h"

/* The first word hashed into a digest, so that ranks making different calls get different digests. */
typedef enum slw_worker_call {
    SLW_CALL_CREATE,
    SLW_CALL_SCHEDULE,
    SLW_CALL_SAMPLE,
    SLW_CALL_VERIFY,
    SLW_CALL_LOGPROBS,
    SLW_CALL_TOP_LOGPROBS
} slw_worker_call;

/* An array of results. Tokens, counts and log-probabilities all take 32 bits. */
typedef struct slw_worker_output {
    const char *name;
    void *data;
    size_t count;
    uint32_t blank; /* The bit pattern written where there is no result. */
} slw_worker_output;

enum { SLW_WORKER_OUTPUTS = 2 };

typedef struct slw_worker_batch {
    slw_worker_call call;
    slw_logits logits; /* This rank's part. */
    const slw_sampling *settings;
    const slw_drafts *drafts;                      /* NULL unless verifying. */
    const int32_t *tokens;                         /* Those whose log-probabilities are asked for. */
    slw_worker_output outputs[SLW_WORKER_OUTPUTS]; /* In the order of the function's parameters. */
} slw_worker_batch;

static inline bool slw_batch_draws(const slw_worker_batch *batch)
{
    return batch->call == SLW_CALL_SAMPLE || batch->call == SLW_CALL_VERIFY;
}

/* How many tokens of each row slw_worker_top_logprobs() lists. */
static inline size_t slw_batch_top_count(const slw_worker_batch *batch)
{
    return batch->logits.rows ? batch->outputs[0].count / batch->logits.rows : 0;
}

/* A digest of the call's kind and sizes, which even a rank that holds no logits knows. */
static inline uint64_t slw_batch_shape(const slw_worker_batch *batch)
{
    uint64_t digest = slw_digest_word(batch->call, batch->logits.rows);
    return slw_digest_word(slw_digest_word(digest, batch->outputs[0].count), batch->outputs[1].count);
}

#endif
