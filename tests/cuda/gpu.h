/* What a test needs in order to run both on the emulator and on a real GPU. */
#ifndef TESTS_CUDA_GPU_H
#define TESTS_CUDA_GPU_H

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

SLW_BEGIN_DECLS

#include "support/test.h"

#define assert_cuda(call)                                                                                    \
    do {                                                                                                     \
        cudaError_t gpu_error = (call);                                                                      \
        if (gpu_error != cudaSuccess)                                                                        \
            test_fail("%s failed: %s", #call, cudaGetErrorString(gpu_error));                                \
    } while (0)

/* Skips the whole program if there is no device. */
void gpu_require(void);

/* The orders in which threads, blocks and streams can be made to run. A real GPU has one. */
int gpu_order_count(void);
void gpu_set_order(int order);

/* Device memory for cudaFree(), never NULL. */
void *gpu_alloc(size_t size);

/* New device memory that holds a copy of `data`. */
void *gpu_upload(const void *data, size_t size);

/* Both wait for all of the device's work, before and after. */
void gpu_write(void *device, const void *host, size_t size);
void gpu_download(void *host, const void *device, size_t size);

SLW_END_DECLS

#endif
