/* A *script* caches a call's plans as kernel tables and NCCL arguments, so that a later call of the same
 * shape skips planning, and only patches in the addresses of the caller's buffers. It is a list of *scenes*,
 * each of which is some kernel launches followed by the messages of one NCCL group.
 *
 * A script points into the arenas and scratch memory that it was recorded with. That stays valid when the
 * workspace grows, because a pool never frees an outgrown block. */
#ifndef SLW_CUDA_EXECUTOR_SCRIPT_H
#define SLW_CUDA_EXECUTOR_SCRIPT_H

#include "comm/plan/pipeline.h"
#include "cuda/executor/nccl.h"
#include "cuda/executor/workspace.h"

/* What a script knows of one of its jobs. */
typedef struct slw_script_job {
    size_t wire_bytes;
    size_t message_count; /* Set only for a send or receive. */
} slw_script_job;

/* Starts zeroed. */
typedef struct slw_script {
    slw_pipeline pipeline; /* Gives the order of the collectives' scenes. Its `jobs` pointer is stale. */
    slw_array jobs;        /* Of slw_script_job. */
    slw_array scenes, bindings, copies, messages, tables;
} slw_script;

/* These append to the scene being recorded, and end it. `jobs` is the array that the plan's steps point
 * into. */
slw_status slw_script_add_steps(slw_script *script, slw_workspace *work, const slw_job *jobs,
                                const slw_plan *plan, int stage, char *arena);
slw_status slw_script_add_messages(slw_script *script, const slw_plan *plan, int stage, char *arena);
slw_status slw_script_end_scene(slw_script *script, slw_workspace *work);

/* Forgets all but the first `scenes`. */
void slw_script_cut(slw_script *script, size_t scenes);

/* Launches a scene's kernels on the buffers of `jobs`, whose slw_script_key() must be the script's. */
slw_status slw_script_launch(slw_script *script, size_t scene, const slw_job *jobs, slw_workspace *work,
                             cudaStream_t stream);

const slw_nccl_call *slw_script_messages(const slw_script *script, size_t scene, size_t *count);

/* A hash of all that a script depends on. Never 0. */
uint64_t slw_script_key(const slw_job *jobs, size_t count);

enum { SLW_KEPT_SCRIPTS = 256 };

/* A cache of scripts. Starts zeroed. */
typedef struct slw_scripts {
    uint64_t keys[SLW_KEPT_SCRIPTS]; /* 0 marks a free place. */
    slw_script kept[SLW_KEPT_SCRIPTS];
    slw_script draft; /* The one that is being recorded. */
    size_t kept_bytes;
    uint64_t random;
} slw_scripts;

/* Returns NULL if no script is cached under this key. */
slw_script *slw_scripts_find(slw_scripts *scripts, uint64_t key);

/* Moves the draft into the cache, evicting other scripts if it is full. Returns the draft's new address. */
slw_script *slw_scripts_keep_draft(slw_scripts *scripts, uint64_t key);

/* Empties the cache, which can then be used again. */
void slw_scripts_free(slw_scripts *scripts);

#endif
