/* Copies logits into a message, and from all ranks' messages into whole rows. */
#include "cuda/decode/step.cuh"

/* The bytes of a row that one thread block copies. */
constexpr uint32_t SLICE_BYTES = 16384;

/* Copies in units of `Unit`, or returns false if either address is not aligned for that. */
template <typename Unit>
static __device__ __forceinline__ bool copy_as(char *to, const char *from, uint32_t size)
{
    if (((uintptr_t)to | (uintptr_t)from) % sizeof(Unit))
        return false;
    uint32_t units = size / sizeof(Unit), rest = units * sizeof(Unit) + threadIdx.x;
    for (uint32_t i = threadIdx.x; i < units; i += STEP_THREADS)
        reinterpret_cast<Unit *>(to)[i] = reinterpret_cast<const Unit *>(from)[i];
    if (rest < size)
        to[rest] = from[rest];
    return true;
}

/* The grid is rows by slices by shards. */
static __global__ void __launch_bounds__(STEP_THREADS) copy_shards(const slw_shard_copy copy)
{
    size_t row = blockIdx.x;
    uint32_t offset = blockIdx.y * SLICE_BYTES;
    for (size_t part = blockIdx.z; part < copy.parts; part += gridDim.z) {
        uint32_t bytes = (uint32_t)(copy.starts[part + 1] - copy.starts[part]) * copy.value_size;
        if (offset >= bytes)
            continue;
        char *to =
            copy.to + row * copy.to_pitch + (copy.starts[part] - copy.starts[0]) * copy.value_size + offset;
        const char *from = copy.from + part * copy.from_stride + row * copy.from_pitch + offset;
        uint32_t size = min(bytes - offset, SLICE_BYTES);
        if (!copy_as<uint4>(to, from, size) && !copy_as<uint32_t>(to, from, size) &&
            !copy_as<uint16_t>(to, from, size))
            copy_as<uint8_t>(to, from, size);
    }
}

cudaError_t slw_launch_copy_shards(const slw_shard_copy *copy, cudaStream_t stream)
{
    constexpr uint32_t DEEPEST_GRID = 65535;
    uint32_t slices = (copy->widest * copy->value_size + SLICE_BYTES - 1) / SLICE_BYTES;
    dim3 grid(copy->rows, slices, copy->parts < DEEPEST_GRID ? copy->parts : DEEPEST_GRID);
    return launch_grid(copy_shards, copy, grid, stream);
}

cudaError_t slw_load_copy_shards(void)
{
    return load_kernels(copy_shards);
}
