/* The interface between the host code and the codec kernels. A batch of combinations (codec/combine.h)
 * becomes a table of jobs followed by their terms, and runs as one launch for each stage that any job takes
 * part in.
 *
 * Terms used in this folder:
 *
 * - Block: the values that share a scale. A CUDA block is a "thread block".
 * - Run, tile: the 16 consecutive values that one thread holds; the 4,096 that one thread block holds.
 * - Form: how an array's values are stored.
 * - Peak: the largest magnitude in a block, as the bits of a float.
 * - Span, segment: the values that top-k selects from together; the piece of a span that one warp or thread
 *   block works on.
 * - Key, candidate: the bits of a value's magnitude, by which top-k ranks it; a value that it may still keep.
 * - Page: a piece of the table that is passed by value, as a kernel's parameter. */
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
    SLW_KEPT_LANES = SLW_KEPT_BLOCK / SLW_RUN, /* The threads that hold one such block. */
    SLW_RADIX_LEVELS = 3,                      /* Radix digits in a key, when a thread block selects. */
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
    /* A block longer than a tile needs passes that find its peak and its sum of magnitudes
     * before encoding. */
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
    bool is_regular;     /* Its alignment and block length let a run be loaded as whole words. */
} slw_dense_view;

typedef struct slw_kernel_term {
    slw_dense_view array;
    float weight;
    bool is_input;
} slw_kernel_term;

/* For 64 positions of an expanded top-k term: `mask` marks those that were kept, and `end` is the index just
 * past their values in the array of kept values. */
typedef struct slw_presence {
    unsigned long long mask, end;
} slw_presence;

/* The layout of one span of a top-k payload, with offsets in bytes from its start. Its indices are Elias-Fano
 * coded, as low and high parts, or are a bitmap, which takes the place of the high part. */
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
    uint64_t segment_length; /* In values for selection, and in 32-bit words of index bits for expansion. */
    uint32_t segment_count;
    uint8_t form; /* Of the kept values. */
} slw_sparse;

typedef struct slw_block_measure {
    unsigned long long magnitude;
    unsigned peak;
} slw_block_measure;

/* The state of a radix selection. `key` has the digits of the k-th largest key that are known so far, and
 * `wanted` is how many of the keys with that prefix are to be kept. */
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
    uint32_t input_term; /* The index of the term that is the caller's tensor, or `term_count` if none is. */
    float divisor;
    float reciprocal; /* Of the divisor, if that is exact. Otherwise 0. */
    uint8_t *residual, *saved;
    const float *keep;
    uint8_t first_read; /* The stage that first reads the terms. */
    /* The terms can be loaded ahead (ahead.cuh). There are several, and all are regular. All except the input
     * share one cast or scaled form, have a power-of-two block length, and are aligned to 16 bytes. */
    bool has_alike_terms;
    slw_dense_view output;
    bool has_rounding_error; /* False if the output is a tensor, which leaves a residual of 0. */

    /* Dense outputs. Either 2^lanes_shift threads hold a block, or `tiles_per_block` thread blocks do. */
    uint8_t lanes_shift;
    uint32_t tiles_per_block;
    slw_block_measure *measures;

    /* SLW_STAGE_EXACT. For a copy, `count` is in bytes. */
    uint8_t dtype, op;
    bool is_copy;
    int32_t whole_divisor;

    slw_sparse sparse;
    uint64_t *ones;          /* Expansion: how many index bits are set in each segment. */
    slw_radix_level *levels; /* Selection: SLW_RADIX_LEVELS for each span. */
    slw_segment *segments;
    float *candidate_sums;       /* A segment's candidates start at the index of its first value. */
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

/* Writes the first `size` bytes of a page to device memory, with a kernel. A CUDA graph stores a copy of a
 * kernel's parameters, whereas a captured cudaMemcpyAsync() would read host memory again at each replay. */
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

/* These load the kernels before their first launch: see load.cuh. */
cudaError_t slw_cuda_load_upload(void);
cudaError_t slw_cuda_load_exact(void);
cudaError_t slw_cuda_load_expand(void);
cudaError_t slw_cuda_load_dense(void);
cudaError_t slw_cuda_load_select(void);
cudaError_t slw_cuda_load_pack(void);

SLW_END_DECLS

#endif
