#include "comm/host/run.h"

#include <string.h>

#include "codec/feedback.h"
#include "core/error.h"
#include "core/util.h"

/* A message of up to CARRY_LIMIT bytes travels inside the greeting. Each peer needs a buffer (a *mailbox*)
 * for that, so with many ranks the limit shrinks to fit MAILBOX_BUDGET. */
enum { CARRY_LIMIT = 8192, MAILBOX_BUDGET = 2 << 20 };

/* From this size on, arenas use huge pages: otherwise a copy between processes spends half its time pinning
 * pages. */
enum { HUGE_ARENAS = 32 << 10 };

struct slot {
    slw_transfers sends, recvs;
};

/* 1 + the index of the round in which the greeting to, or from, this peer was posted. 0 until then. */
struct peer {
    size_t greeted, heard;
};

static bool is_pairwise(const slw_run *run)
{
    return run->pipeline.jobs[0].shape.collective == SLW_SENDRECV;
}

static size_t peer_index(const slw_run *run, int peer)
{
    return is_pairwise(run) ? 0 : (size_t)peer;
}

static struct peer *peer_state(const slw_run *run, int peer)
{
    return (struct peer *)run->peers.data + peer_index(run, peer);
}

static size_t mailbox_size(const slw_run *run)
{
    return SLW_GREETING_CAPACITY + run->carry_limit;
}

static char *mailbox(const slw_run *run, int peer, bool is_send)
{
    return (char *)run->mailboxes.data + (2 * peer_index(run, peer) + is_send) * mailbox_size(run);
}

static struct slot *slot_of(const slw_run *run, size_t batch)
{
    return SLW_ITEMS(run->slots, struct slot) + batch % run->pipeline.depth;
}

static const slw_plan *plan_of(const slw_run *run, size_t batch)
{
    return slw_window_plan(&run->window, &run->pipeline, batch);
}

static bool is_staged(const slw_job *jobs, size_t count)
{
    return slw_jobs_leader(jobs, count)->shape.memory == SLW_MEMORY_STAGED;
}

static char *arena_of(const slw_run *run, size_t batch)
{
    return run->first_arena + batch % run->pipeline.depth * run->window.arena_stride;
}

static void clear(slw_transfers *transfers)
{
    transfers->items.count = transfers->settled = 0;
}

static slw_status post(const slw_run *run, slw_transfers *list, slw_transfer transfer, char *data,
                       size_t size, int tag)
{
    const slw_transport *transport = run->transport;
    slw_transfer *item = slw_array_push(&list->items, sizeof *item);
    if (!item)
        return SLW_ERR_MEMORY;
    *item = transfer;
    SLW_TRY(item->is_send ? transport->send(transport->context, data, size, item->peer, tag, &item->handle)
                          : transport->recv(transport->context, data, size, item->peer, tag, &item->handle));
    return run->is_abandoned ? SLW_ERR_ARG : SLW_OK;
}

static bool is_near(const slw_run *run, int peer)
{
    return slw_same_node(run->cluster->layout, run->transport->rank, peer);
}

/* How much of the first message to a peer goes with the greeting. */
static size_t carried_size(const slw_run *run, int peer, size_t size)
{
    if (slw_goes_eagerly(is_near(run, peer), size))
        return slw_min(size, slw_min(SLW_EAGER_PART, run->carry_limit));
    return size <= run->carry_limit ? size : 0;
}

static slw_status post_message(const slw_run *run, size_t batch, const slw_message *message, size_t carried)
{
    size_t part = slw_cluster_part_size(run->cluster, is_near(run, message->peer), message->size);
    struct slot *slot = slot_of(run, batch);
    slw_transfer transfer = {
        .peer = message->peer, .stage = message->stage, .batch = batch, .is_send = message->is_send};
    for (size_t done = carried; done < message->size; done += part)
        SLW_TRY(post(run, message->is_send ? &slot->sends : &slot->recvs, transfer,
                     arena_of(run, batch) + message->offset + done, slw_min(part, message->size - done),
                     SLW_TAG_DATA));
    return SLW_OK;
}

/* Posts the send or the receive of a greeting, unless that was already done for this peer. `data` travels
 * with the greeting if it is small. */
static slw_status greet(slw_run *run, size_t index, int peer, bool is_send, char *data, size_t size, int tag)
{
    size_t *round = is_send ? &peer_state(run, peer)->greeted : &peer_state(run, peer)->heard;
    if (*round)
        return SLW_OK;
    *round = index + 1;
    size = data ? carried_size(run, peer, size) : 0;
    char *box = mailbox(run, peer, is_send);
    slw_transfer transfer = {.peer = peer,
                             .stage = (int)(index % run->pipeline.stages),
                             .is_send = is_send,
                             .is_greeting = true,
                             .carried_to = data,
                             .carried_size = size};
    if (!is_send)
        return post(run, &run->greetings_in, transfer, box, mailbox_size(run), tag);
    memcpy(box, &run->greeting, run->greeting.size);
    if (size > 0)
        memcpy(box + run->greeting.size, data, size);
    return post(run, &run->greetings_out, transfer, box, run->greeting.size + size, tag);
}

static slw_status greet_round(slw_run *run, size_t index, slw_round round, bool is_send)
{
    if (!run->greets || (round.batch > 0 && !is_pairwise(run)))
        return SLW_OK;
    const slw_plan *plan = plan_of(run, round.batch);
    for (size_t i = 0; i < plan->messages.count; i++) {
        const slw_message *message = &SLW_ITEMS(plan->messages, slw_message)[i];
        if (message->stage == round.stage && message->is_send == is_send)
            SLW_TRY(greet(run, index, message->peer, is_send, arena_of(run, round.batch) + message->offset,
                          message->size, SLW_TAG_DATA));
    }
    if (index > 0)
        return SLW_OK;

    const slw_shape *shape = &run->pipeline.jobs[0].shape;
    if (is_pairwise(run) && shape->root != shape->target && is_send == (plan->self == shape->target))
        SLW_TRY(greet(run, index, is_send ? shape->root : shape->target, is_send, NULL, 0, SLW_TAG_READY));
    for (int i = 1; run->pipeline.agreement == SLW_AGREE_MESH && i < plan->layout->ranks; i++)
        SLW_TRY(greet(run, index, slw_plan_peer(plan, i), is_send, NULL, 0, SLW_TAG_DATA));
    return SLW_OK;
}

/* Posts the round's messages in one direction, except for the bytes that a greeting carries. */
static slw_status post_round(const slw_run *run, size_t index, slw_round round, bool is_send)
{
    const slw_plan *plan = plan_of(run, round.batch);
    for (size_t i = 0; i < plan->messages.count; i++) {
        const slw_message *message = &SLW_ITEMS(plan->messages, slw_message)[i];
        if (message->stage != round.stage || message->is_send != is_send)
            continue;
        const struct peer *peer = peer_state(run, message->peer);
        bool has_greeting = (is_send ? peer->greeted : peer->heard) == index + 1;
        SLW_TRY(post_message(run, round.batch, message,
                             has_greeting ? carried_size(run, message->peer, message->size) : 0));
    }
    return SLW_OK;
}

static slw_status check_greetings(slw_run *run, slw_transfer **needed)
{
    for (slw_transfers *list = &run->greetings_in; list->settled < list->items.count; list->settled++) {
        slw_transfer *transfer = SLW_ITEMS(list->items, slw_transfer) + list->settled;
        if (!transfer->is_done) {
            *needed = transfer;
            break;
        }
        const char *box = mailbox(run, transfer->peer, false);
        SLW_TRY(slw_greeting_check(&run->greeting, run->transport->rank, box, transfer->peer));
        if (transfer->carried_size > 0)
            memcpy(transfer->carried_to, box + run->greeting.size, transfer->carried_size);
    }
    return SLW_OK;
}

/* A receive of an exact size is posted only once every greeting before it has been checked. */
static slw_status post_receives(slw_run *run, slw_transfer **needed)
{
    for (; run->posted < run->issued; run->posted++, run->greeted_posted_round = false) {
        slw_round round;
        if (!slw_pipeline_round(&run->pipeline, run->posted, &round))
            continue;
        if (!run->greeted_posted_round)
            SLW_TRY(greet_round(run, run->posted, round, false));
        run->greeted_posted_round = true;
        SLW_TRY(check_greetings(run, needed));
        if (*needed)
            break;
        SLW_TRY(post_round(run, run->posted, round, false));
    }
    return SLW_OK;
}

/* The first transfer of a stage before `stage` that is not done. */
static slw_transfer *first_unfinished(slw_transfers *list, size_t stage)
{
    for (; list->settled < list->items.count; list->settled++) {
        slw_transfer *transfer = SLW_ITEMS(list->items, slw_transfer) + list->settled;
        if ((size_t)transfer->stage >= stage)
            break;
        if (!transfer->is_done)
            return transfer;
    }
    return NULL;
}

static slw_status run_step(slw_run *run, const slw_plan *plan, const slw_step *step, char *arena)
{
    slw_combination combination = slw_plan_bind(plan, step, arena, run->terms.data);
    if (combination.residual) {
        SLW_TRY(slw_combine_reserve(&combination, &run->scratch));
        SLW_TRY(slw_change_note(&run->changes, &combination));
    }
    return slw_combine(&combination, &run->scratch);
}

static slw_status compute(slw_run *run, slw_round round)
{
    const slw_plan *plan = plan_of(run, round.batch);
    char *arena = arena_of(run, round.batch);
    if (is_staged(run->pipeline.jobs, run->pipeline.job_count))
        return run->device->stager->compute(run->staging, plan, round.stage, arena);
    for (size_t i = 0; i < plan->steps.count; i++)
        if (SLW_ITEMS(plan->steps, slw_step)[i].stage == round.stage)
            SLW_TRY(run_step(run, plan, SLW_ITEMS(plan->steps, slw_step) + i, arena));
    for (size_t i = 0; i < plan->copies.count; i++) {
        const slw_copy *copy = &SLW_ITEMS(plan->copies, slw_copy)[i];
        if (copy->stage == round.stage)
            memcpy(arena + copy->to, arena + copy->from, copy->size);
    }
    return SLW_OK;
}

static slw_status issue(slw_run *run, slw_round round)
{
    struct slot *slot = slot_of(run, round.batch);
    if (round.stage == 0) {
        clear(&slot->sends);
        clear(&slot->recvs);
        SLW_TRY(slw_window_enter(&run->window, &run->pipeline, round.batch));
    }
    SLW_TRY(compute(run, round));
    SLW_TRY(greet_round(run, run->issued, round, true));
    return post_round(run, run->issued, round, true);
}

static slw_status run_rounds(slw_run *run)
{
    slw_transfer **needed = &run->needed;
    const slw_pipeline *pipeline = &run->pipeline;
    for (; run->issued < slw_pipeline_rounds(pipeline); run->issued++) {
        slw_round round;
        if (!slw_pipeline_round(pipeline, run->issued, &round))
            continue;
        *needed = NULL;
        SLW_TRY(post_receives(run, needed));
        /* The first stage of a batch in a fresh arena depends on no peer, so the first batches are sent
         * without waiting. */
        if (round.stage > 0 || round.batch >= pipeline->depth) {
            struct slot *slot = slot_of(run, round.batch);
            if (!*needed)
                *needed = round.stage > 0 ? first_unfinished(&slot->recvs, (size_t)round.stage)
                                          : first_unfinished(&slot->sends, pipeline->stages);
            if (*needed)
                return SLW_OK;
        }
        SLW_TRY(issue(run, round));
    }

    *needed = first_unfinished(&run->greetings_out, pipeline->stages);
    for (size_t i = 0; i < pipeline->depth && !*needed; i++)
        *needed = first_unfinished(&slot_of(run, i)->sends, pipeline->stages);
    return SLW_OK;
}

static bool has_near_peers(const slw_run *run)
{
    const slw_layout *layout = run->cluster->layout;
    const slw_shape *shape = &run->pipeline.jobs[0].shape;
    return is_pairwise(run) ? slw_same_node(layout, shape->root, shape->target)
                            : layout->nodes < layout->ranks;
}

static slw_status reserve_arenas(slw_run *run)
{
    const slw_pipeline *pipeline = &run->pipeline;
    while (run->slots.count < pipeline->depth)
        if (!slw_array_push(&run->slots, sizeof(struct slot)))
            return SLW_ERR_MEMORY;
    SLW_TRY(slw_window_open(&run->window, pipeline, run->transport->rank, 64, NULL, NULL));
    size_t size = pipeline->depth * run->window.arena_stride;
    if (is_staged(pipeline->jobs, pipeline->job_count))
        return run->device->stager->reserve(run->device->context, &run->staging, size, &run->first_arena);
    SLW_TRY(slw_buffer_reserve(&run->terms, run->window.most_operands * sizeof(slw_term), 0));
    SLW_TRY(size >= HUGE_ARENAS && has_near_peers(run) ? slw_buffer_reserve_huge(&run->arenas, size)
                                                       : slw_buffer_reserve(&run->arenas, size, 0));
    run->first_arena = run->arenas.data;
    return SLW_OK;
}

static slw_status open_pipeline(slw_run *run, bool greets)
{
    size_t ranks = (size_t)run->transport->ranks, peers = is_pairwise(run) ? 1 : ranks;
    run->greets = greets;
    run->issued = run->posted = 0;
    run->greeted_posted_round = false;
    run->carry_limit = slw_min(CARRY_LIMIT, MAILBOX_BUDGET / ranks / 64 * 64);
    clear(&run->greetings_in);
    clear(&run->greetings_out);
    SLW_TRY(slw_buffer_reserve(&run->peers, peers * sizeof(struct peer), 0));
    memset(run->peers.data, 0, peers * sizeof(struct peer));
    SLW_TRY(slw_buffer_reserve(&run->mailboxes, 2 * peers * mailbox_size(run), 0));
    return reserve_arenas(run);
}

slw_status slw_run_start(slw_run *run, slw_job *jobs, size_t job_count, uint32_t sequence)
{
    run->jobs = jobs;
    run->job_count = job_count;
    run->needed = NULL;
    run->changes.count = 0;
    slw_greeting_make(&run->greeting, jobs, job_count, sequence);
    slw_pipeline_init(&run->pipeline, jobs, job_count, run->cluster->layout);
    run->is_agreeing = run->pipeline.agreement == SLW_AGREE_BEFORE;
    if (run->is_agreeing) {
        run->agreement = slw_pipeline_agreement_job();
        slw_pipeline_init(&run->pipeline, &run->agreement, 1, run->cluster->layout);
    }
    SLW_TRY(open_pipeline(run, true));
    if (is_staged(jobs, job_count))
        SLW_TRY(run->device->stager->begin(run->device->context, &run->staging, jobs, job_count));
    run->is_unfinished = true;
    return SLW_OK;
}

slw_status slw_run_advance(slw_run *run)
{
    SLW_TRY(run_rounds(run));
    if (run->needed || !run->is_agreeing)
        return SLW_OK;
    run->is_agreeing = false;
    slw_pipeline_init(&run->pipeline, run->jobs, run->job_count, run->cluster->layout);
    SLW_TRY(open_pipeline(run, false));
    return run_rounds(run);
}

void slw_run_end(slw_run *run, bool succeeded)
{
    run->is_unfinished = run->is_abandoned = !succeeded;
    if (is_staged(run->jobs, run->job_count))
        run->device->stager->end(run->staging, succeeded);
    for (size_t i = 0; !succeeded && i < run->changes.count; i++) {
        const slw_change *change = SLW_ITEMS(run->changes, slw_change) + i;
        memcpy(change->residual, change->saved, change->size);
    }
}

bool slw_run_has_greeted(const slw_run *run, int peer)
{
    if (is_pairwise(run) && peer != run->pipeline.jobs[0].shape.target)
        return false;
    return !run->greets || peer_state(run, peer)->greeted;
}

void slw_run_free(slw_run *run)
{
    if (run->is_unfinished) {
        slw_buffer_abandon(&run->arenas);
        slw_buffer_abandon(&run->mailboxes);
    }
    for (size_t i = 0; i < run->slots.count; i++) {
        struct slot *slot = SLW_ITEMS(run->slots, struct slot) + i;
        slw_buffer_free(&slot->sends.items.buffer);
        slw_buffer_free(&slot->recvs.items.buffer);
    }
    slw_window_free(&run->window);
    slw_buffer *buffers[] = {&run->slots.buffer,
                             &run->changes.buffer,
                             &run->arenas,
                             &run->terms,
                             &run->scratch,
                             &run->peers,
                             &run->mailboxes,
                             &run->greetings_in.items.buffer,
                             &run->greetings_out.items.buffer};
    for (size_t i = 0; i < SLW_COUNT_OF(buffers); i++)
        slw_buffer_free(buffers[i]);
}
