#include "cuda/kernels/threads.cuh"

template <typename Page>
static __global__ void upload_kernel(uint64_t *to, const __grid_constant__ Page page, uint32_t words)
{
    uint32_t i = blockIdx.x * SLW_THREADS + threadIdx.x;
    if (i < words)
        to[i] = page.words[i];
}

cudaError_t slw_cuda_upload(void *to, const slw_page *page, size_t size, cudaStream_t stream)
{
    uint32_t words = (uint32_t)(size / 8), blocks = (words + SLW_THREADS - 1) / SLW_THREADS;
    if (size <= SLW_SMALL_PAGE)
        return launch_kernel(upload_kernel<slw_small_page>, blocks, stream, (uint64_t *)to, page->start,
                             words);
    return launch_kernel(upload_kernel<slw_page>, blocks, stream, (uint64_t *)to, *page, words);
}

cudaError_t slw_cuda_load_upload(void)
{
    return load_kernels(upload_kernel<slw_small_page>, upload_kernel<slw_page>);
}
