/* How the threads of a block work together. Every thread calls each device function of the sampler, unless
 * its comment says otherwise, and gets the same result. */
#ifndef SLW_CUDA_SAMPLE_BLOCK_CUH
#define SLW_CUDA_SAMPLE_BLOCK_CUH

#include <cuda_runtime.h>

#include "cuda/kernels/load.cuh"
#include "cuda/sample/launch.h"

#define SLW_DEVICE static __device__ __forceinline__

constexpr uint32_t THREADS = 512, LANES = 32, WARPS = THREADS / LANES;

/* What a search gives if it finds nothing. */
constexpr uint64_t NOWHERE = UINT64_MAX;

static cudaError_t launch_blocks(void (*kernel)(slw_sample_call), const slw_sample_call *call,
                                 uint32_t blocks, cudaStream_t stream)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(THREADS);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, *call);
}

/* It is also a barrier. */
template <typename T, typename Join> SLW_DEVICE T block_reduce(T value, Join join)
{
    static_assert(sizeof(T) % sizeof(uint64_t) == 0);
    constexpr int WORDS = sizeof(T) / sizeof(uint64_t);
    __shared__ T of_warp[WARPS];
#pragma unroll 1
    for (uint32_t step = 1; step < LANES; step *= 2) {
        uint64_t words[WORDS];
        T other;
        memcpy(words, &value, sizeof value);
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            words[i] = __shfl_xor_sync(0xffffffff, words[i], step);
        memcpy(&other, words, sizeof other);
        value = join(value, other);
    }
    if (threadIdx.x % LANES == 0)
        of_warp[threadIdx.x / LANES] = value;
    __syncthreads();
    value = of_warp[0];
#pragma unroll 3
    for (uint32_t warp = 1; warp < WARPS; warp++)
        value = join(value, of_warp[warp]);
    __syncthreads();
    return value;
}

SLW_DEVICE uint64_t block_min(uint64_t value)
{
    return block_reduce(value, [](uint64_t a, uint64_t b) { return a < b ? a : b; });
}

/* The first index below `count` that passes `test`, or NOWHERE. */
template <typename Test> SLW_DEVICE uint64_t block_find(uint64_t count, Test test)
{
    uint64_t index = threadIdx.x;
    while (index < count && !test(index))
        index += THREADS;
    return __syncthreads_or(index < count) ? block_min(index < count ? index : NOWHERE) : NOWHERE;
}

/* Runs `work` with two counters, from which threads take places by atomicAdd().
 * Gives the first one's total. */
template <typename Work> SLW_DEVICE uint32_t with_counters(Work work)
{
    __shared__ uint32_t counters[2];
    if (threadIdx.x < 2)
        counters[threadIdx.x] = 0;
    __syncthreads();
    work(counters);
    __syncthreads();
    uint32_t total = counters[0];
    __syncthreads();
    return total;
}

#endif
