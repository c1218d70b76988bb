/* Finds the request that each row of a verification belongs to. */
#include "cuda/sample/block.cuh"

/* Runs as one block. Each thread takes a slice of the requests, and finds its first row by a prefix sum. */
static __global__ void __launch_bounds__(THREADS) locate_rows(const slw_sample_call call)
{
    __shared__ uint64_t rows_of_slice[THREADS];
    const int32_t *lengths = call.drafts.lengths;
    uint32_t requests = (uint32_t)call.drafts.requests, slice = (requests + THREADS - 1) / THREADS;
    uint32_t first = threadIdx.x * slice, end = min(first + slice, requests);
    uint64_t own = 0, row = 0, total = 0;
    for (uint32_t request = first; request < end; request++)
        own += (uint64_t)lengths[request] + 1;
    rows_of_slice[threadIdx.x] = own;

    uint64_t negative = block_find(requests, [&](uint64_t request) { return lengths[request] < 0; });
    for (uint32_t thread = 0; thread * slice < requests; thread++) {
        row = thread == threadIdx.x ? total : row;
        total += rows_of_slice[thread];
    }
    slw_fault fault = {};
    if (negative != NOWHERE)
        fault = slw_fault_of(SLW_BAD_LENGTH, negative, lengths[negative]);
    else if (total != call.logits.rows)
        fault = slw_fault_of(SLW_BAD_ROW_COUNT, total, (double)call.logits.rows);
    if (threadIdx.x == 0)
        *call.memory.lengths_fault = fault;

    for (uint32_t request = first; !fault.kind && request < end; request++) {
        call.memory.starts[request] = (uint32_t)row;
        for (int32_t step = 0; step <= lengths[request]; step++)
            call.memory.requests[row++] = request;
    }
}

cudaError_t slw_launch_locate(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(locate_rows, call, 1, stream);
}

cudaError_t slw_load_requests(void)
{
    return load_kernels(locate_rows);
}
