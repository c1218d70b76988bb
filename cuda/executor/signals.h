/* Flags in pinned memory, through which the host and a communicator's queued kernels signal each other. */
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

/* One copy is in pinned memory, and another in device memory. */
typedef struct slw_signals {
    int alarm; /* Not 0 once the communicator has failed. */
    /* A heartbeat. It changes when a replayed call begins or ends, and is odd while one is running. */
    unsigned pulse;
    /* The first seal that a replay broke. It is kept here, since the next replay may overwrite the
     * evidence. */
    const slw_seal *broken;
} slw_signals;

/* What the kernels below work on. */
typedef struct slw_signalling {
    slw_signals *pinned, *on_device;
    slw_seal *seals; /* The seals of the call being enqueued. */
    size_t seal_count;
} slw_signalling;

slw_status slw_signals_pulse(slw_signalling signalling, bool begins, cudaStream_t stream);

/* Enqueues a kernel that raises the alarm if a seal is broken, and copies the alarm to device memory. Later
 * kernels read that copy: the host can set the pinned one at any moment, so the thread blocks of one kernel
 * could disagree about it. */
slw_status slw_signals_judge(slw_signalling signalling, cudaStream_t stream);

/* Loads the kernels on the current device. See cuda/kernels/load.cuh. */
slw_status slw_signals_load(void);

SLW_END_DECLS

#endif
