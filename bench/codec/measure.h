/* Times frames of one tensor. */
#ifndef SLW_BENCH_CODEC_MEASURE_H
#define SLW_BENCH_CODEC_MEASURE_H

#include "bench/common/bench.h"

typedef enum codec_task {
    CODEC_ENCODE,
    CODEC_FEEDBACK,
    CODEC_DECODE,
    CODEC_ADD,
    CODEC_TASK_COUNT
} codec_task;

typedef struct codec_row {
    const char *codec;
    size_t frame_size;
    double error; /* In the 2-norm, relative to the input's. NaN if it was not measured. */
    double seconds[CODEC_TASK_COUNT]; /* NaN for a task that the type does not have. */
    double copy_seconds;              /* Of a memcpy of the input, timed in turn with the tasks. */
} codec_row;

/* Fills in a row that names its codec. */
slw_status codec_measure(const bench_options *options, const void *input, size_t count, codec_row *row);

#endif
