/* What the host tells the kernels. A batch becomes a table of jobs followed by their terms, and runs as one
 * launch for each stage that any job takes part in. */
#ifndef SLW_CUDA_KERNELS_JOB_H
#define SLW_CUDA_KERNELS_JOB_H

#include <stdbool.h>

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

#include "codec/list.h"

enum {
    SLW_WARP = 32,
    SLW_THREADS = 256, /* In every thread block. */
    SLW_WARPS = SLW_THREADS / SLW_WARP,
    SLW_RUN = 16, /* The consecutive values that one thread holds. */
    SLW_KERNEL_TILE = SLW_THREADS * SLW_RUN,
    SLW_KEPT_BLOCK = 256,                      /* Top-k's kept values share a scale in such blocks. */
    SLW_KEPT_LANES = SLW_KEPT_BLOCK / SLW_RUN, /* The threads that hold one. */
    SLW_RADIX_LEVELS = 3,                      /* Digits in a top-k key, for a whole thread block. */
    SLW_BINS_PER_THREAD = 8,
    SLW_BINS = SLW_BINS_PER_THREAD * SLW_THREADS,
    SLW_COPY_TILE = 4 * 16 * SLW_THREADS /* In bytes. */
};

/* In the order of their launches. */
typedef enum slw_stage {
    SLW_STAGE_EXACT,
    /* Sparse terms are expanded, so that any position can be looked up. */
    SLW_STAGE_COUNT_INDICES,
    SLW_STAGE_EXPAND,
    /* A block longer than a tile is measured before it is encoded. */
    SLW_STAGE_PEAK,
    SLW_STAGE_MAGNITUDE,
    SLW_STAGE_DENSE,
    /* Top-k of spans that one warp or one thread block selects from. */
    SLW_STAGE_SELECT_IN_WARP,
    SLW_STAGE_SELECT_IN_BLOCK,
    /* Top-k of longer spans. Only the first two stages read the input. */
    SLW_STAGE_HISTOGRAM,
    SLW_STAGE_FILTER,
    SLW_STAGE_REFINE,
    SLW_STAGE_TALLY,
    SLW_STAGE_KEEP,
    SLW_STAGE_PACK,
    SLW_STAGES
} slw_stage;

/* A form is the id of a dense codec, or one of these. */
enum {
    SLW_FORM_EXPANDED =
        SLW_CODEC_ID_COUNT, /* Terms only. `data` holds slw_presence entries, and `scales` the kept values. */
    SLW_FORM_SUMS           /* Outputs only: the undivided sums, for a later stage. */
};

/* Values in a dense form. */
typedef struct slw_dense_view {
    uint8_t *data;
    uint8_t *scales;
    uint64_t block; /* As in slw_dense_layout, so under a rotated codec it may be a row. */
    uint8_t form;
    uint8_t block_shift; /* log2(block), or 0 if that is not whole. */
    bool is_regular;     /* Its alignment and block let a run be loaded in words. */
} slw_dense_view;

typedef struct slw_kernel_term {
    slw_dense_view array;
    float weight;
    bool is_input;
} slw_kernel_term;

/* Which of 64 positions were kept, and how many values were kept up to the last of those. */
typedef struct slw_presence {
    unsigned long long mask, end;
} slw_presence;

/* One span of a top-k payload. The offsets are in bytes from its start. A bitmap is held as a `high` part. */
typedef struct slw_span {
    uint64_t count, kept;
    uint64_t scales_at, low_at, high_at, size;
    uint8_t low_bits;
    bool is_bitmap;
} slw_span;

typedef struct slw_sparse {
    uint8_t *payload;
    uint64_t span_count;
    slw_span full, last;
    uint64_t segment_length; /* A span is worked on in segments: of values, or of words of its indices. */
    uint32_t segment_count;
    uint8_t form; /* Of the kept values. */
} slw_sparse;

typedef struct slw_block_measure {
    unsigned long long magnitude;
    unsigned peak;
} slw_block_measure;

/* The leading bits of the k-th largest key, and how many keys that start with them are kept. */
typedef struct slw_threshold {
    uint64_t wanted;
    uint32_t key;
} slw_threshold;

typedef struct slw_radix_level {
    unsigned long long bins[SLW_BINS];
    slw_threshold threshold;
} slw_radix_level;

typedef struct slw_segment {
    uint32_t candidates, above, tied;
} slw_segment;

/* A combination, or the expansion of one sparse term into `output`. */
typedef struct slw_kernel_job {
    uint32_t first[SLW_STAGES]; /* This job's first thread block in each launch. */
    uint64_t count;
    uint64_t terms_at; /* In bytes from the start of the table. */
    uint32_t term_count;
    uint32_t input_term; /* Which is the caller's tensor, or `term_count` if none is. */
    float divisor;
    float reciprocal; /* Of the divisor, if that is exact. Otherwise 0. */
    uint8_t *residual, *saved;
    const float *keep;
    uint8_t first_read; /* The stage that first reads the terms. */
    /* There are several terms, all regular. But for the input, they have one cast or scaled form, blocks of a
     * power of two, and addresses that are multiples of 16. */
    bool has_alike_terms;
    slw_dense_view output;
    bool has_rounding_error; /* False if the output is a tensor, which leaves a residual of 0. */

    /* Dense outputs. Either 2^lanes_shift threads hold a block, or `tiles_per_block` thread blocks do. */
    uint8_t lanes_shift;
    uint32_t tiles_per_block;
    slw_block_measure *measures;

    /* Exact work. A copy counts bytes. */
    uint8_t dtype, op;
    bool is_copy;
    int32_t whole_divisor;

    slw_sparse sparse;
    uint64_t *ones;          /* Expansion: the indices in each segment. */
    slw_radix_level *levels; /* Selection: SLW_RADIX_LEVELS for each span. */
    slw_segment *segments;
    float *candidate_sums;       /* Each segment's candidates start at its own position. */
    uint32_t *candidate_offsets; /* From the start of the segment. NULL if every value is a candidate. */
    float *kept_sums;
    uint64_t *kept_indices;
} slw_kernel_job;

/* A kernel's parameters may take 32,764 bytes, but a launch costs more once they pass 4 KB. */
enum { SLW_SMALL_PAGE = 4000, SLW_PAGE = 32000 };

typedef struct slw_small_page {
    uint64_t words[SLW_SMALL_PAGE / 8];
} slw_small_page;

typedef union slw_page {
    uint64_t words[SLW_PAGE / 8];
    slw_small_page start;
} slw_page;

typedef struct slw_launch {
    const slw_kernel_job *table; /* In device memory. */
    uint32_t job_count;
    slw_stage stage;
} slw_launch;

SLW_BEGIN_DECLS

/* Writes the first `size` bytes of a page to device memory. A graph keeps a kernel's parameters, where it
 * would read the source of a cudaMemcpyAsync() again at each replay. */
cudaError_t slw_cuda_upload(void *to, const slw_page *page, size_t size, cudaStream_t stream);

/* SLW_STAGE_DENSE and SLW_STAGE_EXACT, with a table of `size` bytes as their parameter. */
cudaError_t slw_cuda_launch_dense_page(const slw_page *table, size_t size, uint32_t job_count,
                                       uint32_t blocks, cudaStream_t stream);
cudaError_t slw_cuda_launch_exact_page(const slw_page *table, size_t size, uint32_t job_count,
                                       uint32_t blocks, cudaStream_t stream);

cudaError_t slw_cuda_launch_exact(slw_launch launch, uint32_t blocks, cudaStream_t stream);
cudaError_t slw_cuda_launch_expand(slw_launch launch, uint32_t blocks, cudaStream_t stream);
cudaError_t slw_cuda_launch_dense(slw_launch launch, uint32_t blocks, cudaStream_t stream);
cudaError_t slw_cuda_launch_select(slw_launch launch, uint32_t blocks, cudaStream_t stream);
cudaError_t slw_cuda_launch_pack(slw_launch launch, uint32_t blocks, cudaStream_t stream);

/* See load.cuh. */
cudaError_t slw_cuda_load_upload(void);
cudaError_t slw_cuda_load_exact(void);
cudaError_t slw_cuda_load_expand(void);
cudaError_t slw_cuda_load_dense(void);
cudaError_t slw_cuda_load_select(void);
cudaError_t slw_cuda_load_pack(void);

SLW_END_DECLS

#endif
