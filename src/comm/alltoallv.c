/* The all-to-all with a count for each rank. It is composed of a send to and a receive from every rank, which
 * are called its *parts*.
 *
 * A small all-reduce runs first. Being a collective, it detects a call that some rank has refused. It also
 * sums a checksum: a part's sender adds the part's hash and its receiver subtracts it, so the sum is 0 if all
 * agree. Every rank therefore learns of a disagreement before any data has moved. Empty parts still greet
 * their peer. */
#include <math.h>
#include <stdio.h>

#include "comm/collectives.h"
#include "core/dtype.h"
#include "core/hash.h"
#include "core/options.h"
#include "core/util.h"

struct arguments {
    const void *send;
    const size_t *send_counts;
    void *recv;
    const size_t *recv_counts;
    slw_dtype dtype;
};

/* The words of the all-reduce. BY_SENDER and BY_RECEIVER weight each part's checksum by the sending and the
 * receiving rank, to locate a mismatch. REQUESTS counts the ranks whose call is non-blocking, since those
 * cannot join the follow-up exchange that describes a mismatch in detail. */
enum { CHECKSUM, BY_SENDER, BY_RECEIVER, REQUESTS, WORDS };
_Static_assert(WORDS - SLW_VOTE_WORDS == 0, "the all-reduce is a vote");

static slw_status measure(const char *side, const void *buffer, const size_t *counts, int ranks,
                          slw_dtype dtype, size_t *size)
{
    size_t total = 0;
    for (int peer = 0; peer < ranks; peer++) {
        if (counts[peer] > SLW_MAX_COUNT - total)
            return slw_fail(SLW_ERR_ARG,
                            "the %s counts of alltoallv add up to more than 2^48 at rank %d's %zu", side,
                            peer, counts[peer]);
        total += counts[peer];
    }
    if (total > 0 && !buffer)
        return slw_fail(SLW_ERR_ARG, "the %s buffer of alltoallv is NULL, but its counts add up to %zu", side,
                        total);
    *size = total * slw_dtype_size(dtype);
    return SLW_OK;
}

/* Checks the arguments, and fills in `place`: a placeholder job that says where the call's buffers are. Its
 * count is 1 if the parts must follow that location, and otherwise 0. */
static slw_status check(slw_comm *comm, const slw_call *call, const struct arguments *given, slw_job *place)
{
    int self = slw_comm_rank(comm), ranks = slw_comm_ranks(comm);
    if (!given->send_counts || !given->recv_counts)
        return slw_fail(SLW_ERR_ARG, "the counts of alltoallv are NULL");
    if (call->feedback)
        return slw_fail(SLW_ERR_ARG, "alltoallv takes no feedback, since its values have no fixed positions");
    SLW_TRY(slw_options_check(call->report, "slw_report"));
    SLW_TRY(slw_check_shape(0, given->dtype));
    size_t sent = 0, received = 0;
    SLW_TRY(measure("send", given->send, given->send_counts, ranks, given->dtype, &sent));
    SLW_TRY(measure("receive", given->recv, given->recv_counts, ranks, given->dtype, &received));
    if (given->send_counts[self] != given->recv_counts[self])
        return slw_fail(SLW_ERR_ARG, "in alltoallv, rank %d sends itself %zu values, but receives %zu", self,
                        given->send_counts[self], given->recv_counts[self]);
    uintptr_t send = (uintptr_t)given->send, recv = (uintptr_t)given->recv;
    if (sent && received && send < recv + received && recv < send + sent)
        return slw_fail(SLW_ERR_ARG, "the buffers of alltoallv overlap, but it cannot work in place");

    /* A rank with no data must still take the same path, host or GPU, as its peers. So it is located by
     * whichever buffer address it has passed. */
    *place = (slw_job){.shape = {SLW_ALLTOALL, .dtype = given->dtype},
                       .send = sent || !received ? given->send : NULL,
                       .recv = received || (!sent && !given->send) ? given->recv : NULL,
                       .stream = call->stream};
    place->shape.count = place->send || place->recv;
    if (comm->device.locate)
        SLW_TRY(comm->device.locate(comm->device.context, place));
    /* Over a host transport, empty parts take the same path whether the buffers are on the GPU or on the
     * host. */
    if (!sent && !received && (place->shape.memory != SLW_MEMORY_DEVICE || place->via_device))
        place->shape.count = 0;
    return SLW_OK;
}

static slw_status add_part(slw_comm *comm, const slw_call *call, slw_job part, size_t count, int from, int to)
{
    slw_memory memory = count || part.shape.memory == SLW_MEMORY_DEVICE ? part.shape.memory : SLW_MEMORY_HOST;
    part.shape = (slw_shape){SLW_SENDRECV, part.shape.dtype, SLW_SUM, memory, count, from, to};
    /* Counts change from call to call, so a line for each new choice would flood the log. */
    SLW_TRY(slw_job_choose(comm, &part, call, false));
    if (from == to)
        SLW_TRY(slw_job_choose(comm, &part, &(slw_call){0}, false));
    slw_job *copy = slw_array_push(&comm->group.parts, sizeof *copy);
    if (!copy)
        return SLW_ERR_MEMORY;
    *copy = part;
    return SLW_OK;
}

/* A rank's send to itself and the matching receive are a single part. */
static size_t parts_of_a_call(const slw_comm *comm)
{
    return 2 * (size_t)slw_comm_ranks(comm) - 1;
}

/* The report is computed before the call runs, since a request has nowhere to total its parts. Sizes are
 * rounded up because plans pad each payload to 16 bytes. */
static void report(const slw_job *parts, size_t count, int self, slw_report *result)
{
    const slw_job *largest = NULL;
    size_t wire_bytes = 0;
    double sending = 0, receiving = 0, values = 0, squares = 0;
    for (const slw_job *part = parts; part < parts + count; part++) {
        const slw_shape *shape = &part->shape;
        if (shape->target == self) {
            values += (double)shape->count;
            squares += (double)shape->count * part->choice.expected_error * part->choice.expected_error;
        }
        if (shape->root == shape->target)
            continue;
        if (!largest || shape->count > largest->shape.count)
            largest = part;
        if (shape->root == self && shape->count > 0)
            wire_bytes +=
                slw_round_up(slw_codec_payload_size(&part->choice.codec, shape->count, shape->dtype), 16);
        *(shape->root == self ? &sending : &receiving) += part->choice.seconds;
    }
    slw_choice whole = (largest ? largest : parts)->choice;
    whole.seconds = fmax(sending, receiving);
    whole.expected_error = values > 0 ? sqrt(squares / values) : 0;
    slw_choice_report(&whole, wire_bytes, result);
}

static slw_status record_parts(slw_comm *comm, const slw_call *call, const void *arguments)
{
    const struct arguments *given = arguments;
    slw_group *group = &comm->group;
    slw_job place = {0};
    SLW_TRY(check(comm, call, given, &place));
    if (group->parts.count > 0)
        SLW_TRY(slw_jobs_check_alike(&group->place, &place));
    if (group->parts.count == 0 || place.shape.count > 0)
        group->place = place;

    int self = slw_comm_rank(comm);
    size_t first = group->parts.count, width = slw_dtype_size(given->dtype), sent = 0, received = 0;
    for (int peer = 0; peer < slw_comm_ranks(comm); peer++) {
        size_t out = given->send_counts[peer], in = given->recv_counts[peer];
        slw_job send = place, recv = place;
        send.send = out ? (const char *)given->send + sent * width : NULL;
        recv.recv = in ? (char *)given->recv + received * width : NULL;
        send.recv = peer == self ? recv.recv : NULL;
        recv.send = NULL;
        SLW_TRY(add_part(comm, call, send, out, self, peer));
        if (peer != self)
            SLW_TRY(add_part(comm, call, recv, in, peer, self));
        sent += out;
        received += in;
    }
    report(SLW_ITEMS(group->parts, slw_job) + first, parts_of_a_call(comm), self, call->report);
    return SLW_OK;
}

slw_status slw_alltoallv(const void *send, const size_t *send_counts, void *recv, const size_t *recv_counts,
                         slw_dtype dtype, slw_comm *comm, const slw_call *call)
{
    return slw_compose(comm, call, record_parts,
                       &(struct arguments){send, send_counts, recv, recv_counts, dtype});
}

static void add_checksums(const slw_comm *comm, const slw_job *parts, size_t count, uint64_t *words)
{
    int self = slw_comm_rank(comm);
    for (size_t i = 0; i < count; i++) {
        const slw_shape *shape = &parts[i].shape;
        uint64_t hash = slw_hash_word(parts[i].choice.digest, i / parts_of_a_call(comm));
        uint64_t term = (shape->root == self ? hash : 0) - (shape->target == self ? hash : 0);
        words[CHECKSUM] += term;
        words[BY_SENDER] += term * (uint64_t)shape->root;
        words[BY_RECEIVER] += term * (uint64_t)shape->target;
    }
}

/* Recovers a rank from a weighted sum, which equals the checksum times that rank if only one part is wrong.
 * Returns -1 if no rank fits. */
static int rank_in(uint64_t weighted, uint64_t checksum, int ranks)
{
    int rank = ranks - 1;
    while (rank >= 0 && checksum * (uint64_t)rank != weighted)
        rank--;
    return rank;
}

static slw_status judge(const uint64_t *sums, int ranks)
{
    if (sums[CHECKSUM] == 0)
        return SLW_OK;
    const char *advice = "if every rank makes the call without a request, the error gives both sides";
    int from = rank_in(sums[BY_SENDER], sums[CHECKSUM], ranks),
        to = rank_in(sums[BY_RECEIVER], sums[CHECKSUM], ranks);
    if (from < 0 || to < 0)
        return slw_fail(SLW_ERR_MISMATCH, "in alltoallv, the ranks disagree on several parts; %s", advice);
    return slw_fail(SLW_ERR_MISMATCH,
                    "in alltoallv, what rank %d sends rank %d differs in count, type or codec from what that "
                    "expects; %s",
                    from, to, advice);
}

struct description {
    uint64_t digest;
    char text[184];
};

static struct description describe(const slw_job *part)
{
    struct description result = {.digest = part->choice.digest};
    snprintf(result.text, sizeof result.text, "%zu %s%s with %s", part->shape.count,
             slw_dtype_name(part->shape.dtype), part->shape.memory == SLW_MEMORY_HOST ? "" : " on the GPU",
             part->choice.codec_text);
    return result;
}

/* For one alltoallv call, sends each rank a description of the part that it will get from this one, and
 * compares the descriptions received with what this rank expects. Collective. */
static slw_status compare(slw_comm *comm, const slw_job *parts, struct description *told)
{
    int self = slw_comm_rank(comm);
    const slw_job *end = parts + parts_of_a_call(comm);
    for (const slw_job *part = parts; part < end; part++)
        if (part->shape.root == self)
            told[part->shape.target] = describe(part);
    SLW_TRY(slw_alltoall(told, told, sizeof *told, SLW_UINT8, comm, NULL));
    slw_status status = SLW_OK;
    for (const slw_job *part = parts; part < end && status == SLW_OK; part++)
        if (part->shape.target == self && told[part->shape.root].digest != part->choice.digest)
            status =
                slw_fail(SLW_ERR_MISMATCH, "in alltoallv, rank %d sends rank %d %s, but rank %d expects %s",
                         part->shape.root, self, told[part->shape.root].text, self, describe(part).text);
    return slw_comm_share_status(comm, status);
}

/* Fails the communicator with the first part on which two ranks disagree. Collective. */
static slw_status fail_with_culprit(slw_comm *comm, const slw_job *parts, size_t count)
{
    slw_buffer told = {0};
    slw_status status =
        slw_buffer_reserve(&told, (size_t)slw_comm_ranks(comm) * sizeof(struct description), 0);
    for (size_t first = 0; first < count && status == SLW_OK; first += parts_of_a_call(comm))
        status = compare(comm, parts + first, told.data);
    slw_buffer_free(&told);
    return slw_queue_fail(
        &comm->queue, status != SLW_OK ? status : slw_fail(SLW_ERR_MISMATCH, "the ranks' alltoallv differ"));
}

/* Makes the checksum all-reduce. Its buffers are on the host, so they cannot be fused with GPU collectives or
 * sent over NCCL. In those cases it is empty, and only counts as a collective in the sequence. */
static slw_status make_agreement(slw_comm *comm, const uint64_t *words, slw_job *job)
{
    slw_group *group = &comm->group;
    bool is_on_nccl = group->place.shape.memory == SLW_MEMORY_DEVICE, has_words = !is_on_nccl;
    for (size_t i = 0; i < group->jobs.count; i++) {
        const slw_shape *shape = &SLW_ITEMS(group->jobs, slw_job)[i].shape;
        has_words &= shape->memory != SLW_MEMORY_STAGED || shape->collective == SLW_SENDRECV;
    }
    *job = group->place;
    job->shape =
        (slw_shape){SLW_ALLREDUCE, SLW_INT64, SLW_SUM, is_on_nccl ? SLW_MEMORY_DEVICE : SLW_MEMORY_HOST,
                    .count = has_words ? WORDS : 0};
    job->send = has_words ? words : NULL;
    job->recv = has_words ? group->sums : NULL;
    SLW_TRY(slw_job_choose(comm, job, &(slw_call){0}, false));
    char label[48];
    snprintf(label, sizeof label, "the start of %zu alltoallv", group->parts.count / parts_of_a_call(comm));
    slw_job_label(job, label);
    return SLW_OK;
}

/* Appends the group's other jobs to its parts: first the sends and receives, which end at index `*pairwise`,
 * then the collectives, then `agreement`. The parts must come first, because a peer may make its own sends
 * outside the group. */
static slw_status line_up(slw_group *group, const slw_job *agreement, size_t *pairwise)
{
    const slw_job *jobs = SLW_ITEMS(group->jobs, slw_job);
    size_t count = group->parts.count;
    for (size_t i = 0; i < group->jobs.count; i++)
        SLW_TRY(slw_jobs_check_alike(&group->place, &jobs[i]));
    SLW_TRY(slw_buffer_reserve(&group->parts.buffer, (count + group->jobs.count + 1) * sizeof *jobs,
                               count * sizeof *jobs));
    slw_job *all = SLW_ITEMS(group->parts, slw_job);
    for (int collectives = 0; collectives <= 1; collectives++) {
        *pairwise = count;
        for (const slw_job *job = jobs; job < jobs + group->jobs.count; job++) {
            if ((job->shape.collective != SLW_SENDRECV) != collectives)
                continue;
            /* Leave out an empty NCCL call in a host group. It does nothing, but would send the group to the
             * device, which would drop the empty parts. */
            if (job->shape.memory != SLW_MEMORY_DEVICE || agreement->shape.memory == SLW_MEMORY_DEVICE) {
                all[count++] = *job;
            } else {
                slw_choice_report(&job->choice, 0, job->report);
                slw_jobs_release(job, 1);
            }
        }
    }
    all[count++] = *agreement;
    group->parts.count = count;
    return SLW_OK;
}

slw_status slw_group_submit_with_parts(slw_comm *comm, slw_request **request)
{
    slw_group *group = &comm->group;
    size_t parts = group->parts.count, pairwise = 0;
    uint64_t vote[WORDS] = {[REQUESTS] = request != NULL};
    add_checksums(comm, SLW_ITEMS(group->parts, slw_job), parts, vote);
    slw_job agreement;
    slw_status status = make_agreement(comm, vote, &agreement);
    agreement.judge = request && agreement.shape.count > 0 ? judge : NULL;
    if (status == SLW_OK)
        status = line_up(group, &agreement, &pairwise);
    if (status != SLW_OK) {
        slw_jobs_release(SLW_ITEMS(group->jobs, slw_job), group->jobs.count);
        return status;
    }

    slw_job *all = SLW_ITEMS(group->parts, slw_job);
    /* Without a host transport, a collective on host buffers goes through NCCL and always blocks. */
    bool blocks = !request || (group->place.via_device && pairwise == parts);
    if (!blocks || agreement.shape.count == 0)
        return slw_jobs_submit(comm, all, group->parts.count, blocks ? NULL : request);
    status = slw_jobs_submit(comm, all + pairwise, group->parts.count - pairwise, NULL);
    if (status == SLW_OK && group->sums[CHECKSUM] != 0)
        status = group->sums[REQUESTS] == 0
                     ? fail_with_culprit(comm, all, parts)
                     : slw_queue_fail(&comm->queue, judge(group->sums, slw_comm_ranks(comm)));
    if (status == SLW_OK)
        return slw_jobs_submit(comm, all, pairwise, NULL);
    slw_jobs_release(all, pairwise);
    return status;
}
