#include "cuda/executor/rows.h"

#include <cuda_runtime.h>

#include "core/util.h"
#include "cuda/kernels/load.cuh"
#include "cuda/kernels/status.h"

namespace
{

constexpr size_t THREADS = 256, BYTES_PER_BLOCK = 64 * THREADS, MOST_BLOCKS = 256, MOST_ROWS = 65535;

template <typename Unit> __device__ void copy_units(char *to, const char *from, size_t size)
{
    for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < size / sizeof(Unit); i += gridDim.x * THREADS)
        reinterpret_cast<Unit *>(to)[i] = reinterpret_cast<const Unit *>(from)[i];
}

__global__ void __launch_bounds__(THREADS)
    copy_rows(const __grid_constant__ slw_row_copies copies, size_t rows)
{
    const slw_rows &item = copies.items[blockIdx.y];
    for (size_t row = blockIdx.z; row < rows; row += gridDim.z) {
        char *to = item.to + row * item.to_stride;
        const char *from = item.from + row * item.from_stride;
        size_t misfit = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | item.size;
        if (misfit % sizeof(uint4) == 0)
            copy_units<uint4>(to, from, item.size);
        else if (misfit % sizeof(uint32_t) == 0)
            copy_units<uint32_t>(to, from, item.size);
        else
            copy_units<char>(to, from, item.size);
    }
}

} // namespace

slw_status slw_cuda_copy_rows(slw_row_copies *copies, int rows, cudaStream_t stream)
{
    size_t count = copies->count, largest = 1;
    if (count == 0)
        return SLW_OK;
    copies->count = 0;
    for (size_t i = 0; i < count; i++)
        largest = slw_max(largest, copies->items[i].size);
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(unsigned(slw_min(slw_div_up(largest, BYTES_PER_BLOCK), MOST_BLOCKS)),
                          unsigned(count), unsigned(slw_min(size_t(rows), MOST_ROWS)));
    config.blockDim = THREADS;
    config.stream = stream;
    return slw_cuda_status(cudaLaunchKernelEx(&config, copy_rows, *copies, size_t(rows)), "launch a copy");
}

slw_status slw_cuda_copy_rows_load(void)
{
    return slw_cuda_status(load_kernels(copy_rows), "load a kernel");
}
