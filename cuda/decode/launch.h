/* What the host hands to the decode worker's kernels.
 *
 * A call has at most two all-gathers, and the host knows their sizes without reading the GPU's memory:
 * - shards: each rank's part of the rows, as candidates or as logits. Every rank then samples.
 * - results: what each rank's sampler gave, where only one rank has all that the sampler needs. */
#ifndef SLW_CUDA_DECODE_LAUNCH_H
#define SLW_CUDA_DECODE_LAUNCH_H

#include "cuda/sample/launch.h"
#include "decode/batch.h"

SLW_BEGIN_DECLS

/* Starts each rank's message. In a message of shards, a 32-bit digest of each row's settings follows it, and
 * then the rows. In a message of results, the outputs follow it. */
typedef struct slw_envelope {
    uint64_t digest;          /* A hash of the arguments that must be the same on all ranks. */
    int32_t status;           /* An slw_status, if the rank's host refused the call. */
    uint32_t claims;          /* Non-zero if all ranks should use this rank's results. */
    slw_sample_report report; /* Any fault that the rank's sampler found. */
} slw_envelope;

/* The buffer of an all-gather. */
typedef struct slw_messages {
    char *data;
    size_t stride; /* From one rank's message to the next. A multiple of 16. */
    bool travels;  /* Whether this call exchanges them. */
} slw_messages;

typedef enum slw_verdict_kind {
    SLW_ALL_WELL,
    SLW_RANK_REFUSED,
    SLW_RANKS_DIFFER,
    SLW_BAD_ROWS
} slw_verdict_kind;

/* Why a call failed. Every rank reaches the same verdict. */
typedef struct slw_verdict {
    slw_verdict_kind kind;
    int32_t rank; /* The lowest rank at fault, or -1 if all found the same bad rows. */
    int32_t status;
    slw_sample_report report;
} slw_verdict;

/* One call, on one rank. */
typedef struct slw_gpu_step {
    slw_worker_batch batch; /* Kernels must not dereference its `drafts`, a host pointer. */
    slw_drafts drafts;
    slw_sampling defaults;
    uint32_t rank, ranks, vocab;
    slw_status status;
    bool claims, draws;
    uint64_t shards_digest, results_digest; /* Hashes of the arguments that are in host memory. */
    slw_messages shards, results;

    uint64_t seed;
    uint64_t *draw_count;           /* On the GPU, so that each replay of a graph draws fresh noise. */
    slw_sampling *default_settings; /* To be filled in, or NULL if the call needs none. */
    slw_sample_report *report;      /* The sampler's, or NULL if this rank has none. */
    slw_verdict *verdict;           /* Holds the first failed call's verdict until the host clears it. */
} slw_gpu_step;

/* Fills in the default settings and, if shards are exchanged, this rank's envelope and row digests. */
cudaError_t slw_launch_open(const slw_gpu_step *step, cudaStream_t stream);

/* Fills in the envelope of this rank's results. This is unrelated to the executor's seals. */
cudaError_t slw_launch_seal(const slw_gpu_step *step, cudaStream_t stream);

/* Reaches the verdict, writes the caller's outputs and advances `draw_count`. If results are not exchanged,
 * it first does the work of slw_launch_seal(). */
cudaError_t slw_launch_close(const slw_gpu_step *step, cudaStream_t stream);

/* Rows of bytes to copy for each of `parts` shards. Shard i lies at `from + i * from_stride`, and goes to the
 * columns of `to` that start at `starts[i] - starts[0]` values. */
typedef struct slw_shard_copy {
    char *to;
    const char *from;
    size_t to_pitch, from_pitch, from_stride; /* In bytes. */
    const size_t *starts;                     /* On the GPU: `parts + 1` shard boundaries, as token ids. */
    uint32_t parts, rows, value_size, widest;
} slw_shard_copy;

cudaError_t slw_launch_copy_shards(const slw_shard_copy *copy, cudaStream_t stream);

/* See cuda/kernels/load.cuh. */
cudaError_t slw_load_open(void);
cudaError_t slw_load_close(void);
cudaError_t slw_load_copy_shards(void);

SLW_END_DECLS

#endif
