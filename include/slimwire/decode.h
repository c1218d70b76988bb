/** @file
 *  The decode worker: one rank's scheduler, sampler and activations, kept in step with the other ranks.
 *
 *  At each step, an engine that spans ranks must agree on how many draft tokens to verify, move activations,
 *  and agree on the next tokens. A worker does all three for one rank. The vocabulary may be sharded, or lie
 *  on one rank as in a pipeline. Either way every rank gets the tokens that one sampler would draw from the
 *  whole rows, since only activations pass through the codec.
 *
 *  ```c
 *  slw_worker_create(comm, SLW_WORKER_OPTIONS(.vocab = 128256, .shard = 128256 / ranks, .width = 4096,
 *                                             .codec = "rot8", .allreduces_per_step = 64), &worker);
 *  slw_worker_schedule(worker, &confidences, lengths, NULL);
 *  slw_worker_allreduce(worker, hidden, hidden, rows); // Twice in each layer.
 *  slw_worker_verify(worker, SLW_LOGITS(.data = logits, .rows = rows), settings, &drafts, tokens, counts);
 *  ```
 *
 *  Creating a worker is collective, as are scheduling, gathering, summing and the calls on logits. In all but
 *  gathering and summing, an error on one rank comes back on every rank with the same status and text, and
 *  the worker stays usable. Only ranks that disagree about the size of a call, as by another number of rows
 *  or another `top_k`, fail the communicator, as comm.h describes.
 *
 *  **On a GPU.** A worker made with `gpu_rows` gives the same results as one on the host, from arrays that
 *  stay on its communicator's GPU. The slw_logits and slw_drafts themselves are in host memory. Every array
 *  is in device, managed or pinned memory, and is read when the kernels run, as cuda_sample.h describes. Only
 *  slw_worker_schedule() takes host memory and blocks, since its lengths fix the shape of the step.
 *
 *  Over NCCL, calls are enqueued on the worker's stream, and a repeated step neither allocates nor waits. Run
 *  a step once, and a CUDA graph can then capture it. A replay reads the arrays anew, and draws fresh noise
 *  where the settings were NULL. Destroy the graph before the communicator, as NCCL requires. On a staged
 *  communicator calls block, and cannot be captured.
 *
 *  A call itself reports only what its own host can see. A bad row gets SLW_NO_TOKEN, a count of 0 or NaN, on
 *  every rank. All rows do if one rank refused the call, or the ranks' settings or drafts differ. In each
 *  case slw_worker_synchronize() says why. Over NCCL, ranks that disagree about the size of a call get
 *  SLW_ERR_MISMATCH or a timeout, as cuda.h describes. */
#ifndef SLIMWIRE_DECODE_H
#define SLIMWIRE_DECODE_H

#include <slimwire/comm.h>
#include <slimwire/sample.h>
#include <slimwire/sched.h>

SLW_BEGIN_DECLS

/** One thread uses it at a time. Its buffers are in host memory, unless it was made with `gpu_rows`. */
typedef struct slw_worker slw_worker;

/** All ranks give the same `vocab`, `width`, `dtype` and `gpu_rows`. */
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
     *  price on the communicator's links to its table; leave them 0 if the table includes them. A send is
     *  priced from the first rank to the last. */
    int sends_per_step SLW_ZERO;
    int gathers_per_step SLW_ZERO;
    /** The same for all-reduces. Tensor parallelism makes two for each layer. */
    int64_t allreduces_per_step SLW_ZERO;
    /** If not 0, the worker runs on the GPU of its communicator (see cuda.h), and takes up to this many rows
     *  of logits in a call. Sharded logits take about 8 bytes a token for each row, beside an
     *  slw_cuda_sampler. */
    size_t gpu_rows SLW_ZERO;
} slw_worker_options;

#define SLW_WORKER_OPTIONS(...) SLW_OPTIONS(slw_worker_options, __VA_ARGS__)

/** `comm` is borrowed, and must outlive the worker. The caller may go on using it, but while it is in a
 *  group, the worker's calls give SLW_ERR_ARG. */
SLW_API slw_status slw_worker_create(slw_comm *comm, const slw_worker_options *options, slw_worker **worker);

/** Never waits on the host. With `gpu_rows`, waits for the GPU, and graphs that hold the worker's calls must
 *  not be launched again. */
SLW_API void slw_worker_destroy(slw_worker *worker);

/** The seed that all ranks share. Given as an option, it repeats the run. */
SLW_API uint64_t slw_worker_seed(const slw_worker *worker);

/** The seed for a sequence that came without one. It depends on slw_worker_seed() and `sequence` alone, so it
 *  is the same on every rank. */
SLW_API uint64_t slw_worker_sequence_seed(const slw_worker *worker, uint64_t sequence);

/** The worker's own scheduler, to add other transfers to. Ranks that have the same table, options, transfers
 *  and confidences get the same lengths from slw_schedule() on it. That spares them the exchange of
 *  slw_worker_schedule(), which in a pipeline can add a round trip to each step. */
SLW_API slw_scheduler *slw_worker_scheduler(slw_worker *worker);

/** slw_schedule(), with one result for all ranks: that of the first rank that gives confidences.
 *
 *  A rank that has none sets only `requests`. On failure the outputs and the scheduler are as they were. */
SLW_API slw_status slw_worker_schedule(slw_worker *worker, const slw_confidences *confidences,
                                       int32_t *lengths, slw_forecast *forecast);

/** Moves the activations of `tokens` tokens, `width` values each, through the worker's codec.
 *
 *  Each token is encoded apart from the others, here and in a gather, so its values depend on neither its
 *  neighbours nor its place in the batch. "auto" chooses by the size of the call, so name one codec to get
 *  the same bits in a batch of any size. The `rot` codecs pad each token to a multiple of 64 values. */
SLW_API slw_status slw_worker_send(slw_worker *worker, const void *activations, size_t tokens, int peer);

/** Receives what `peer` gives to slw_worker_send(), for the same number of tokens. */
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
 *  Of a greedy or top-k row, only each shard's candidates travel. Other rows send their logits, so give top-p
 *  requests a generous `top_k` as well. On a GPU, see slw_worker_set_top_k_limit().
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

/** The same for slw_logprobs(), so NULL settings give the model's own log-probabilities.
 *
 *  If one rank holds all the logits, only its `tokens` are read. Otherwise all give the same, and whole rows
 *  of logits travel, since every logit counts towards a probability. */
SLW_API slw_status slw_worker_logprobs(slw_worker *worker, const slw_logits *logits,
                                       const slw_sampling *settings, const int32_t *tokens, float *logprobs);

/** The largest `count` of slw_worker_top_logprobs(). */
#define SLW_WORKER_MAX_TOP 256

/** The same for slw_top_logprobs(). All ranks give the same `count`, of at most SLW_WORKER_MAX_TOP. */
SLW_API slw_status slw_worker_top_logprobs(slw_worker *worker, const slw_logits *logits,
                                           const slw_sampling *settings, size_t count, int32_t *tokens,
                                           float *logprobs);

/** Sets the cudaStream_t of later calls on a GPU. It starts as NULL, the default stream.
 *
 *  Calls on logits share the worker's scratch memory, so they must not overlap: make a new stream wait for
 *  the old one, and launch graphs on the worker's stream. */
SLW_API slw_status slw_worker_set_stream(slw_worker *worker, void *stream);

/** Promises that every row that is sampled or verified from here on is greedy, or has a `top_k` from 1 to
 *  `limit`. 0, as at the start, promises nothing. All ranks set the same limit.
 *
 *  A GPU's settings are out of its host's sight, and a graph fixes the size of its messages. So without a
 *  limit whole shards of logits travel. With one, each rank sends about 8 `limit` bytes a row, however many
 *  logits tie. A row that breaks the promise is a bad row, and drafts with `probs` are refused. The limit has
 *  no effect on the host, or if one rank holds all the logits. */
SLW_API slw_status slw_worker_set_top_k_limit(slw_worker *worker, size_t limit);

/** Waits for the worker's stream as slw_comm_synchronize() does. Then it fails, alike on every rank, if a
 *  call or a replay has failed on the GPU since the last time, and describes the first. On the host it does
 *  nothing.
 *
 *  It is not collective. A caller who sees no SLW_NO_TOKEN, count of 0 or NaN needs it only to learn that the
 *  communicator has failed, after which results are undefined. */
SLW_API slw_status slw_worker_synchronize(slw_worker *worker);

/** What this rank has sent since the worker was made. Start it as SLW_WORKER_STATS_INIT.
 *  A call in a graph counts once, when it is captured. */
typedef struct slw_worker_stats {
    size_t struct_size;
    uint64_t activation_bytes SLW_ZERO; /**< After the codec. */
    uint64_t decision_bytes SLW_ZERO;   /**< Lengths, candidates, logits and tokens. */
    uint64_t exchanges SLW_ZERO;        /**< The collectives that carried the decisions. */
} slw_worker_stats;

#define SLW_WORKER_STATS_INIT {.struct_size = sizeof(slw_worker_stats)}

/** Fills in `stats`. Not collective. */
SLW_API slw_status slw_worker_get_stats(const slw_worker *worker, slw_worker_stats *stats);

SLW_END_DECLS

#endif
