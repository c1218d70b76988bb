/* Block-wide reductions, scans and synchronisation.
 *
 * The sampler's device functions are block-wide collectives by default: every thread of the block must call
 * them, and all get the same result. Those marked "Per-thread" have no barrier, so any thread may call them
 * alone. */
#ifndef SLW_CUDA_SAMPLE_BLOCK_CUH
#define SLW_CUDA_SAMPLE_BLOCK_CUH

#include <cuda_runtime.h>

#include "cuda/kernels/load.cuh"
#include "cuda/sample/launch.h"

#define SLW_DEVICE static __device__ __forceinline__

constexpr uint32_t THREADS = 256, LANES = 32, WARPS = THREADS / LANES, ALL_LANES = 0xffffffff;

/* What a search gives if it finds nothing. */
constexpr uint64_t NOWHERE = UINT64_MAX;

static cudaError_t launch_blocks(void (*kernel)(slw_sample_call), const slw_sample_call *call, dim3 blocks,
                                 cudaStream_t stream)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = blocks;
    config.blockDim = dim3(THREADS);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, *call);
}

/* Reduces `value` over the block with `join`. Callers may rely on it as a barrier. */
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
            words[i] = __shfl_xor_sync(ALL_LANES, words[i], step);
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

SLW_DEVICE uint64_t block_sum(uint64_t value)
{
    return block_reduce(value, [](uint64_t a, uint64_t b) { return a + b; });
}

SLW_DEVICE slw_exact_sum block_exact_sum(slw_exact_sum value)
{
    return block_reduce(value, [](slw_exact_sum a, slw_exact_sum b) {
        return slw_exact_sum{a.high + b.high, a.low + b.low};
    });
}

/* Inclusive prefix sum over a warp. Only the lanes of that warp need call it. */
template <typename T> SLW_DEVICE T warp_scan(T value)
{
#pragma unroll
    for (uint32_t step = 1; step < LANES; step *= 2) {
        T lower = __shfl_up_sync(ALL_LANES, value, step);
        value += threadIdx.x % LANES >= step ? lower : 0;
    }
    return value;
}

/* Inclusive prefix sum over the block. */
template <typename T> SLW_DEVICE T block_scan(T value)
{
    __shared__ T of_warp[WARPS];
    value = warp_scan(value);
    if (threadIdx.x % LANES == LANES - 1)
        of_warp[threadIdx.x / LANES] = value;
    __syncthreads();
#pragma unroll
    for (uint32_t warp = 0; warp < WARPS; warp++)
        value += warp < threadIdx.x / LANES ? of_warp[warp] : 0;
    __syncthreads(); /* Defensive: needed only if two scans have no other barrier between them. */
    return value;
}

/* The first index below `count` that passes `test`, or NOWHERE. */
template <typename Test> SLW_DEVICE uint64_t block_find(uint64_t count, Test test)
{
    uint64_t index = threadIdx.x;
    while (index < count && !test(index))
        index += THREADS;
    return __syncthreads_or(index < count) ? block_min(index < count ? index : NOWHERE) : NOWHERE;
}

/* Runs `work` with two zeroed counters in shared memory, with which threads reserve output positions by
 * atomicAdd(). Gives the final value of the first counter. */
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

/* Copies a struct to shared memory in one coalesced load, rather than a load for each field. There is one
 * buffer for each type, so a kernel may call it only once for that type. */
template <typename T> SLW_DEVICE const T &shared_copy(const T &original)
{
    constexpr uint32_t WORDS = sizeof(T) / sizeof(uint64_t);
    static_assert(sizeof(T) % sizeof(uint64_t) == 0 && WORDS <= THREADS);
    __shared__ uint64_t words[WORDS];
    if (threadIdx.x < WORDS)
        words[threadIdx.x] = reinterpret_cast<const uint64_t *>(&original)[threadIdx.x];
    __syncthreads();
    return *reinterpret_cast<const T *>(words);
}

/* True in the last of `blocks` blocks to call it. That block then sees everything that the others wrote
 * before their calls. `*arrived` must start at 0. */
SLW_DEVICE bool arrives_last(uint32_t *arrived, uint32_t blocks)
{
    /* The barriers extend thread 0's fences to the other threads, as in a grid-wide barrier. */
    __syncthreads();
    if (blocks == 1)
        return true;
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(arrived, 1) == blocks - 1;
        if (is_last)
            __threadfence();
    }
    return __syncthreads_or(is_last);
}

#endif
