/* The GPU side of a decode worker. All its memory is allocated at creation, for the largest call it
 * accepts. */
#ifndef SLW_CUDA_DECODE_WORKER_H
#define SLW_CUDA_DECODE_WORKER_H

#include <slimwire/cuda_sample.h>

#include "core/util.h"
#include "cuda/decode/launch.h"
#include "decode/worker.h"

struct slw_gpu_worker {
    slw_worker *worker;
    int device;
    slw_cuda_sampler *sampler; /* NULL on a rank that never samples. */
    slw_verdict *verdict;      /* Pinned, so that the host can read it without a copy. */

    void *allocation; /* Holds all that follows. */
    uint64_t *draw_count;
    size_t *starts; /* A copy of the worker's: each shard's first token. */
    slw_sampling *default_settings;
    char *shards, *results;
    char *whole_rows;
};

extern const slw_gpu_worker_ops slw_cuda_worker_ops;

/* Rows and messages start at multiples of this, which suits vector loads. */
enum { SLW_ROW_ALIGNMENT = 16 };

/* Where the rows start in a message of shards. */
static inline size_t slw_shards_offset(size_t rows)
{
    return slw_round_up(sizeof(slw_envelope) + rows * sizeof(uint32_t), SLW_ROW_ALIGNMENT);
}

static inline size_t slw_row_pitch(size_t values, slw_dtype dtype)
{
    return slw_round_up(values * slw_dtype_size(dtype), SLW_ROW_ALIGNMENT);
}

static inline size_t slw_shards_stride(size_t rows, size_t pitch)
{
    return slw_shards_offset(rows) + slw_round_up(rows * pitch, SLW_ROW_ALIGNMENT);
}

static inline size_t slw_results_stride(size_t words)
{
    return slw_round_up(sizeof(slw_envelope) + words * sizeof(uint32_t), SLW_ROW_ALIGNMENT);
}

/* slw_gpu_worker_ops.run, with the worker's GPU current. */
slw_status slw_gpu_step_enqueue(slw_gpu_worker *gpu, slw_status status, const slw_worker_batch *batch);

#endif
