/* What one all-reduce costs its own rank, on a link that costs nothing. */
#ifndef SLW_BENCH_GPU_CALL_MEASURE_H
#define SLW_BENCH_GPU_CALL_MEASURE_H

#include <cuda_runtime_api.h>

#include <slimwire/cuda.h>

#include "bench/common/bench.h"

typedef struct timed_call {
    slw_comm *comm; /* On the stand-in link. */
    cudaStream_t stream;
    const void *send;
    void *recv;
    size_t count;
    slw_dtype dtype;
    const char *codec;
    bool needs_feedback;
} timed_call;

typedef struct call_cost {
    slw_report report;
    uint64_t kernels, groups;
    double host_seconds;   /* To enqueue it. */
    double device_seconds; /* To replay it from a graph. */
    double seconds;        /* For each of many calls in a row, which the slower of those two limits. */
} call_cost;

slw_status call_measure(const bench_timer *timer, const timed_call *call, call_cost *cost);

#endif
