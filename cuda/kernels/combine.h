/* slw_combine() on a CUDA stream, for many combinations at once. */
#ifndef SLW_CUDA_KERNELS_COMBINE_H
#define SLW_CUDA_KERNELS_COMBINE_H

#include <slimwire/core.h>

SLW_BEGIN_DECLS

#include "codec/combine.h"

typedef struct slw_cuda_combination {
    /* The terms' data, the residual and the output are device memory. All else is read during the call. */
    slw_combination combination;
    /* The residual is first multiplied by this, as slw_feedback_begin() does. 1 leaves it as it is. */
    float decay;
} slw_cuda_combination;

/* The device memory that slw_cuda_combine() needs for this batch. It may be 0. It depends on neither the
 * addresses nor the data, except on whether there is a residual. */
size_t slw_cuda_combine_scratch_size(const slw_cuda_combination *batch, size_t count);

/* Enqueues the batch on the cudaStream_t `stream`, giving the bytes that slw_combine() gives. No combination
 * may write what another one reads or writes.
 *
 * The number of launches depends on which kinds of codec the batch holds, and grows with its length only when
 * its description outgrows a kernel's parameters. Nothing is allocated or awaited, and no host memory is read
 * after the return, so the call can be captured in a graph.
 *
 * `scratch` is aligned to 16 bytes, may hold anything, and is in use until the stream has run the batch. */
slw_status slw_cuda_combine(const slw_cuda_combination *batch, size_t count, void *scratch, size_t scratch_size,
                            void *stream);

SLW_END_DECLS

#endif
