/* Copies between strided and contiguous buffers, many in one launch. */
#ifndef SLW_CUDA_EXECUTOR_ROWS_H
#define SLW_CUDA_EXECUTOR_ROWS_H

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

SLW_BEGIN_DECLS

/* In bytes, at any alignment. */
typedef struct slw_rows {
    char *to;
    const char *from;
    size_t size, to_stride, from_stride;
} slw_rows;

/* Starts zeroed. It is passed as a kernel parameter, so it must stay under 4 KB. */
typedef struct slw_row_copies {
    slw_rows items[96];
    size_t count;
} slw_row_copies;

/* Copies `rows` rows for each item, and empties the list. */
slw_status slw_cuda_copy_rows(slw_row_copies *copies, int rows, cudaStream_t stream);

/* Loads its kernel on the current device. See cuda/kernels/load.cuh. */
slw_status slw_cuda_copy_rows_load(void);

SLW_END_DECLS

#endif
