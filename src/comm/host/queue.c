#include "comm/host/queue.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/feedback.h"
#include "core/process.h"
#include "core/util.h"

struct slw_request {
    slw_request *next, *next_of_all;
    slw_queue *queue;
    slw_array jobs;                           /* The collectives come first. */
    size_t collectives, admitted, unfinished; /* Jobs. */
    uint32_t sequence;
    uint64_t ticket;
    slw_status status;
    bool in_use;
};

static const double notice_seconds = 0.05;

/* A peer that waits for our greeting gets the reason in its place. Nothing here may fail or wait for long. */
static void send_notices(slw_queue *queue)
{
    const slw_transport *transport = queue->transport;
    size_t sent = 0, most = 2 * (size_t)transport->ranks;
    if (slw_buffer_reserve(&queue->notice, sizeof(slw_greeting) + most * sizeof(void *), 0) != SLW_OK)
        return;
    slw_greeting *notice = queue->notice.data;
    void **handles = (void **)(notice + 1);
    slw_greeting_make_notice(notice, queue->failure, queue->failure_text);
    for (int peer = 0; peer < transport->ranks; peer++) {
        bool expects_data = false;
        for (const slw_run *run = queue->runs; run; run = run->next)
            expects_data |= slw_run_has_greeted(run, peer);
        for (int tag = expects_data ? SLW_TAG_READY : SLW_TAG_DATA;
             peer != transport->rank && tag <= SLW_TAG_READY; tag++)
            sent += transport->send(transport->context, notice, notice->size, peer, tag, &handles[sent]) ==
                    SLW_OK;
    }

    double deadline = slw_now() + notice_seconds;
    for (size_t i = 0; transport->test && i < sent; i++)
        for (int done = 0; !done && slw_now() < deadline;)
            if (transport->test(transport->context, handles[i], &done) != SLW_OK)
                break;
}

static void retire(slw_queue *queue, slw_run **link)
{
    slw_run *run = *link;
    *link = run->next;
    run->next = queue->spare_runs;
    queue->spare_runs = run;
}

static void end_everything(slw_queue *queue, slw_status status)
{
    for (; queue->runs; retire(queue, &queue->runs))
        if (queue->runs->is_unfinished)
            slw_run_end(queue->runs, false);
    for (slw_request *request = queue->all_requests; request; request = request->next_of_all)
        if (request->unfinished > 0) {
            request->status = status;
            request->unfinished = 0;
        }
    queue->first = NULL;
}

slw_status slw_queue_fail(slw_queue *queue, slw_status status)
{
    if (queue->failure == SLW_OK) {
        queue->failure = status;
        snprintf(queue->failure_text, sizeof queue->failure_text, "%s", slw_last_error());
        if (queue->transport->send)
            send_notices(queue);
    }
    end_everything(queue, queue->failure);
    return slw_fail(queue->failure, "%s", queue->failure_text);
}

bool slw_queue_is_inherited(const slw_queue *queue)
{
    return queue->process && queue->process != slw_process();
}

static slw_status check_owner(const slw_queue *queue)
{
    if (slw_queue_is_inherited(queue))
        return slw_fail(SLW_ERR_ARG,
                        "the communicator was made before a fork, so only the parent may use it");
    return SLW_OK;
}

slw_status slw_queue_check(const slw_queue *queue)
{
    SLW_TRY(check_owner(queue));
    if (queue->failure != SLW_OK)
        return slw_fail(queue->failure, "the communicator refuses calls after this error: %s",
                        queue->failure_text);
    return SLW_OK;
}

static bool is_pairwise(const slw_job *job)
{
    return job->shape.collective == SLW_SENDRECV;
}

/* A send or receive waits behind an earlier one along the same way. Anything else gets a run at once. */
static slw_status admit(slw_queue *queue, slw_job *jobs, size_t count, uint32_t sequence)
{
    slw_run **link = &queue->runs;
    for (; *link; link = &(*link)->next) {
        slw_job **last = &(*link)->last_on_way;
        if ((*last)->shape.root == jobs->shape.root && (*last)->shape.target == jobs->shape.target) {
            *last = (*last)->next_on_way = jobs;
            return SLW_OK;
        }
    }
    if (!queue->spare_runs) {
        if (!(queue->spare_runs = malloc(sizeof(slw_run))))
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate the state of a call");
        *queue->spare_runs =
            (slw_run){.transport = queue->transport, .cluster = queue->cluster, .device = queue->device};
    }
    slw_run *run = queue->spare_runs;
    SLW_TRY(slw_run_start(run, jobs, count, sequence));
    queue->spare_runs = run->next;
    run->next = NULL;
    run->last_on_way = jobs;
    run->turn = 0;
    *link = run;
    return SLW_OK;
}

/* Collectives run alone, and sends and receives side by side. */
static slw_status admit_all(slw_queue *queue)
{
    for (slw_request *request; (request = queue->first);) {
        slw_job *jobs = SLW_ITEMS(request->jobs, slw_job) + request->admitted;
        if (queue->runs && !(is_pairwise(jobs) && is_pairwise(queue->runs->jobs)))
            break;
        size_t count = is_pairwise(jobs) ? 1 : request->collectives;
        SLW_TRY(admit(queue, jobs, count, is_pairwise(jobs) ? 0 : request->sequence));
        request->admitted += count;
        if (request->admitted == request->jobs.count)
            queue->first = request->next;
    }
    return SLW_OK;
}

/* Gives the run to the next job along its way, if there is one. */
static slw_status finish(slw_queue *queue, slw_run **link)
{
    slw_run *run = *link;
    slw_job *next = run->jobs->next_on_way;
    slw_run_end(run, true);
    for (size_t i = 0; i < run->job_count; i++)
        run->jobs[i].has_succeeded = true;
    run->jobs->request->unfinished -= run->job_count;
    run->turn++;
    if (!next)
        retire(queue, link);
    return next ? slw_run_start(run, next, 1, 0) : SLW_OK;
}

/* Takes each call that can run until it has finished or needs a transfer. */
static slw_status advance(slw_queue *queue)
{
    do {
        SLW_TRY(admit_all(queue));
        for (slw_run **link = &queue->runs; *link;) {
            if (!(*link)->needed || (*link)->needed->is_done)
                SLW_TRY(slw_run_advance(*link));
            if ((*link)->needed)
                link = &(*link)->next;
            else
                SLW_TRY(finish(queue, link));
        }
    } while (queue->first && !queue->runs);
    return SLW_OK;
}

/* Works until `request`, or without one the whole queue, has finished;
 * or, unless `waits`, until it would wait. */
static slw_status work(slw_queue *queue, const slw_request *request, bool waits)
{
    for (;;) {
        SLW_TRY(advance(queue));
        if (!queue->runs || (request && request->unfinished == 0))
            return SLW_OK;
        bool moved = false;
        if (waits && (!queue->runs->next || !queue->transport->test)) {
            SLW_TRY(slw_queue_wait_for_one(queue));
            continue;
        }
        if (queue->transport->test)
            SLW_TRY(slw_queue_poll_all(queue, &moved));
        if (!moved && !waits)
            return SLW_OK;
        if (!moved)
            sched_yield();
    }
}

static void work_or_fail(slw_queue *queue, const slw_request *request, bool waits)
{
    slw_status status = work(queue, request, waits);
    if (status != SLW_OK)
        slw_queue_fail(queue, status);
}

/* Gives the jobs' feedback and reports back to the caller. */
static slw_status release(slw_request *request)
{
    for (size_t i = 0; i < request->jobs.count; i++) {
        const slw_job *job = SLW_ITEMS(request->jobs, slw_job) + i;
        if (job->has_succeeded)
            slw_choice_report(&job->choice, job->wire_bytes, job->report);
        if (job->has_succeeded && slw_job_has_residual(job))
            slw_feedback_commit(job->feedback);
        slw_feedback_release(job->feedback);
    }
    request->in_use = false;
    request->next = request->queue->spare_requests;
    request->queue->spare_requests = request;
    return request->status == SLW_OK ? SLW_OK : slw_fail(request->status, "%s", request->queue->failure_text);
}

static slw_status ask_device(slw_request *request, bool waits, int *done)
{
    const slw_device *device = request->queue->device;
    bool finished = false;
    slw_status status = device->poll(device->context, request->ticket, waits, &finished);
    *done = finished || status != SLW_OK;
    if (*done)
        release(request);
    return status;
}

slw_status slw_request_wait(slw_request *request)
{
    if (!request)
        return SLW_OK;
    SLW_TRY(check_owner(request->queue));
    if (!request->in_use)
        return slw_fail(SLW_ERR_ARG, "the request was released already");
    if (request->ticket)
        return ask_device(request, true, &(int){0});
    if (request->unfinished > 0)
        work_or_fail(request->queue, request, true);
    return release(request);
}

slw_status slw_request_test(slw_request *request, int *done)
{
    SLW_REQUIRE(done);
    *done = 1;
    if (request)
        SLW_TRY(check_owner(request->queue));
    if (request && request->in_use && request->ticket)
        return ask_device(request, false, done);
    if (request && request->unfinished > 0 && request->queue->transport->test) {
        work_or_fail(request->queue, request, false);
        *done = request->unfinished == 0;
        return *done ? release(request) : SLW_OK;
    }
    return slw_request_wait(request);
}

slw_status slw_queue_drain(slw_queue *queue)
{
    SLW_TRY(check_owner(queue));
    work_or_fail(queue, NULL, true);
    return slw_queue_check(queue);
}

static slw_status new_request(slw_queue *queue, size_t job_count, slw_request **request)
{
    if (!queue->spare_requests) {
        if (!(queue->spare_requests = malloc(sizeof **request)))
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate a request");
        *queue->spare_requests = (slw_request){.next_of_all = queue->all_requests};
        queue->all_requests = queue->spare_requests;
    }
    slw_request *spare = queue->spare_requests;
    SLW_TRY(slw_buffer_reserve(&spare->jobs.buffer, job_count * sizeof(slw_job), 0));
    queue->spare_requests = spare->next;
    *spare = (slw_request){
        .next_of_all = spare->next_of_all, .queue = queue, .jobs.buffer = spare->jobs.buffer, .in_use = true};
    *request = spare;
    return SLW_OK;
}

slw_status slw_queue_lend_request(slw_queue *queue, uint64_t ticket, slw_request **request)
{
    SLW_TRY(new_request(queue, 0, request));
    (*request)->ticket = ticket;
    return SLW_OK;
}

slw_status slw_queue_submit(slw_queue *queue, const slw_job *jobs, size_t job_count, uint32_t sequence,
                            slw_request **request)
{
    slw_request *ours;
    slw_status status = new_request(queue, job_count, &ours);
    if (status != SLW_OK) {
        slw_jobs_release(jobs, job_count);
        return slw_queue_fail(queue, status);
    }
    slw_job *copies = SLW_ITEMS(ours->jobs, slw_job);
    for (int pairwise = 0; pairwise <= 1; pairwise++)
        for (const slw_job *job = jobs; job < jobs + job_count; job++)
            if (is_pairwise(job) == pairwise) {
                copies[ours->jobs.count] = *job;
                copies[ours->jobs.count++].request = ours;
                ours->collectives += !pairwise;
            }
    ours->sequence = sequence;
    ours->unfinished = job_count;
    if (job_count > 0)
        queue->last = *(queue->first ? &queue->last->next : &queue->first) = ours;
    if (!request)
        return slw_request_wait(ours);
    *request = ours;
    work_or_fail(queue, ours, false);
    return SLW_OK;
}

bool slw_queue_free(slw_queue *queue)
{
    bool is_unfinished = queue->failure != SLW_OK || queue->runs || queue->first;
    end_everything(queue, SLW_ERR_ARG);
    for (slw_run *run = queue->spare_runs, *next; run; run = next) {
        next = run->next;
        slw_run_free(run);
        free(run);
    }
    for (slw_request *request = queue->all_requests, *next; request; request = next) {
        next = request->next_of_all;
        request->status = SLW_OK;
        if (request->in_use)
            release(request);
        slw_buffer_free(&request->jobs.buffer);
        free(request);
    }
    slw_buffer_abandon(&queue->notice);
    return is_unfinished;
}
