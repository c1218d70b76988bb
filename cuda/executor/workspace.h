/* Turns the stages of plans into kernel launches, and saves residuals so that a failed call can be undone. */
#ifndef SLW_CUDA_EXECUTOR_WORKSPACE_H
#define SLW_CUDA_EXECUTOR_WORKSPACE_H

#include <cuda_runtime_api.h>

#include "comm/plan/plan.h"
#include "cuda/executor/pool.h"

/* Starts zeroed but for the first two fields, and keeps its memory from one call to the next. */
typedef struct slw_workspace {
    slw_pool *pool;
    int device;
    slw_area arenas, scratch, undo;
    slw_array combinations, terms, copies; /* What has been added since the last launch. */
    slw_array changes;  /* The parts of residuals that this call's launches have saved and changed. */
    slw_array restores; /* For each residual, the move that undoes the whole call. */
    slw_array resets;   /* For each that has a `previous`, the move that sets that to the current values. */
    slw_array skips;    /* The same moves for exact jobs, whose kernels do not write `previous`. */
} slw_workspace;

/* Adds a stage's steps and copies to the next launch. */
slw_status slw_workspace_add(slw_workspace *work, const slw_plan *plan, int stage, char *arena);

/* Resets the lists of added work, and returns the number of combinations. The items stay valid until the next
 * slw_workspace_add(). */
size_t slw_workspace_take(slw_workspace *work);

/* Both consume everything that has been added. Rehearsing launches nothing, and returns the size of the
 * scratch memory that launching would need. */
size_t slw_workspace_rehearse(slw_workspace *work);
slw_status slw_workspace_launch(slw_workspace *work, cudaStream_t stream);

/* Moves the jobs' residuals to the device, reserves room to undo the call, and sets each job's `residual`,
 * `saved` and `keep`. */
slw_status slw_workspace_adopt_residuals(slw_workspace *work, slw_job *jobs, size_t job_count);

/* Enqueues the `skips`. It must come before the call's first launch. */
slw_status slw_workspace_begin(const slw_workspace *work, cudaStream_t stream);

/* Undoes a call that failed before all of its work was launched. */
slw_status slw_workspace_undo(const slw_workspace *work, cudaStream_t stream);

void slw_workspace_free(slw_workspace *work);

#endif
