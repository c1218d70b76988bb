/* slw_combine() on a CUDA stream, for many combinations at once. */
#ifndef SLW_CUDA_KERNELS_COMBINE_H
#define SLW_CUDA_KERNELS_COMBINE_H

#include <slimwire/core.h>

#include "cuda/kernels/job.h"

SLW_BEGIN_DECLS

#include "codec/combine.h"
#include "core/array.h"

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

/* For a batch that will be repeated, slw_cuda_combine() is split in two. slw_cuda_prepare() builds the table
 * and this summary of its launches once, and slw_cuda_launch() enqueues them each time. */
typedef struct slw_cuda_launches {
    uint32_t job_count, blocks[SLW_STAGES];
    size_t table_size, cleared_size;
    void *scratch; /* NULL if the kernels take the table as their parameter. */
} slw_cuda_launches;

/* Appends the table to the array of bytes `tables`. No combination may be empty. */
slw_status slw_cuda_prepare(const slw_combination *batch, size_t count, void *scratch, size_t scratch_size,
                            slw_array *tables, slw_cuda_launches *launches);
slw_status slw_cuda_launch(const slw_cuda_launches *launches, const void *table, void *stream);

/* The tensors of a combination. Each is NULL if absent, and `output` also if the output is a payload. */
typedef struct slw_cuda_buffers {
    const void *input;
    void *output;
    float *residual, *saved;
    const float *keep;
} slw_cuda_buffers;

/* A table records its inputs' alignment, so a rebound input must have the same address modulo this. */
enum { SLW_CUDA_INPUT_ALIGNMENT = 4 };

/* Points a table's next combination at other tensors. `*cursor` starts at 0. */
void slw_cuda_rebind(void *table, size_t *cursor, const slw_cuda_buffers *buffers);

/* Loads every kernel of slw_cuda_combine() on the current device. See load.cuh. */
slw_status slw_cuda_combine_load(void);

SLW_END_DECLS

#endif
