#include "comm/plan/plan.h"

#include "comm/plan/algorithm.h"
#include "core/error.h"
#include "core/util.h"

#define UNPLACED SIZE_MAX
enum { ALIGNMENT = 16, NO_PART = -1 };

/* One payload of a message. */
struct part {
    int stage, peer, payload, next;
    bool is_send;
};

static void *push(slw_plan *plan, slw_array *array, size_t item_size)
{
    void *item = slw_array_push(array, item_size);
    if (!item)
        plan->status = SLW_ERR_MEMORY;
    return item;
}

#define PUSH(plan, array, type, ...)                                                                         \
    do {                                                                                                     \
        void *item = push(plan, &(plan)->array, sizeof(type));                                               \
        if (item)                                                                                            \
            *(type *)item = (type){__VA_ARGS__};                                                             \
    } while (0)

void slw_plan_begin(slw_plan *plan, const slw_layout *layout, int self)
{
    plan->steps.count = plan->copies.count = plan->messages.count = 0;
    plan->payloads.count = plan->operands.count = plan->parts.count = 0;
    plan->arena_size = plan->most_operands = plan->used_operands = 0;
    plan->layout = layout;
    plan->self = self;
    plan->stages = 0;
    plan->allgather_stage = -1;
    plan->status = slw_buffer_reserve(&plan->message_of_peer, (size_t)layout->ranks * sizeof(size_t), 0);
}

void slw_plan_add_chunk(slw_plan *plan, slw_job *job, size_t chunk)
{
    plan->job = job;
    plan->chunk = chunk;
    plan->stage = 0;
    if (chunk == 0)
        job->wire_bytes = 0;
    job->choice.algorithm->plans[job->shape.collective].build(plan);
    if (plan->stage >= plan->stages)
        plan->stages = plan->stage + 1;
}

void slw_plan_free(slw_plan *plan)
{
    slw_array *arrays[] = {&plan->steps,    &plan->copies,   &plan->messages,
                           &plan->payloads, &plan->operands, &plan->parts};
    for (size_t i = 0; i < SLW_COUNT_OF(arrays); i++)
        slw_buffer_free(&arrays[i]->buffer);
    slw_buffer_free(&plan->message_of_peer);
}

/* Shards differ by at most one granule, and the longer ones come first. */
static size_t shard_start(const slw_job *job, size_t shard)
{
    size_t granule = slw_max(job->granule, 1), granules = slw_div_up(job->shape.count, granule);
    size_t each = granules / (size_t)job->shards, longer = granules % (size_t)job->shards;
    return slw_min((shard * each + slw_min(shard, longer)) * granule, job->shape.count);
}

slw_range slw_plan_piece(const slw_plan *plan, int shard)
{
    const slw_job *job = plan->job;
    size_t start = (size_t)shard * job->shape.count, end = start + job->shape.count;
    if (job->shards > 1) {
        start = shard_start(job, (size_t)shard);
        end = shard_start(job, (size_t)shard + 1);
    }
    size_t offset = slw_min(start + plan->chunk * job->piece, end);
    return (slw_range){offset, slw_min(job->piece, end - offset)};
}

static int new_payload(slw_plan *plan, slw_range range, const slw_codec *codec)
{
    size_t size = slw_codec_payload_size(codec, range.count, plan->job->shape.dtype);
    PUSH(plan, payloads, slw_payload, .codec = codec, .size = slw_round_up(size, ALIGNMENT),
         .offset = UNPLACED);
    return (int)plan->payloads.count - 1;
}

void slw_plan_add(slw_plan *plan, int payload, int weight)
{
    PUSH(plan, operands, slw_operand, .payload = payload, .weight = (float)weight);
}

static void add_step(slw_plan *plan, slw_range range, int divisor, int result)
{
    size_t first = plan->used_operands, count = plan->operands.count - first;
    plan->used_operands += count;
    plan->most_operands = slw_max(plan->most_operands, count);
    if (range.count > 0)
        PUSH(plan, steps, slw_step, .job = plan->job, .range = range, .first_operand = first,
             .operand_count = count, .stage = plan->stage, .divisor = divisor, .result = result);
}

int slw_plan_encode(slw_plan *plan, slw_range range, int divisor, const slw_codec *codec)
{
    int payload = new_payload(plan, range, codec);
    add_step(plan, range, divisor, payload);
    return payload;
}

void slw_plan_store(slw_plan *plan, slw_range range, int divisor)
{
    add_step(plan, range, divisor, SLW_TENSOR);
}

void slw_plan_send(slw_plan *plan, int peer, int payload)
{
    PUSH(plan, parts, struct part, plan->stage, peer, payload, NO_PART, .is_send = true);
    if (plan->status == SLW_OK)
        plan->job->wire_bytes += SLW_ITEMS(plan->payloads, slw_payload)[payload].size;
}

int slw_plan_recv(slw_plan *plan, int peer, slw_range range, const slw_codec *codec)
{
    int payload = new_payload(plan, range, codec);
    PUSH(plan, parts, struct part, plan->stage - 1, peer, payload, NO_PART, .is_send = false);
    return payload;
}

/* Chains the parts of one stage and direction into a message for each peer. */
static void collect_messages(slw_plan *plan, int stage, bool is_send)
{
    struct part *parts = SLW_ITEMS(plan->parts, struct part);
    size_t *message_of = plan->message_of_peer.data, first = plan->messages.count;
    for (int i = 0; i < (int)plan->parts.count && plan->status == SLW_OK; i++) {
        if (parts[i].stage != stage || parts[i].is_send != is_send)
            continue;
        /* `message_of` is never cleared and holds stale entries from other stages, so validate the entry. */
        slw_message *messages = SLW_ITEMS(plan->messages, slw_message);
        size_t at = message_of[parts[i].peer];
        if (at >= first && at < plan->messages.count && messages[at].peer == parts[i].peer) {
            parts[messages[at].last_part].next = i;
            messages[at].last_part = i;
        } else {
            message_of[parts[i].peer] = plan->messages.count;
            PUSH(plan, messages, slw_message, .stage = stage, .peer = parts[i].peer, .is_send = is_send,
                 .first_part = i, .last_part = i);
        }
    }
}

/* If the message's payloads are already contiguous in the arena, it uses them in place, without a copy. */
static bool place_over_payloads(const slw_plan *plan, slw_message *message)
{
    const struct part *parts = SLW_ITEMS(plan->parts, struct part);
    const slw_payload *payloads = SLW_ITEMS(plan->payloads, slw_payload);
    size_t start = payloads[parts[message->first_part].payload].latest_copy, end = start;
    for (int i = message->first_part; i != NO_PART; i = parts[i].next) {
        const slw_payload *payload = &payloads[parts[i].payload];
        if (payload->offset == UNPLACED || payload->latest_copy != end)
            return false;
        end += payload->size;
    }
    message->offset = start;
    message->size = end - start;
    return true;
}

static void place_afresh(slw_plan *plan, slw_message *message)
{
    const struct part *parts = SLW_ITEMS(plan->parts, struct part);
    message->offset = plan->arena_size;
    for (int i = message->first_part; i != NO_PART; i = parts[i].next) {
        slw_payload *payload = &SLW_ITEMS(plan->payloads, slw_payload)[parts[i].payload];
        if (payload->offset == UNPLACED)
            payload->offset = plan->arena_size;
        else if (payload->size > 0)
            PUSH(plan, copies, slw_copy, payload->offset, plan->arena_size, payload->size, message->stage);
        payload->latest_copy = plan->arena_size;
        plan->arena_size += payload->size;
    }
    message->size = plan->arena_size - message->offset;
}

static void place(slw_plan *plan, slw_message *message)
{
    if (!place_over_payloads(plan, message))
        place_afresh(plan, message);
}

/* Places the messages from `first` on, which are those of the last exchange, as NCCL's all-gather needs them:
 * in order of sender, a fixed stride apart. */
static void place_by_sender(slw_plan *plan, size_t first)
{
    slw_message *messages = SLW_ITEMS(plan->messages, slw_message);
    const struct part *parts = SLW_ITEMS(plan->parts, struct part);
    size_t stride = 0, start = plan->arena_size;
    for (size_t m = first; m < plan->messages.count; m++) {
        size_t size = 0;
        for (int i = messages[m].first_part; i != NO_PART; i = parts[i].next)
            size += SLW_ITEMS(plan->payloads, slw_payload)[parts[i].payload].size;
        stride = slw_max(stride, size);
    }
    for (size_t m = first; m < plan->messages.count; m++) {
        plan->arena_size = start + stride * (size_t)(messages[m].is_send ? plan->self : messages[m].peer);
        place(plan, &messages[m]);
    }
    plan->allgather_offset = start;
    plan->allgather_stride = stride;
    plan->arena_size = start + stride * (size_t)plan->layout->ranks;
}

slw_status slw_plan_finish(slw_plan *plan)
{
    for (int stage = 0; stage < plan->stages - 1; stage++) {
        collect_messages(plan, stage, true);
        collect_messages(plan, stage, false);
    }
    SLW_TRY(plan->status);
    for (size_t i = 0; i < plan->messages.count; i++) {
        slw_message *message = &SLW_ITEMS(plan->messages, slw_message)[i];
        if (message->stage == plan->allgather_stage) {
            place_by_sender(plan, i);
            break;
        }
        place(plan, message);
    }
    for (size_t i = 0; i < plan->payloads.count; i++) {
        slw_payload *payload = &SLW_ITEMS(plan->payloads, slw_payload)[i];
        if (payload->offset == UNPLACED) {
            payload->offset = plan->arena_size;
            plan->arena_size += payload->size;
        }
    }
    return plan->status;
}

/* Converts an offset in the whole tensor to one in a buffer that may have gaps between the ranks' parts. No
 * step spans two parts, so a step's values stay contiguous. */
static size_t skip_gaps(size_t offset, size_t count, size_t stride)
{
    return stride ? offset / count * stride + offset % count : offset;
}

slw_combination slw_plan_bind(const slw_plan *plan, const slw_step *step, char *arena, slw_term *terms)
{
    const slw_job *job = step->job;
    const slw_payload *payloads = SLW_ITEMS(plan->payloads, slw_payload);
    size_t width = slw_dtype_size(job->shape.dtype), own_part = (size_t)plan->self * job->shape.count;
    size_t input = step->range.offset - (job->shape.collective == SLW_ALLGATHER ? own_part : 0);
    size_t output = step->range.offset - (job->shape.collective == SLW_REDUCE_SCATTER ? own_part : 0);
    size_t read_at = skip_gaps(input, job->shape.count, slw_job_send_stride(job)) * width;
    size_t write_at = skip_gaps(output, job->shape.count, slw_job_recv_stride(job)) * width;

    slw_combination combination = {.count = step->range.count,
                                   .dtype = job->shape.dtype,
                                   .op = job->shape.op == SLW_AVG ? SLW_SUM : job->shape.op,
                                   .divisor = step->divisor,
                                   .terms = terms,
                                   .term_count = step->operand_count,
                                   .tensor_count = slw_shape_recv_count(&job->shape, plan->layout->ranks)};
    for (size_t i = 0; i < step->operand_count; i++) {
        slw_operand operand = SLW_ITEMS(plan->operands, slw_operand)[step->first_operand + i];
        if (operand.payload == SLW_TENSOR) {
            terms[i] = (slw_term){&job->choice.tensor, (const char *)job->send + read_at, 1, true};
            combination.residual = job->residual ? job->residual + input : NULL;
            combination.saved = job->residual ? job->saved + input : NULL;
            combination.keep = job->keep;
        } else {
            const slw_payload *payload = &payloads[operand.payload];
            terms[i] = (slw_term){payload->codec, arena + payload->offset, operand.weight, false};
        }
    }
    if (step->result == SLW_TENSOR) {
        combination.codec = &job->choice.tensor;
        combination.output = (char *)job->recv + write_at;
    } else {
        combination.codec = payloads[step->result].codec;
        combination.output = arena + payloads[step->result].offset;
    }
    return combination;
}
