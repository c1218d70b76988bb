/* What a communicator's queued work and the host tell each other, through pinned memory. */
#ifndef SLW_CUDA_EXECUTOR_SIGNALS_H
#define SLW_CUDA_EXECUTOR_SIGNALS_H

#include <stdbool.h>

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

SLW_BEGIN_DECLS

/* There is one of these in pinned memory, and the device keeps its own. */
typedef struct slw_signals {
    int alarm;      /* Not 0 once the communicator has failed. */
    unsigned pulse; /* Changes as each replayed call begins and ends, and is odd in between. */
} slw_signals;

slw_status slw_signals_pulse(slw_signals *pinned, slw_signals *on_device, bool begins, cudaStream_t stream);

/* Copies the alarm to the device, since the blocks of one kernel could otherwise see it differently. */
slw_status slw_signals_judge(slw_signals *pinned, slw_signals *on_device, cudaStream_t stream);

/* Loads the kernels on the current device. See cuda/kernels/load.cuh. */
slw_status slw_signals_load(void);

SLW_END_DECLS

#endif
