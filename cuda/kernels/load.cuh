/* CUDA loads a kernel lazily at its first launch, and may synchronise the device to do so. If a NCCL transfer
 * is in flight, that means waiting for a peer with no timeout. So each object loads its kernels when it is
 * created. */
#ifndef SLW_CUDA_KERNELS_LOAD_CUH
#define SLW_CUDA_KERNELS_LOAD_CUH

#include <initializer_list>

#include <cuda_runtime.h>

/* On the current device. */
template <typename... Kernels> static cudaError_t load_kernels(Kernels *...kernels)
{
    cudaFuncAttributes attributes;
    for (const void *kernel : {reinterpret_cast<const void *>(kernels)...})
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
            return error;
    return cudaSuccess;
}

#endif
