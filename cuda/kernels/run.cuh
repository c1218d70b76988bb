/* The consecutive values that one thread works on. */
#ifndef SLW_CUDA_KERNELS_RUN_CUH
#define SLW_CUDA_KERNELS_RUN_CUH

#include "cuda/kernels/formats.cuh"
#include "cuda/kernels/memory.cuh"

#define SLW_FOR_RUN(i) _Pragma("unroll") for (int i = 0; i < SLW_RUN; i++)

/* The values of one thread's run. */
struct Values {
    float at[SLW_RUN];
};

/* A run's place in the tensor. `count` may be anything from 0 to SLW_RUN. */
struct Run {
    uint64_t position;
    unsigned count;
    bool warp_is_full;
};

/* The bits of the largest magnitude. NaN is above infinity. */
SLW_DEVICE uint32_t peak_of(const Values &values)
{
    uint32_t peak = 0;
    SLW_FOR_RUN (i)
        peak = larger(peak, slw_magnitude_bits(values.at[i]));
    return peak;
}

SLW_DEVICE uint64_t block_of(const slw_dense_view &array, uint64_t position)
{
    return array.block_shift ? position >> array.block_shift : position / array.block;
}

#endif
