/* Turns combinations into jobs: decides their stages, and shares out the scratch memory. */
#ifndef SLW_CUDA_KERNELS_DESCRIBE_H
#define SLW_CUDA_KERNELS_DESCRIBE_H

#include "cuda/kernels/combine.h"
#include "cuda/kernels/job.h"

/* A bump allocator. Started at address 0, it only measures the memory needed. */
typedef struct slw_arena {
    uintptr_t next;
} slw_arena;

/* One pass over a batch. slw_cuda_combine() may not allocate, so jobs and terms are not stored but passed to
 * callbacks. It walks the batch once to measure, once for the jobs and once for the terms. */
typedef struct slw_walk {
    slw_arena cleared; /* Zeroed before the first stage. */
    slw_arena rest;
    uint64_t terms_at;
    uint64_t job_count;
    uint64_t blocks[SLW_STAGES];
    void (*take_job)(void *context, const void *job, size_t size); /* Either may be NULL. */
    void (*take_term)(void *context, const void *term, size_t size);
    void *context;
} slw_walk;

void slw_cuda_describe(slw_walk *walk, const slw_combination *batch, size_t count);

#endif
