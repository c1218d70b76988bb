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

/* If there is a `condition`, on the device, the moves happen only if it is not 0 when their turn comes. */
slw_status slw_cuda_move(const slw_move *moves, size_t count, const int *condition, cudaStream_t stream);

/* Loads its kernel on the current device. See cuda/kernels/load.cuh. */
slw_status slw_cuda_move_load(void);

SLW_END_DECLS

#endif
