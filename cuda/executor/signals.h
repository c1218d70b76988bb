/* What a communicator's queued work and the host tell each other, through pinned memory. */
#ifndef SLW_CUDA_EXECUTOR_SIGNALS_H
#define SLW_CUDA_EXECUTOR_SIGNALS_H

#include <stdbool.h>

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

#include "core/portable.h"

SLW_BEGIN_DECLS

/* A call's signature and its complement, as this rank has them and as it heard them. See seals.h. */
typedef struct slw_seal {
    uint64_t heard[2], own[2];
} slw_seal;

SLW_PORTABLE bool slw_seal_is_broken(const slw_seal *seal)
{
    return ((seal->heard[0] ^ seal->own[0]) | (seal->heard[1] ^ seal->own[1])) != 0;
}

/* There is one of these in pinned memory, and the device keeps its own. */
typedef struct slw_signals {
    int alarm;              /* Not 0 once the communicator has failed. */
    unsigned pulse;         /* Changes as each replayed call begins and ends, and is odd in between. */
    const slw_seal *broken; /* The first that a replay has broken. The next replay may mend it. */
} slw_signals;

/* What the kernels below work on. */
typedef struct slw_signalling {
    slw_signals *pinned, *on_device;
    slw_seal *seals; /* Of the call that is being enqueued. */
    size_t seal_count;
} slw_signalling;

slw_status slw_signals_pulse(slw_signalling signalling, bool begins, cudaStream_t stream);

/* Raises the alarm if a seal is broken. Then copies it to the device, since the blocks of one kernel could
 * otherwise see it differently. */
slw_status slw_signals_judge(slw_signalling signalling, cudaStream_t stream);

/* Loads the kernels on the current device. See cuda/kernels/load.cuh. */
slw_status slw_signals_load(void);

SLW_END_DECLS

#endif
