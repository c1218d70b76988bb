#include "cuda/executor/move.h"

#include <cuda_runtime.h>

#include "core/error.h"
#include "core/util.h"
#include "cuda/kernels/load.cuh"
#include "cuda/kernels/status.h"

namespace
{

constexpr size_t THREADS = 256, VECTORS_PER_THREAD = 4, MOST_BLOCKS = 1024;

struct Moves {
    slw_move items[120];
};

__global__ void __launch_bounds__(THREADS) move(const __grid_constant__ Moves moves, const int *condition)
{
    if (condition && !*condition)
        return;
    const slw_move &item = moves.items[blockIdx.y];
    float4 *to = static_cast<float4 *>(item.to), *from = static_cast<float4 *>(item.from);
    for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < item.size / sizeof *to; i += gridDim.x * THREADS)
        to[i] = from[i];
}

} // namespace

slw_status slw_cuda_move(const slw_move *moves, size_t count, const int *condition, cudaStream_t stream)
{
    Moves batch = {};
    for (size_t first = 0; first < count; first += SLW_COUNT_OF(batch.items)) {
        size_t taken = slw_min(count - first, SLW_COUNT_OF(batch.items)), largest = 1;
        for (size_t i = 0; i < taken; i++) {
            batch.items[i] = moves[first + i];
            largest = slw_max(largest, batch.items[i].size);
        }
        size_t blocks = slw_div_up(largest, THREADS * VECTORS_PER_THREAD * sizeof(float4));
        cudaLaunchConfig_t config = {};
        config.gridDim = dim3(unsigned(slw_min(blocks, MOST_BLOCKS)), unsigned(taken));
        config.blockDim = THREADS;
        config.stream = stream;
        SLW_TRY(slw_cuda_status(cudaLaunchKernelEx(&config, move, batch, condition), "launch a copy"));
    }
    return SLW_OK;
}

slw_status slw_cuda_move_load(void)
{
    return slw_cuda_status(load_kernels(move), "load a kernel");
}
