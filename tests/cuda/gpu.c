#include "cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef SLW_EMULATED
#include "cuda/emu/emu.h"
#endif

void gpu_require(void)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (count == 0) {
        fprintf(stderr, "Skipped, for want of a GPU: %s\n", cudaGetErrorString(error));
        exit(77);
    }
}

int gpu_order_count(void)
{
#ifdef SLW_EMULATED
    return EMU_ORDER_COUNT;
#else
    return 1;
#endif
}

void gpu_set_order(int order)
{
#ifdef SLW_EMULATED
    emu_set_order((emu_order)(order % EMU_ORDER_COUNT));
#else
    (void)order;
#endif
}

void *gpu_alloc(size_t size)
{
    void *data;
    assert_cuda(cudaMalloc(&data, size ? size : 1));
    return data;
}

void *gpu_upload(const void *data, size_t size)
{
    void *device = gpu_alloc(size);
    gpu_write(device, data, size);
    return device;
}

static void copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    assert_cuda(cudaDeviceSynchronize());
    assert_cuda(cudaMemcpy(to, from, size, kind));
    assert_cuda(cudaDeviceSynchronize());
}

void gpu_write(void *device, const void *host, size_t size)
{
    copy(device, host, size, cudaMemcpyHostToDevice);
}

void gpu_download(void *host, const void *device, size_t size)
{
    copy(host, device, size, cudaMemcpyDeviceToHost);
}
