#ifndef SLW_CUDA_SAMPLE_SAMPLER_H
#define SLW_CUDA_SAMPLE_SAMPLER_H

#include "cuda/sample/launch.h"

struct slw_cuda_sampler {
    int device;
    size_t vocab, max_rows, multiprocessors, slots;
    void *allocation;
    slw_sample_memory memory;
};

#endif
