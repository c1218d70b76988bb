/* A plan is one rank's steps for one batch of chunks. It knows no transport and no clock.
 *
 * It has stages. In each, the rank runs the stage's steps, which do not depend on each other, then its
 * copies, then sends and receives its messages. Payloads live at offsets in the plan's arena. */
#ifndef SLW_COMM_PLAN_PLAN_H
#define SLW_COMM_PLAN_PLAN_H

#include "codec/combine.h"
#include "comm/job.h"
#include "comm/layout.h"
#include "core/array.h"

/* A special payload index. As an operand it means the call's input, and as a result its output. */
enum { SLW_TENSOR = -1 };

/* A range of values, counted from the start of the whole tensor, even where a buffer holds only this rank's
 * part. */
typedef struct slw_range {
    size_t offset, count;
} slw_range;

typedef struct slw_payload {
    const slw_codec *codec;
    size_t size; /* With padding, so that every payload is aligned to 16 bytes. */
    size_t offset;
    size_t latest_copy;
} slw_payload;

typedef struct slw_operand {
    int payload;
    float weight;
} slw_operand;

/* Sums the operands, divides, and encodes or stores the result. */
typedef struct slw_step {
    const slw_job *job;
    slw_range range;
    size_t first_operand, operand_count;
    int stage, divisor, result;
} slw_step;

/* Copies a payload that is already elsewhere in the arena into a message. */
typedef struct slw_copy {
    size_t from, to, size;
    int stage;
} slw_copy;

/* Everything that goes to one peer, or comes from it, in one stage. It may be empty. */
typedef struct slw_message {
    size_t offset, size;
    int stage, peer;
    bool is_send;
    int first_part, last_part;
} slw_message;

/* Starts zeroed, and keeps its memory from one batch to the next. */
typedef struct slw_plan {
    slw_array steps, copies, messages; /* Copies and messages are in order of stage. */
    slw_array payloads, operands;
    size_t arena_size;
    size_t most_operands;

    /* The stage whose messages are laid out for NCCL's all-gather (in order of sender, a fixed stride apart),
     * or -1 if there is none. */
    int allgather_stage;
    size_t allgather_offset, allgather_stride;

    const slw_layout *layout;
    int self;

    /* The remaining fields are the working state for building the plan. */
    slw_job *job;
    size_t chunk;
    int stage, stages;
    size_t used_operands;
    slw_array parts;
    slw_buffer message_of_peer;
    slw_status status;
} slw_plan;

void slw_plan_begin(slw_plan *plan, const slw_layout *layout, int self);

/* Has the job's algorithm add the steps of one chunk. */
void slw_plan_add_chunk(slw_plan *plan, slw_job *job, size_t chunk);

/* Packs the payloads into messages. Reports any allocation that failed since slw_plan_begin(). */
slw_status slw_plan_finish(slw_plan *plan);

void slw_plan_free(slw_plan *plan);

/* Resolves a step's operands and result to addresses. `terms` must have room for its operands, and outlive
 * the result. */
slw_combination slw_plan_bind(const slw_plan *plan, const slw_step *step, char *arena, slw_term *terms);

/* A range of a residual that a step has backed up in `saved` and then changed. A failed call restores each
 * one. */
typedef struct slw_change {
    float *residual, *saved;
    size_t size;
} slw_change;

static inline slw_status slw_change_note(slw_array *changes, const slw_combination *step)
{
    slw_change *change = slw_array_push(changes, sizeof *change);
    if (change)
        *change = (slw_change){step->residual, step->saved, step->count * sizeof(float)};
    return change ? SLW_OK : SLW_ERR_MEMORY;
}

/* The functions that algorithms use to build a plan. A payload is identified by its index. */

/* This chunk's piece of a shard. */
slw_range slw_plan_piece(const slw_plan *plan, int shard);

/* Adds a payload, or SLW_TENSOR, to the sum that the next slw_plan_encode() or slw_plan_store() takes. */
void slw_plan_add(slw_plan *plan, int payload, int weight);
int slw_plan_encode(slw_plan *plan, slw_range range, int divisor, const slw_codec *codec);
void slw_plan_store(slw_plan *plan, slw_range range, int divisor);

void slw_plan_send(slw_plan *plan, int peer, int payload);

/* The next payload that `peer` sent in the stage before this one. */
int slw_plan_recv(slw_plan *plan, int peer, slw_range range, const slw_codec *codec);

static inline void slw_plan_next_stage(slw_plan *plan)
{
    plan->stage++;
}

static inline int slw_plan_encode_input(slw_plan *plan, slw_range range, const slw_codec *codec)
{
    slw_plan_add(plan, SLW_TENSOR, 1);
    return slw_plan_encode(plan, range, 1, codec);
}

static inline void slw_plan_decode(slw_plan *plan, int payload, slw_range range)
{
    slw_plan_add(plan, payload, 1);
    slw_plan_store(plan, range, 1);
}

/* The i-th other rank, from 1. Starting after oneself spreads the first messages over all receivers. */
static inline int slw_plan_peer(const slw_plan *plan, int i)
{
    return (plan->self + i) % plan->layout->ranks;
}

static inline void slw_plan_send_to_all(slw_plan *plan, int payload)
{
    for (int i = 1; i < plan->layout->ranks; i++)
        slw_plan_send(plan, slw_plan_peer(plan, i), payload);
}

/* What the sum over all ranks is divided by. */
static inline int slw_plan_divisor(const slw_plan *plan)
{
    return plan->job->shape.op == SLW_AVG ? plan->layout->ranks : 1;
}

/* The divisor applied to a partial sum over `ranks` ranks before it is encoded. The receiver multiplies by
 * the same number. This keeps the partial sums of an average from overflowing the wire type. */
static inline int slw_plan_partial_divisor(const slw_plan *plan, int ranks)
{
    return plan->job->shape.op == SLW_AVG && !slw_codec_is_none(&plan->job->choice.codec) ? ranks : 1;
}

#endif
