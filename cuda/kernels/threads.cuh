/* Launches, and how threads find their job and work together. */
#ifndef SLW_CUDA_KERNELS_THREADS_CUH
#define SLW_CUDA_KERNELS_THREADS_CUH

#include <cuda_runtime.h>

#include "cuda/kernels/job.h"
#include "cuda/kernels/load.cuh"

#define SLW_DEVICE static __device__ __forceinline__
#define SLW_HOST_DEVICE static __host__ __device__ __forceinline__

/* `resident` is how many thread blocks must fit on a multiprocessor, which sets the register budget. Without
 * it, ptxas may aim for higher occupancy and spill. */
#define SLW_KERNEL(resident) static __global__ void __launch_bounds__(SLW_THREADS, resident)

constexpr unsigned ALL_LANES = 0xffffffff;

template <typename... Parameters>
static cudaError_t launch_kernel(void (*kernel)(Parameters...), uint32_t blocks, cudaStream_t stream,
                                 const Parameters &...arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(SLW_THREADS);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename T> SLW_DEVICE T smaller(T a, T b)
{
    return a < b ? a : b;
}

template <typename T> SLW_DEVICE T larger(T a, T b)
{
    return a > b ? a : b;
}

/* How many of the `length` places from `start` come before `end`. */
SLW_DEVICE uint64_t clip(uint64_t start, uint64_t length, uint64_t end)
{
    return start < end ? smaller(length, end - start) : 0;
}

SLW_DEVICE unsigned lane()
{
    return threadIdx.x % SLW_WARP;
}

/* This thread block's job, and its number within that job. */
struct Work {
    const slw_kernel_job &job;
    const slw_kernel_term *terms;
    uint32_t tile;
};

SLW_HOST_DEVICE const slw_kernel_term *terms_of(const slw_kernel_job *table, const slw_kernel_job &job)
{
    return (const slw_kernel_term *)((const uint8_t *)table + job.terms_at);
}

SLW_DEVICE Work find_work(const slw_launch &launch)
{
    uint32_t low = 0, high = launch.job_count;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (launch.table[middle].first[launch.stage] <= blockIdx.x)
            low = middle;
        else
            high = middle;
    }
    const slw_kernel_job &job = launch.table[low];
    return {job, terms_of(launch.table, job), blockIdx.x - job.first[launch.stage]};
}

SLW_DEVICE const slw_span &span_layout(const slw_sparse &sparse, uint64_t span)
{
    return span + 1 < sparse.span_count ? sparse.full : sparse.last;
}

SLW_DEVICE uint64_t *warp_results()
{
    __shared__ uint64_t results[SLW_WARPS];
    return results;
}

/* Gives each group of 2^shift neighbouring threads its total. Every thread of the warp calls it, and if
 * groups are larger than a warp, every thread of the block. */
template <typename T, typename Operation>
SLW_DEVICE T group_reduce(T value, unsigned shift, Operation operation)
{
    unsigned size = 1u << shift;
#pragma unroll
    for (unsigned step = 1; step < SLW_WARP; step *= 2)
        if (step < size)
            value = operation(value, __shfl_xor_sync(ALL_LANES, value, step));
    if (size <= SLW_WARP)
        return value;

    uint64_t *results = warp_results();
    unsigned warp = threadIdx.x / SLW_WARP;
    if (lane() == 0)
        results[warp] = value;
    __syncthreads();
#pragma unroll 1
    for (unsigned other = 1; other < size / SLW_WARP; other++)
        value = operation(value, (T)results[warp ^ other]);
    __syncthreads();
    return value;
}

SLW_DEVICE uint32_t group_max(uint32_t value, unsigned shift)
{
    return group_reduce(value, shift, [](uint32_t a, uint32_t b) { return larger(a, b); });
}

SLW_DEVICE uint64_t group_sum(uint64_t value, unsigned shift)
{
    return group_reduce(value, shift, [](uint64_t a, uint64_t b) { return a + b; });
}

constexpr unsigned RUN_SHIFT = 4, WARP_SHIFT = 5, BLOCK_SHIFT = 8;
static_assert(1 << RUN_SHIFT == SLW_RUN && 1 << WARP_SHIFT == SLW_WARP && 1 << BLOCK_SHIFT == SLW_THREADS);

/* A team is a warp or a whole thread block. */
template <int TEAM> SLW_DEVICE void team_sync()
{
    if (TEAM == SLW_WARP)
        __syncwarp();
    else
        __syncthreads();
}

/* Exclusive prefix sum of `value` over the team. Every thread also gets the team's `total`. */
template <int TEAM, typename T> SLW_DEVICE T team_scan(T value, T &total)
{
    T through = value;
#pragma unroll
    for (unsigned step = 1; step < SLW_WARP; step *= 2) {
        T earlier = __shfl_up_sync(ALL_LANES, through, step);
        if (lane() >= step)
            through += earlier;
    }
    if (TEAM == SLW_WARP) {
        total = __shfl_sync(ALL_LANES, through, SLW_WARP - 1);
        return through - value;
    }

    uint64_t *results = warp_results();
    if (lane() == SLW_WARP - 1)
        results[threadIdx.x / SLW_WARP] = through;
    __syncthreads();
    total = 0;
#pragma unroll
    for (unsigned warp = 0; warp < SLW_WARPS; warp++) {
        if (warp == threadIdx.x / SLW_WARP)
            through += total;
        total += (T)results[warp];
    }
    __syncthreads();
    return through - value;
}

#endif
