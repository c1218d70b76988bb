/* From requests to rows and back. Each kernel is one thread block. */
#include "cuda/sample/block.cuh"

/* Each thread lays out a slice of the requests. */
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

struct Failures {
    uint32_t first_row, count;
};

/* For any one thread. */
SLW_DEVICE void settle_request(const slw_sample_call &call, uint32_t request, Failures &failures)
{
    uint32_t start = call.counts ? call.memory.starts[request] : request, row = start;
    uint32_t last = start + (call.counts ? (uint32_t)call.drafts.lengths[request] : 0);
    while (row < last && !call.memory.faults[row].kind &&
           call.tokens[row] == call.drafts.tokens[row - request])
        row++;

    uint32_t count = call.memory.faults[row].kind ? 0 : row - start + 1;
    if (!count)
        failures = {min(failures.first_row, row), failures.count + 1};
    for (row = start + count; row <= last; row++)
        call.tokens[row] = SLW_NO_TOKEN;
    if (call.counts)
        call.counts[request] = (int32_t)count;
}

/* For any one thread. */
SLW_DEVICE void report(const slw_sample_call &call, slw_sample_report news)
{
    if (!call.memory.report->fault.kind)
        *call.memory.report = news;
}

static __global__ void __launch_bounds__(THREADS) settle_requests(const slw_sample_call call)
{
    if (call.counts && call.memory.lengths_fault->kind) {
        for (uint32_t row = threadIdx.x; row < call.logits.rows; row += THREADS)
            call.tokens[row] = SLW_NO_TOKEN;
        for (uint32_t request = threadIdx.x; request < call.drafts.requests; request += THREADS)
            call.counts[request] = 0;
        if (threadIdx.x == 0)
            report(call, {*call.memory.lengths_fault, 0, 0});
        return;
    }

    Failures failures = {UINT32_MAX, 0};
    for (uint32_t request = threadIdx.x; request < call.drafts.requests; request += THREADS)
        settle_request(call, request, failures);
    if (!__syncthreads_or(failures.count != 0))
        return;
    failures = block_reduce(failures, [](Failures a, Failures b) {
        return Failures{min(a.first_row, b.first_row), a.count + b.count};
    });
    if (threadIdx.x == 0)
        report(call, {call.memory.faults[failures.first_row], failures.first_row, failures.count});
}

cudaError_t slw_launch_locate(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(locate_rows, call, 1, stream);
}

cudaError_t slw_launch_settle(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(settle_requests, call, 1, stream);
}

cudaError_t slw_load_requests(void)
{
    return load_kernels(locate_rows, settle_requests);
}
