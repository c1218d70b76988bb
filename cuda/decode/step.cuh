/* What the decode worker's kernels share. */
#ifndef SLW_CUDA_DECODE_STEP_CUH
#define SLW_CUDA_DECODE_STEP_CUH

#include "cuda/decode/launch.h"
#include "cuda/kernels/load.cuh"

constexpr uint32_t STEP_THREADS = 256;

template <typename Parameter>
static cudaError_t launch_grid(void (*kernel)(Parameter), const Parameter *parameter, dim3 grid,
                               cudaStream_t stream)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = dim3(STEP_THREADS);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, *parameter);
}

static __device__ __forceinline__ slw_envelope *envelope_of(const slw_messages &messages, uint32_t rank)
{
    return reinterpret_cast<slw_envelope *>(messages.data + rank * messages.stride);
}

/* What follows a rank's envelope: the rows' digests in a message of shards, or the outputs in one of
 * results. */
static __device__ __forceinline__ uint32_t *words_of(const slw_messages &messages, uint32_t rank)
{
    return reinterpret_cast<uint32_t *>(envelope_of(messages, rank) + 1);
}

#endif
