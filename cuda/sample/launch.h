/* What the host hands to the sampler's kernels. */
#ifndef SLW_CUDA_SAMPLE_LAUNCH_H
#define SLW_CUDA_SAMPLE_LAUNCH_H

#include <cuda_runtime_api.h>

#include "sample/fault.h"

SLW_BEGIN_DECLS

/* Each thread block has this many arrays of 32-bit words, one word for each token. */
enum { SLW_SCRATCH_ARRAYS = 4 };

typedef struct slw_sample_report {
    slw_fault fault;
    uint32_t row, bad_rows; /* Both are 0 if the fault is in the lengths. */
} slw_sample_report;

/* The sampler's device memory. */
typedef struct slw_sample_memory {
    slw_sample_report *report; /* Of the first call that failed, until the host clears it. */
    slw_fault *lengths_fault;  /* Of the call under way. */
    slw_fault *faults;         /* For each row. */
    uint32_t *requests;        /* For each row, its request. */
    uint32_t *starts;          /* For each request, its first row. */
    float *scratch;
    size_t pitch; /* Words from one scratch array to the next. */
} slw_sample_memory;

/* Plain sampling has no lengths and no counts, and each of its rows is a request. */
typedef struct slw_sample_call {
    slw_sample_memory memory;
    uint32_t vocab;
    slw_logits logits;
    const slw_sampling *settings;
    slw_sampling defaults;
    slw_drafts drafts;
    int32_t *tokens, *counts;
} slw_sample_call;

/* Checks the lengths, and fills in `requests` and `starts`. */
cudaError_t slw_launch_locate(const slw_sample_call *call, cudaStream_t stream);

/* Gives every row its fault and its token, as if all the draft tokens before it stood. */
cudaError_t slw_launch_rows(const slw_sample_call *call, uint32_t blocks, cudaStream_t stream);

/* Ends each request at its first rejection, and reports the faults that were reached. */
cudaError_t slw_launch_settle(const slw_sample_call *call, cudaStream_t stream);

/* See cuda/kernels/load.cuh. */
cudaError_t slw_load_rows(void);
cudaError_t slw_load_requests(void);

SLW_END_DECLS

#endif
