/** @file The decode worker: one rank's scheduler, sampler and activations, kept in step with the other ranks.
 *
 *  Creating a worker, scheduling, sampling, verifying, gathering and summing are collective. In the first
 *  four, an error on one rank comes back on every rank with the same status and text, and the worker stays
 *  usable. Only ranks that disagree about the size of a call fail the communicator, as comm.h describes. */
#ifndef SLIMWIRE_DECODE_H
#define SLIMWIRE_DECODE_H

#include <slimwire/comm.h>
#include <slimwire/sample.h>
#include <slimwire/sched.h>

SLW_BEGIN_DECLS

/** One thread uses it at a time. Its buffers are in host memory. */
typedef struct slw_worker slw_worker;

/** All ranks give the same `vocab`, `width` and `dtype`. */
typedef struct slw_worker_options {
    size_t struct_size;
    /** Tokens in the whole vocabulary. */
    size_t vocab SLW_ZERO;
    /** How many logits of a row this rank holds. Shards follow one another in rank order, may be uneven or
     *  empty, and add up to `vocab`. In a pipeline, the last rank gives `vocab` and the others 0.
     *  If several ranks give `vocab`, or all give 0, the first of them holds the logits. */
    size_t shard SLW_ZERO;
    /** Rank 0's is used by all. 0 means a random one. */
    uint64_t seed SLW_ZERO;
    /** NULL means the defaults. */
    const slw_scheduler_options *scheduler SLW_ZERO;
    /** Values of one token's activations that a rank sends, or adds to a gather or a sum. */
    size_t width SLW_ZERO;
    /** For activations, as in slw_call. */
    const char *codec SLW_ZERO;
    /** Of activations. */
    slw_dtype dtype SLW_ZERO;
    /** How many sends, one after another, and how many gathers a step waits for. The scheduler adds their
     *  price on the communicator's links to its table; leave them 0 if the table includes them. */
    int sends_per_step SLW_ZERO;
    int gathers_per_step SLW_ZERO;
    /** The same for all-reduces. Tensor parallelism makes two for each layer. */
    int64_t allreduces_per_step SLW_ZERO;
} slw_worker_options;

#define SLW_WORKER_OPTIONS(...) SLW_OPTIONS(slw_worker_options, __VA_ARGS__)

/** `comm` is borrowed, and must outlive the worker. The caller may go on using it, but while it is in a
 *  group, the worker's calls give SLW_ERR_ARG. */
SLW_API slw_status slw_worker_create(slw_comm *comm, const slw_worker_options *options, slw_worker **worker);

/** Never waits. */
SLW_API void slw_worker_destroy(slw_worker *worker);

/** The seed that all ranks share. Given as an option, it repeats the run. */
SLW_API uint64_t slw_worker_seed(const slw_worker *worker);

/** The seed for a sequence that came without one. It depends on slw_worker_seed() and `sequence` alone, so it
 *  is the same on every rank. */
SLW_API uint64_t slw_worker_sequence_seed(const slw_worker *worker, uint64_t sequence);

/** The worker's own scheduler, to add other transfers to. */
SLW_API slw_scheduler *slw_worker_scheduler(slw_worker *worker);

/** slw_schedule(), with one result for all ranks: that of the first rank that gives confidences.
 *
 *  A rank that has none sets only `requests`. On failure the outputs and the scheduler are as they were. */
SLW_API slw_status slw_worker_schedule(slw_worker *worker, const slw_confidences *confidences,
                                       int32_t *lengths, slw_forecast *forecast);

/** Moves the activations of `tokens` tokens, `width` values each, through the worker's codec. */
SLW_API slw_status slw_worker_send(slw_worker *worker, const void *activations, size_t tokens, int peer);
SLW_API slw_status slw_worker_recv(slw_worker *worker, void *activations, size_t tokens, int peer);

/** `recv` gets each rank's `tokens * width` values in turn, with the same bits on every rank. */
SLW_API slw_status slw_worker_allgather(slw_worker *worker, const void *send, void *recv, size_t tokens);

/** Sums the ranks' activations of `tokens` tokens, as tensor parallelism does after a row-parallel layer.
 *  Every rank gets the same bits. In place if `send == recv`.
 *
 *  Each token is encoded apart from the others, so one token's outliers cost no other its accuracy. The link
 *  model picks the algorithm for the size of the call, so the rounding of a token's sum may depend on the
 *  number of tokens and on its place among them. */
SLW_API slw_status slw_worker_allreduce(slw_worker *worker, const void *send, void *recv, size_t tokens);

/** Gives every rank the tokens that slw_sample() would draw from the whole rows. Logits are never rounded.
 *
 *  A row of `logits` is this rank's shard. If one rank holds all the logits, the others need set only `rows`,
 *  and their settings are not read. Otherwise all give the same `dtype` and settings, with token numbers and
 *  masks of the whole vocabulary, or get SLW_ERR_MISMATCH.
 *
 *  NULL settings mean the defaults, with fresh noise from slw_worker_seed() for each row of each call.
 *  A bad row gets SLW_NO_TOKEN and fails the call, but the other rows get their tokens. */
SLW_API slw_status slw_worker_sample(slw_worker *worker, const slw_logits *logits,
                                     const slw_sampling *settings, int32_t *tokens);

/** The same for slw_verify().
 *
 *  If one rank holds all the logits, it needs the drafts, and the others set only `requests`. Otherwise all
 *  give the same lengths and tokens, and the first rank that gives `probs` decides for all. */
SLW_API slw_status slw_worker_verify(slw_worker *worker, const slw_logits *logits,
                                     const slw_sampling *settings, const slw_drafts *drafts, int32_t *tokens,
                                     int32_t *counts);

/** What this rank has sent since the worker was made. Start it as SLW_WORKER_STATS_INIT. */
typedef struct slw_worker_stats {
    size_t struct_size;
    uint64_t activation_bytes SLW_ZERO; /**< After the codec. */
    uint64_t decision_bytes SLW_ZERO;   /**< Lengths, candidates, logits and tokens. */
    uint64_t exchanges SLW_ZERO;        /**< The collectives that carried the decisions. */
} slw_worker_stats;

#define SLW_WORKER_STATS_INIT {.struct_size = sizeof(slw_worker_stats)}

SLW_API slw_status slw_worker_get_stats(const slw_worker *worker, slw_worker_stats *stats);

SLW_END_DECLS

#endif
