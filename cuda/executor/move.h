/* Many copies within a device, in one launch. */
#ifndef SLW_CUDA_EXECUTOR_MOVE_H
#define SLW_CUDA_EXECUTOR_MOVE_H

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

SLW_BEGIN_DECLS

/* The addresses and the size are multiples of 16. */
typedef struct slw_move {
    void *to, *from;
    size_t size;
} slw_move;

/* `condition` is NULL or in device memory. If it points to 0 when the kernel runs, nothing is copied. */
slw_status slw_cuda_move(const slw_move *moves, size_t count, const int *condition, cudaStream_t stream);

/* Loads its kernel on the current device. See cuda/kernels/load.cuh. */
slw_status slw_cuda_move_load(void);

SLW_END_DECLS

#endif
