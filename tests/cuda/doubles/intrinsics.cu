/* The emulator's warps and blocks give what CUDA documents. On a real GPU, this checks the expectations. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "cuda/gpu.h"

enum { THREADS = 96, BLOCKS = 5, FULL = -1 };
enum { ROTATE, UP, DOWN, FLIP, BALLOT, MATCH, SUM, HALF_MAX, COUNT, MIRROR, HALVES, CHECKS };

template <int SIZE> __global__ void probe(unsigned (*results)[CHECKS], unsigned long long *total)
{
    __shared__ unsigned tile[SIZE];
    unsigned self = threadIdx.x, lane = self % 32, *out = results[blockIdx.x * SIZE + self];
    out[ROTATE] = __shfl_sync(FULL, self, lane + 1, 8);
    out[UP] = __shfl_up_sync(FULL, self, 3, 16);
    out[DOWN] = (unsigned)(__shfl_down_sync(FULL, (unsigned long long)self << 32, 3) >> 32);
    out[FLIP] = (unsigned)__shfl_xor_sync(FULL, (float)self, 5);
    out[BALLOT] = __ballot_sync(FULL, lane % 4 == 1);
    out[MATCH] = __match_any_sync(FULL, lane / 8);
    out[SUM] = __reduce_add_sync(FULL, self);
    out[HALF_MAX] = __reduce_max_sync(lane < 16 ? 0xffffu : 0xffff0000u, self);
    tile[self] = blockIdx.x * 1000 + self;
    out[COUNT] = __syncthreads_count(self % 3 == 0);
    out[MIRROR] = tile[SIZE - 1 - self];
    out[HALVES] =
        __half_as_ushort(__float2half_rn(1.5f)) << 16 | __bfloat16_as_ushort(__float2bfloat16_rn(1.5f));
    atomicAdd(total, (unsigned long long)self);
}

static void warps_and_blocks_follow_the_manual(void **)
{
    static unsigned got[BLOCKS * THREADS][CHECKS];
    for (int order = 0; order < gpu_order_count(); order++) {
        gpu_set_order(order);
        unsigned long long total = 0;
        auto results = (unsigned(*)[CHECKS])gpu_alloc(sizeof got);
        auto device_total = (unsigned long long *)gpu_upload(&total, sizeof total);
        cudaLaunchConfig_t config = {};
        config.gridDim = BLOCKS;
        config.blockDim = THREADS;
        assert_cuda(cudaLaunchKernelEx(&config, probe<THREADS>, results, device_total));
        gpu_download(got, results, sizeof got);
        gpu_download(&total, device_total, sizeof total);

        assert_int_equal(total, BLOCKS * THREADS * (THREADS - 1) / 2);
        for (unsigned i = 0; i < BLOCKS * THREADS; i++) {
            unsigned self = i % THREADS, lane = self % 32;
            const unsigned want[CHECKS] = {self % 8 == 7 ? self - 7 : self + 1,
                                           self % 16 < 3 ? self : self - 3,
                                           lane > 28 ? self : self + 3,
                                           self ^ 5,
                                           0x22222222,
                                           0xffu << (lane & 24),
                                           32 * (self - lane) + 496,
                                           self | 15,
                                           THREADS / 3,
                                           i / THREADS * 1000 + THREADS - 1 - self,
                                           0x3e003fc0};
            assert_memory_equal(got[i], want, sizeof want);
        }
        assert_cuda(cudaFree(results));
        assert_cuda(cudaFree(device_total));
    }
}

int main()
{
    gpu_require();
    const CMUnitTest tests[] = {cmocka_unit_test(warps_and_blocks_follow_the_manual)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
