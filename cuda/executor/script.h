/* A script is a call's plans, turned into the tables of its kernels and the arguments of its NCCL calls. A
 * later call of the same shape plays it again, with only the addresses of the caller's buffers written anew.
 *
 * It keeps the arenas and scratch memory that it was recorded with, which a pool never takes back. */
#ifndef SLW_CUDA_EXECUTOR_SCRIPT_H
#define SLW_CUDA_EXECUTOR_SCRIPT_H

#include "comm/plan/pipeline.h"
#include "cuda/executor/nccl.h"
#include "cuda/executor/workspace.h"

/* What a script knows of one of its jobs. */
typedef struct slw_script_job {
    size_t wire_bytes;
    size_t message_count; /* Of a send or receive. */
} slw_script_job;

/* Starts zeroed. It is a list of scenes: some kernels, and then the messages of one NCCL group. */
typedef struct slw_script {
    slw_pipeline pipeline; /* The order of the collectives' scenes. Its `jobs` are gone. */
    slw_array jobs;        /* Of slw_script_job. */
    slw_array scenes, bindings, copies, messages, tables;
} slw_script;

/* Scenes are recorded at the end. `jobs` are the call's, to which the plan's steps point. */
slw_status slw_script_add_steps(slw_script *script, slw_workspace *work, const slw_job *jobs,
                                const slw_plan *plan, int stage, char *arena);
slw_status slw_script_add_messages(slw_script *script, const slw_plan *plan, int stage, char *arena);
slw_status slw_script_end_scene(slw_script *script, slw_workspace *work);

/* Forgets all but the first `scenes`. */
void slw_script_cut(slw_script *script, size_t scenes);

/* Launches a scene's kernels on the buffers of `jobs`, which have the key that the script was kept under. */
slw_status slw_script_launch(slw_script *script, size_t scene, const slw_job *jobs, slw_workspace *work,
                             cudaStream_t stream);

const slw_nccl_call *slw_script_messages(const slw_script *script, size_t scene, size_t *count);

/* A hash of all that a script depends on. Never 0. */
uint64_t slw_script_key(const slw_job *jobs, size_t count);

enum { SLW_KEPT_SCRIPTS = 256 };

/* Starts zeroed. */
typedef struct slw_scripts {
    uint64_t keys[SLW_KEPT_SCRIPTS]; /* 0 marks a free place. */
    slw_script kept[SLW_KEPT_SCRIPTS];
    slw_script draft; /* The one that is being recorded. */
    size_t kept_bytes;
    uint64_t random;
} slw_scripts;

/* NULL if none is kept under this key. */
slw_script *slw_scripts_find(slw_scripts *scripts, uint64_t key);

/* Keeps the draft, in place of others if there are too many. Gives its new address. */
slw_script *slw_scripts_keep_draft(slw_scripts *scripts, uint64_t key);

/* Leaves them as they start. */
void slw_scripts_free(slw_scripts *scripts);

#endif
