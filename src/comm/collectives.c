/* The public calls: each is checked, given a codec and an algorithm, and run or recorded in a group. */
#include "comm/collectives.h"

#include <stdio.h>
#include <string.h>

#include "codec/feedback.h"
#include "core/dtype.h"
#include "core/hash.h"
#include "core/options.h"

static bool reads_input(const slw_shape *shape, int self, bool is_receive)
{
    return !is_receive && (shape->collective != SLW_BROADCAST || self == shape->root);
}

static slw_status check_rank(const slw_comm *comm, const char *role, int rank)
{
    if (rank < 0 || rank >= comm->layout.ranks)
        return slw_fail(SLW_ERR_ARG, "the %s is %d, but the ranks are 0 to %d", role, rank,
                        comm->layout.ranks - 1);
    return SLW_OK;
}

static slw_status refuse_request(void)
{
    return slw_fail(SLW_ERR_ARG, "a call in a group has no request of its own; slw_group_end() gives one");
}

static slw_status refuse_stride(const slw_call *call)
{
    return slw_fail(SLW_ERR_ARG, "part_stride is %zu, but only reduce_scatter and allgather take one",
                    call->part_stride);
}

static slw_status set_stride(slw_job *job, const slw_call *call, int ranks)
{
    const slw_shape *shape = &job->shape;
    size_t stride = call->part_stride, most = SLW_MAX_COUNT / (size_t)ranks;
    if (stride == 0)
        return SLW_OK;
    if (shape->collective != SLW_REDUCE_SCATTER && shape->collective != SLW_ALLGATHER)
        return refuse_stride(call);
    if (stride < shape->count || stride > most)
        return slw_fail(SLW_ERR_ARG, "part_stride is %zu, but must be from the count, %zu, to %zu", stride,
                        shape->count, most);
    job->stride = stride > shape->count && ranks > 1 ? stride : 0;
    return SLW_OK;
}

/* For a strided call: whether the single-part buffer overlaps any part of the strided buffer. Coinciding
 * exactly with this rank's own part is allowed, since that is the in-place form. */
static bool meets_strided_part(const slw_job *job, int self, int ranks)
{
    size_t width = slw_dtype_size(job->shape.dtype), part = job->shape.count * width,
           stride = job->stride * width;
    bool gathers = job->shape.collective == SLW_ALLGATHER;
    uintptr_t one = (uintptr_t)(gathers ? job->send : job->recv),
              all = (uintptr_t)(gathers ? job->recv : job->send);
    size_t first_to_end_later = one < all + part ? 0 : (one - all - part) / stride + 1;
    return part > 0 && one != all + (size_t)self * stride && first_to_end_later < (size_t)ranks &&
           all + first_to_end_later * stride < one + part;
}

static slw_status check_overlap(const slw_job *job, int self, int ranks)
{
    const slw_shape *shape = &job->shape;
    size_t width = slw_dtype_size(shape->dtype), own_part = (size_t)self * shape->count * width;
    uintptr_t send = (uintptr_t)job->send, send_end = send + slw_shape_send_count(shape, ranks) * width;
    uintptr_t recv = (uintptr_t)job->recv, recv_end = recv + slw_shape_recv_count(shape, ranks) * width;
    bool in_place = send + (shape->collective == SLW_REDUCE_SCATTER ? own_part : 0) ==
                    recv + (shape->collective == SLW_ALLGATHER ? own_part : 0);
    if (job->stride ? meets_strided_part(job, self, ranks)
                    : send && recv && send < recv_end && recv < send_end && !in_place)
        return slw_fail(SLW_ERR_ARG, "the buffers of %s overlap, but not in the way that makes it in place",
                        slw_collective_name(shape->collective));
    return SLW_OK;
}

void slw_job_label(slw_job *job, const char *label)
{
    char *text = job->choice.codec_text;
    size_t used = strlen(text);
    snprintf(text + used, sizeof job->choice.codec_text - used, " (for %s)", label);
    job->choice.digest = slw_hash_text(job->choice.digest, label);
}

slw_status slw_job_choose(slw_comm *comm, slw_job *job, const slw_call *call, bool logs)
{
    const slw_shape *shape = &job->shape;
    slw_call_spec spec = {*shape,
                          call->codec,
                          call->algorithm,
                          call->intra_codec,
                          slw_shape_reduces(shape) && job->feedback,
                          call->token_width};
    slw_status status = slw_selector_choose(&comm->selector, &comm->cluster, &spec, logs, &job->choice);
    if (!call->element_type)
        return status;
    if (status != SLW_OK)
        return slw_fail(status, "%.100s is sent as %s: %s", call->element_type, slw_dtype_name(shape->dtype),
                        slw_last_error());
    slw_job_label(job, call->element_type);
    return SLW_OK;
}

/* Checks the job and chooses its codec and algorithm. On success, its feedback has been acquired. */
static slw_status prepare(slw_comm *comm, slw_job *job, const slw_call *call, bool is_receive)
{
    slw_shape *shape = &job->shape;
    int self = comm->transport.rank, ranks = comm->layout.ranks;
    bool is_pairwise = shape->collective == SLW_SENDRECV, reads = reads_input(shape, self, is_receive);
    SLW_TRY(slw_shape_check(shape, ranks));
    SLW_TRY(check_rank(comm, is_pairwise ? "peer" : "root", shape->root));
    SLW_TRY(check_rank(comm, "peer", shape->target));
    SLW_TRY(slw_options_check(call->report, "slw_report"));
    if (comm->group.depth > 0 && call->request)
        return refuse_request();
    if (is_pairwise && shape->root == shape->target && comm->group.depth == 0)
        return slw_fail(SLW_ERR_ARG, "rank %d can send to itself only in a group", self);
    if (shape->count > 0 && ((reads && !job->send) || ((!is_pairwise || is_receive) && !job->recv)))
        return slw_fail(SLW_ERR_ARG, "the %s buffer of %s is NULL, but the count is %zu",
                        reads && !job->send ? "send" : "receive", slw_collective_name(shape->collective),
                        shape->count);
    job->send = reads ? job->send : NULL;
    job->feedback = reads ? call->feedback : NULL;
    job->stream = call->stream;
    job->report = call->report;
    SLW_TRY(set_stride(job, call, ranks));
    SLW_TRY(check_overlap(job, self, ranks));
    if (comm->device.locate)
        SLW_TRY(comm->device.locate(comm->device.context, job));

    bool logs = !comm->is_silent && (is_pairwise ? !is_receive : self == 0);
    SLW_TRY(slw_job_choose(comm, job, call, logs));
    if (!job->feedback)
        return SLW_OK;
    return slw_feedback_acquire(job->feedback, slw_shape_send_count(shape, ranks),
                                shape->memory == SLW_MEMORY_HOST);
}

slw_status slw_jobs_submit(slw_comm *comm, slw_job *jobs, size_t count, slw_request **request)
{
    for (size_t i = 0; i < count; i++)
        if (jobs[i].shape.memory != SLW_MEMORY_HOST)
            return comm->device.submit(comm->device.context, jobs, count, comm->sequence, request);
    return slw_queue_submit(&comm->queue, jobs, count, comm->sequence, request);
}

/* Matches a rank's sends to itself with its receives from itself, in order, and merges each pair into one
 * job. */
static slw_status pair_with_self(slw_group *group, slw_job *job, bool is_receive, bool *paired)
{
    for (size_t i = 0; i < group->jobs.count && !*paired; i++) {
        slw_job *other = SLW_ITEMS(group->jobs, slw_job) + i;
        if (other->lacks != (is_receive ? SLW_LACKS_RECV : SLW_LACKS_SEND))
            continue;
        if (other->choice.digest != job->choice.digest)
            return slw_fail(SLW_ERR_ARG,
                            "rank %d pairs %zu %s with %s and %zu %s with %s in a send to itself",
                            job->shape.root, other->shape.count, slw_dtype_name(other->shape.dtype),
                            other->choice.codec_text, job->shape.count, slw_dtype_name(job->shape.dtype),
                            job->choice.codec_text);
        slw_choice_report(&job->choice, 0, job->report);
        if (is_receive) {
            other->recv = job->recv;
        } else {
            other->send = job->send;
            other->feedback = job->feedback;
        }
        other->lacks = SLW_LACKS_NOTHING;
        *paired = true;
    }
    job->lacks = is_receive ? SLW_LACKS_SEND : SLW_LACKS_RECV;
    return SLW_OK;
}

slw_status slw_jobs_check_alike(const slw_job *a, const slw_job *b)
{
    if (a->shape.count == 0 || b->shape.count == 0)
        return SLW_OK;
    if (a->shape.memory != b->shape.memory || a->via_device != b->via_device)
        return slw_fail(SLW_ERR_ARG, "a group mixes buffers on the host and on the GPU");
    if (a->shape.memory != SLW_MEMORY_HOST && a->stream != b->stream)
        return slw_fail(SLW_ERR_ARG, "a group has calls on the streams %p and %p, but runs on one", a->stream,
                        b->stream);
    return SLW_OK;
}

slw_status slw_group_record(slw_group *group, slw_job *job, bool is_receive)
{
    if (group->jobs.count > 0)
        SLW_TRY(
            slw_jobs_check_alike(slw_jobs_leader(SLW_ITEMS(group->jobs, slw_job), group->jobs.count), job));
    bool paired = false;
    if (job->shape.collective == SLW_SENDRECV && job->shape.root == job->shape.target)
        SLW_TRY(pair_with_self(group, job, is_receive, &paired));
    if (paired)
        return SLW_OK;
    slw_job *copy = slw_array_push(&group->jobs, sizeof *copy);
    if (!copy)
        return SLW_ERR_MEMORY;
    *copy = *job;
    return SLW_OK;
}

static slw_status run_or_record(slw_comm *comm, slw_job *job, const slw_call *theirs, bool is_receive)
{
    slw_call call = {0};
    SLW_TRY(slw_options_read(theirs, &call, sizeof call, "slw_call"));
    if (call.request)
        *call.request = NULL;
    if (call.feedback)
        call.feedback->can_roll_back = false;
    SLW_TRY(slw_queue_check(&comm->queue));
    SLW_TRY(prepare(comm, job, &call, is_receive));
    if (comm->group.depth == 0)
        return slw_jobs_submit(comm, job, 1, call.request);
    slw_status status = slw_group_record(&comm->group, job, is_receive);
    if (status != SLW_OK)
        slw_feedback_release(job->feedback);
    return status;
}

/* All the collectives of a group share one sequence number. */
static void count_collective(slw_comm *comm)
{
    comm->sequence += !comm->group.has_collective;
    comm->group.has_collective = comm->group.depth > 0;
}

static slw_status note_refusal(slw_group *group, slw_status status)
{
    if (status != SLW_OK && group->depth > 0 && group->refusal == SLW_OK) {
        group->refusal = status;
        snprintf(group->refusal_text, sizeof group->refusal_text, "%s", slw_last_error());
    }
    return status;
}

static slw_status call_on(slw_comm *comm, slw_shape shape, const void *send, void *recv, const slw_call *call,
                          bool is_receive)
{
    if (!comm)
        return slw_fail(SLW_ERR_ARG, "the communicator of %s is NULL", slw_collective_name(shape.collective));
    if (shape.collective != SLW_SENDRECV)
        count_collective(comm);
    slw_job job = {.shape = shape, .send = send, .recv = recv};
    return note_refusal(&comm->group, run_or_record(comm, &job, call, is_receive));
}

slw_status slw_compose(slw_comm *comm, const slw_call *theirs, slw_recorder *recorder, const void *arguments)
{
    SLW_TRY(slw_group_start(comm));
    count_collective(comm);
    bool is_nested = comm->group.depth > 1;
    slw_call call = {0};
    slw_status status = slw_options_read(theirs, &call, sizeof call, "slw_call");
    if (status == SLW_OK)
        status = call.part_stride ? refuse_stride(&call) : slw_queue_check(&comm->queue);
    if (status == SLW_OK)
        status = is_nested && call.request ? refuse_request() : recorder(comm, &call, arguments);
    note_refusal(&comm->group, status);
    slw_status ended = slw_group_end(comm, call.request);
    return is_nested ? status : ended;
}

slw_status slw_group_start(slw_comm *comm)
{
    SLW_REQUIRE(comm);
    comm->group.depth++;
    return SLW_OK;
}

void slw_group_discard(slw_group *group)
{
    slw_jobs_release(SLW_ITEMS(group->jobs, slw_job), group->jobs.count);
    group->jobs.count = 0;
    slw_buffer_free(&group->parts.buffer);
}

static slw_status check_group(slw_comm *comm)
{
    const slw_group *group = &comm->group;
    if (group->refusal != SLW_OK)
        return slw_fail(group->refusal, "%s", group->refusal_text);
    for (size_t i = 0; i < group->jobs.count; i++)
        if (SLW_ITEMS(group->jobs, slw_job)[i].lacks != SLW_LACKS_NOTHING)
            return slw_fail(SLW_ERR_ARG,
                            "the group's sends from rank %d to itself do not pair off with its receives",
                            comm->transport.rank);
    return slw_queue_check(&comm->queue);
}

slw_status slw_group_end(slw_comm *comm, slw_request **request)
{
    if (request)
        *request = NULL;
    SLW_REQUIRE(comm);
    slw_group *group = &comm->group;
    if (group->depth == 0)
        return slw_fail(SLW_ERR_ARG, "slw_group_end() has no slw_group_start()");
    if (--group->depth > 0)
        return SLW_OK;

    slw_status status = check_group(comm);
    if (status != SLW_OK)
        slw_jobs_release(SLW_ITEMS(group->jobs, slw_job), group->jobs.count);
    else if (group->parts.count > 0)
        status = slw_group_submit_with_parts(comm, request);
    else
        status = slw_jobs_submit(comm, SLW_ITEMS(group->jobs, slw_job), group->jobs.count, request);
    group->jobs.count = group->parts.count = 0;
    group->has_collective = false;
    group->refusal = SLW_OK;
    return status;
}

slw_status slw_allreduce(const void *send, void *recv, size_t count, slw_dtype dtype, slw_op op,
                         slw_comm *comm, const slw_call *call)
{
    return call_on(comm, (slw_shape){SLW_ALLREDUCE, dtype, op, .count = count}, send, recv, call, false);
}

slw_status slw_reduce_scatter(const void *send, void *recv, size_t recv_count, slw_dtype dtype, slw_op op,
                              slw_comm *comm, const slw_call *call)
{
    return call_on(comm, (slw_shape){SLW_REDUCE_SCATTER, dtype, op, .count = recv_count}, send, recv, call,
                   false);
}

slw_status slw_allgather(const void *send, void *recv, size_t send_count, slw_dtype dtype, slw_comm *comm,
                         const slw_call *call)
{
    return call_on(comm, (slw_shape){SLW_ALLGATHER, dtype, .count = send_count}, send, recv, call, false);
}

slw_status slw_alltoall(const void *send, void *recv, size_t count, slw_dtype dtype, slw_comm *comm,
                        const slw_call *call)
{
    return call_on(comm, (slw_shape){SLW_ALLTOALL, dtype, .count = count}, send, recv, call, false);
}

slw_status slw_broadcast(const void *send, void *recv, size_t count, slw_dtype dtype, int root,
                         slw_comm *comm, const slw_call *call)
{
    return call_on(comm, (slw_shape){SLW_BROADCAST, dtype, .count = count, .root = root}, send, recv, call,
                   false);
}

slw_status slw_send(const void *buffer, size_t count, slw_dtype dtype, int peer, slw_comm *comm,
                    const slw_call *call)
{
    slw_shape shape = {SLW_SENDRECV, dtype, .count = count, .root = slw_comm_rank(comm), .target = peer};
    return call_on(comm, shape, buffer, NULL, call, false);
}

slw_status slw_recv(void *buffer, size_t count, slw_dtype dtype, int peer, slw_comm *comm,
                    const slw_call *call)
{
    slw_shape shape = {SLW_SENDRECV, dtype, .count = count, .root = peer, .target = slw_comm_rank(comm)};
    return call_on(comm, shape, NULL, buffer, call, true);
}
