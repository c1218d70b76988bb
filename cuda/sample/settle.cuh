/* The end of a call. The block that finishes the last row applies the drafts' rejections and
 * reports faults. */
#ifndef SLW_CUDA_SAMPLE_SETTLE_CUH
#define SLW_CUDA_SAMPLE_SETTLE_CUH

#include "cuda/sample/slot.cuh"

/* Ends a request at its first rejection, and gives the last row that it reached. Per-thread. */
SLW_DEVICE uint32_t settle_request(const slw_sample_call &call, uint32_t request)
{
    uint32_t start = call.memory.starts[request], last = start + (uint32_t)call.drafts.lengths[request],
             reached = start;
    while (reached < last && !call.memory.faults[reached].kind &&
           call.tokens[reached] == call.drafts.tokens[reached - request])
        reached++;

    uint32_t count = call.memory.faults[reached].kind ? 0 : reached - start + 1;
    for (uint32_t row = start + count; row <= last; row++)
        call.tokens[row] = SLW_NO_TOKEN;
    call.counts[request] = (int32_t)count;
    return reached;
}

/* Keeps only the first failure since the host last cleared the report. Per-thread. */
SLW_DEVICE void report(const slw_sample_call &call, slw_sample_report news)
{
    if (!call.memory.report->fault.kind)
        *call.memory.report = news;
}

SLW_DEVICE void settle(const slw_sample_call &call)
{
    if (call.counts && call.memory.lengths_fault->kind) {
        for (uint32_t request = threadIdx.x; request < call.drafts.requests; request += THREADS)
            call.counts[request] = 0;
        if (threadIdx.x == 0)
            report(call, {*call.memory.lengths_fault, 0, 0});
        return;
    }

    /* Outside verification, each row is a request. */
    uint32_t requests = (uint32_t)(call.counts ? call.drafts.requests : call.logits.rows), failures = 0;
    uint64_t first_bad = NOWHERE;
    for (uint32_t request = threadIdx.x; request < requests; request += THREADS) {
        uint32_t row = call.counts ? settle_request(call, request) : request;
        if (call.memory.faults[row].kind)
            first_bad = min(first_bad, (uint64_t)row), failures++;
    }
    if (!__syncthreads_or(failures != 0))
        return;
    first_bad = block_min(first_bad);
    failures = (uint32_t)block_sum(failures);
    if (threadIdx.x == 0)
        report(call, {call.memory.faults[first_bad], (uint32_t)first_bad, failures});
}

/* One block calls this for each row, once it has written the row's results. */
SLW_DEVICE void finish_row(const slw_sample_call &call, slw_fault fault)
{
    if (threadIdx.x == 0)
        call.memory.faults[own_row(call)] = fault;
    if (call.first_row + call.wave_rows == call.logits.rows &&
        arrives_last(call.memory.finished, call.wave_rows))
        settle(call);
}

#endif
