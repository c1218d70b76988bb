#include "cuda/kernels/status.h"

#include "core/error.h"

slw_status slw_cuda_status(cudaError_t error, const char *action)
{
    if (error == cudaSuccess)
        return SLW_OK;
    return slw_fail(SLW_ERR_DEVICE, "CUDA could not %s: %s (%s)", action, cudaGetErrorString(error),
                    cudaGetErrorName(error));
}
