/* The whole interface between a worker and the library that runs its calls on a GPU. The worker finds these
 * functions in its communicator's slw_device. They read the worker's fields, and call only the public API. */
#ifndef SLW_DECODE_DEVICE_H
#define SLW_DECODE_DEVICE_H

#include <slimwire/decode.h>

#include "decode/batch.h"

typedef struct slw_gpu_worker slw_gpu_worker;

typedef struct slw_gpu_worker_ops {
    /* Called once the ranks have exchanged their settings. It does not communicate. */
    slw_status (*create)(slw_worker *worker, slw_gpu_worker **gpu);

    /* Never uses the communicator, which may be gone. */
    void (*destroy)(slw_gpu_worker *gpu);

    /* Enqueues a call. A rank whose `status` is a failure still takes part, so that its peers hear of it. */
    slw_status (*run)(slw_gpu_worker *gpu, slw_status status, const slw_worker_batch *batch);

    slw_status (*synchronize)(slw_gpu_worker *gpu);
} slw_gpu_worker_ops;

#endif
