/* On each rank, a worker on the GPU and one on the host, which must always agree. */
#ifndef TESTS_CUDA_DECODE_PAIR_H
#define TESTS_CUDA_DECODE_PAIR_H

#include <slimwire/decode.h>

#include "cuda/comm/world.h"
#include "decode/batch.h"
#include "sample/random_row.h"

enum { MOST_ROWS = 12, TOP_COUNT = 3, MOST_RESULTS = MOST_ROWS * TOP_COUNT, MOST_RANKS = 4 };

typedef struct pair {
    gpu_member *self;
    slw_worker *host, *gpu;
    size_t vocab, first, shard;
} pair;

/* `options` lacks only its `struct_size`, `shard` and `gpu_rows`. */
pair pair_open(gpu_member *self, const size_t *shards, slw_worker_options options);
void pair_close(const pair *both);

/* A call's arguments, with the whole rows of logits. It holds its own arrays, so that it can go to the GPU in
 * one piece. */
typedef struct problem {
    slw_worker_call call;
    size_t vocab, rows, requests;
    slw_dtype dtype;
    bool has_settings, has_probs, extend_history;
    slw_sampling settings[MOST_ROWS];
    int32_t lengths[MOST_ROWS], tokens[MOST_ROWS]; /* Of the drafts, or those to give log-probabilities. */
    uint32_t outputs[SLW_WORKER_OUTPUTS][MOST_RESULTS];
    struct {
        int32_t history[RANDOM_ROW_EDITS], bias_tokens[RANDOM_ROW_EDITS];
        float bias_values[RANDOM_ROW_EDITS];
    } edits[MOST_ROWS];
    size_t size;
    uint32_t rest[]; /* The masks, the drafts' probabilities, and the logits. */
} problem;

/* Rows that lean towards ties, masks and extremes. If `top_k_limit` is not 0, they keep to it. Drafts are
 * often right. The caller frees it. */
problem *problem_make(slw_worker_call call, size_t vocab, size_t rows, slw_dtype dtype, int32_t top_k_limit,
                      uint64_t *seed);

void problem_set_logit(problem *given, size_t row, size_t token, float logit);

/* Copies a problem to `device`, which has its size. */
void problem_write(problem *device, const problem *given);
problem *problem_upload(const problem *given);

/* Makes the call on this rank's shard, with the arrays in `place`: the problem itself, or its copy on the
 * GPU. */
slw_status pair_call(const pair *both, slw_worker *worker, const problem *given, problem *place);

/* Makes the call on the host, waits for the GPU's, and fails the rank unless outputs, status and message are
 * the same. Leaves the outputs in `given`. */
slw_status pair_compare(const pair *both, problem *given, const problem *device);

/* Makes the call on both, and compares them. */
slw_status pair_run(const pair *both, problem *given);

#endif
