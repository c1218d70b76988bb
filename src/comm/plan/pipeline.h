/* Cuts jobs into chunks, fuses the chunks into batches, and orders the batches' stages so that encoding, the
 * wire and decoding overlap. Every rank derives the same pipeline. */
#ifndef SLW_COMM_PLAN_PIPELINE_H
#define SLW_COMM_PLAN_PIPELINE_H

#include "comm/plan/plan.h"

enum { SLW_MAX_LAG = 128 };

/* How ranks learn that they are making the same call. docs/architecture.md shows why none is left waiting. */
typedef enum slw_agreement {
    SLW_AGREE_MESH,       /* Every rank greets every other in the first round. */
    SLW_AGREE_ON_THE_WAY, /* The first message to each peer carries the greeting. */
    SLW_AGREE_BEFORE      /* An empty all-reduce by "tree" runs first. */
} slw_agreement;

typedef struct slw_pipeline {
    slw_job *jobs;
    size_t job_count;
    const slw_layout *layout;
    slw_agreement agreement;
    size_t stages, lag, batches;
    size_t depth;                    /* Batch b may reuse the arena of batch b - depth. */
    size_t chunk_bytes, arena_bytes; /* Target limits on a batch's message and arena sizes. */
    int allgather_stage;             /* As in slw_plan. */
    /* The arena budget, rather than the chunk size, limited the size of some job's pieces. */
    bool is_cramped;
} slw_pipeline;

/* Where the next batch starts. Starts zeroed. */
typedef struct slw_cursor {
    size_t job, chunk;
} slw_cursor;

/* One stage of one batch. */
typedef struct slw_round {
    size_t batch;
    int stage;
} slw_round;

/* Sets each job's shards, pieces and chunks. `jobs` are one or more collectives, or one send or receive. */
void slw_pipeline_init(slw_pipeline *pipeline, slw_job *jobs, size_t job_count, const slw_layout *layout);

/* The longest lag at which a job's arenas still have room for messages of `chunk_bytes`. */
size_t slw_pipeline_roomy_lag(const slw_job *job, const slw_layout *layout, size_t chunk_bytes);

/* Builds rank `self`'s plan for the batch at `cursor`, and advances the cursor. It also adds to each job's
 * `wire_bytes`, which it resets at the job's first chunk. */
slw_status slw_pipeline_build(const slw_pipeline *pipeline, slw_cursor *cursor, int self, slw_plan *plan);

/* The plans of the batches in flight, and the size of their arenas, for any executor. Starts zeroed, and
 * keeps its memory from one pipeline to the next. */
typedef struct slw_window {
    slw_array plans;
    slw_cursor cursor;
    size_t arena_stride, most_operands; /* Of the largest batch. */
} slw_window;

typedef slw_status slw_plan_visitor(void *context, const slw_plan *plan);

/* Builds every batch's plan once, to find the largest, and passes each to `visit` unless that is NULL. */
slw_status slw_window_open(slw_window *window, const slw_pipeline *pipeline, int self, size_t alignment,
                           slw_plan_visitor *visit, void *context);

/* Prepares the next batch's plan, replacing that of the batch that last used the same arena. */
slw_status slw_window_enter(slw_window *window, const slw_pipeline *pipeline, size_t batch);
void slw_window_free(slw_window *window);

static inline slw_plan *slw_window_plan(const slw_window *window, const slw_pipeline *pipeline, size_t batch)
{
    return SLW_ITEMS(window->plans, slw_plan) + batch % pipeline->depth;
}

/* The empty all-reduce of SLW_AGREE_BEFORE. */
slw_job slw_pipeline_agreement_job(void);

static inline size_t slw_pipeline_rounds(const slw_pipeline *pipeline)
{
    return (pipeline->batches + (pipeline->stages - 1) * pipeline->lag) * pipeline->stages;
}

/* Gets the round at `index`, which is below slw_pipeline_rounds(). Returns false for the empty slots that
 * occur while the pipeline fills and drains. */
static inline bool slw_pipeline_round(const slw_pipeline *pipeline, size_t index, slw_round *round)
{
    size_t tick = index / pipeline->stages, stage = index % pipeline->stages;
    *round = (slw_round){tick - stage * pipeline->lag, (int)stage};
    return round->batch < pipeline->batches;
}

#endif
