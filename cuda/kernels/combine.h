/* slw_combine() on a CUDA stream, for many combinations at once. */
#ifndef SLW_CUDA_KERNELS_COMBINE_H
#define SLW_CUDA_KERNELS_COMBINE_H

#include <slimwire/core.h>

SLW_BEGIN_DECLS

#include "codec/combine.h"

/* The device memory that slw_cuda_combine() needs for this batch. It may be 0. It depends on neither the
 * addresses nor the data, except on whether there is a residual. */
size_t slw_cuda_combine_scratch_size(const slw_combination *batch, size_t count);

/* Enqueues the batch on the cudaStream_t `stream`, giving the bytes that slw_combine() gives. The terms'
 * data, the residuals and the outputs are device memory. No combination may write what another one reads or
 * writes. No CRC is computed.
 *
 * The number of launches depends on which kinds of codec the batch holds, and grows with its length only by
 * one for each 32 KB of its description. Nothing is allocated or awaited, and no host memory is read after
 * the return, so the call can be captured in a graph.
 *
 * `scratch` is aligned to 16 bytes, may hold anything, and is in use until the stream has run the batch. */
slw_status slw_cuda_combine(const slw_combination *batch, size_t count, void *scratch, size_t scratch_size,
                            void *stream);

/* Loads every kernel of slw_cuda_combine() on the current device. See load.cuh. */
slw_status slw_cuda_combine_load(void);

SLW_END_DECLS

#endif
