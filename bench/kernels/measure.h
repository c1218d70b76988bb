/* Checks and times one codec's kernels on the current GPU. */
#ifndef SLW_BENCH_KERNELS_MEASURE_H
#define SLW_BENCH_KERNELS_MEASURE_H

#include "bench/common/bench.h"
#include "codec/codec.h"

/* The owner's step sums this rank's tensor and the others' payloads, averages, and encodes again. */
enum { KERNEL_OWNER_RANKS = 8 };

typedef enum kernel_task {
    KERNEL_ENCODE,
    KERNEL_FEEDBACK,
    KERNEL_DECODE,
    KERNEL_OWNER,
    KERNEL_TASK_COUNT
} kernel_task;

typedef struct kernel_result {
    double seconds;
    size_t bytes; /* The least that must be read and written, however many passes the kernels make. */
    size_t wrong; /* Bytes that differ from the host's. 0 if they were not checked. */
} kernel_result;

typedef struct kernel_results {
    kernel_result copy; /* Of the tensor, by cudaMemcpyAsync(). */
    kernel_result tasks[KERNEL_TASK_COUNT];
} kernel_results;

/* `input` is in host memory. */
slw_status kernel_measure(const bench_options *options, const slw_codec *codec, const void *input,
                          size_t count, kernel_results *results);

#endif
