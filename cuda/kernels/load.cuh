/* CUDA loads a kernel at its first launch, and may wait for the device to be idle to do so. Behind a transfer
 * that would be a wait for a peer, with no timeout. So constructors load their kernels beforehand. */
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
