#include "comm/host/queue.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/feedback.h"
#include "core/process.h"
#include "core/util.h"

struct slw_request {
    slw_request *next, *next_of_all;
    slw_queue *queue;
    slw_array jobs;                           /* The collectives come first. */
    size_t collectives, admitted, unfinished; /* Numbers of jobs. */
    slw_buffer saved; /* Backup space for residuals whose feedback keeps no rollback copy. */
    uint64_t vote[SLW_VOTE_WORDS], sums[SLW_VOTE_WORDS]; /* The buffers of a job that has a `judge`. */
    uint32_t sequence;
    uint64_t ticket;
    slw_status status;
    bool in_use;
    bool is_foreground; /* The progress thread may not run it. */
    bool is_running;
};

static const double notice_seconds = 0.05;

/* Sends the error to the peers in place of the greeting that they may be waiting for. This is best effort: it
 * must not fail or block for long. */
static void send_notices(slw_queue *queue, slw_status failure)
{
    const slw_transport *transport = queue->transport;
    size_t sent = 0, most = 2 * (size_t)transport->ranks;
    if (slw_buffer_reserve(&queue->notice, sizeof(slw_greeting) + most * sizeof(void *), 0) != SLW_OK)
        return;
    slw_greeting *notice = queue->notice.data;
    void **handles = (void **)(notice + 1);
    slw_greeting_make_notice(notice, failure, queue->failure_text);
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

static void lock(slw_queue *queue)
{
    pthread_mutex_lock(&queue->progress.lock);
}

static void unlock(slw_queue *queue)
{
    pthread_mutex_unlock(&queue->progress.lock);
}

/* Call with the lock held. Once all its jobs are done, the request belongs to its caller again. */
static void count_done(slw_request *request, size_t jobs)
{
    slw_progress *progress = &request->queue->progress;
    request->unfinished -= jobs;
    if (request->unfinished > 0)
        return;
    progress->pending--;
    progress->running[request->is_foreground] -= request->is_running;
    pthread_cond_broadcast(&progress->changed);
}

/* Call with the lock held. */
static void end_everything(slw_queue *queue, slw_status status)
{
    for (; queue->runs; retire(queue, &queue->runs))
        if (queue->runs->is_unfinished)
            slw_run_end(queue->runs, false);
    for (slw_request *request = queue->all_requests; request; request = request->next_of_all)
        if (request->unfinished > 0) {
            request->status = status;
            count_done(request, request->unfinished);
        }
    queue->first = NULL;
}

/* Only the driver may call this. */
static void fail(slw_queue *queue, slw_status status)
{
    if (queue->progress.is_orphan)
        return;
    if (queue->failure == SLW_OK) {
        snprintf(queue->failure_text, sizeof queue->failure_text, "%s", slw_last_error());
        if (queue->transport->send)
            send_notices(queue, status);
    }
    lock(queue);
    queue->failure = queue->failure == SLW_OK ? status : queue->failure;
    end_everything(queue, queue->failure);
    unlock(queue);
}

slw_status slw_queue_fail(slw_queue *queue, slw_status status)
{
    char text[SLW_ERROR_CAPACITY];
    snprintf(text, sizeof text, "%s", slw_last_error());
    slw_progress_drive(queue, NULL, true);
    fail(queue, slw_fail(status, "%s", text));
    slw_progress_leave(queue);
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

slw_status slw_queue_check(slw_queue *queue)
{
    SLW_TRY(check_owner(queue));
    lock(queue);
    slw_status failure = queue->failure;
    unlock(queue);
    if (failure != SLW_OK)
        return slw_fail(failure, "the communicator refuses calls after this error: %s", queue->failure_text);
    return SLW_OK;
}

static bool is_pairwise(const slw_job *job)
{
    return job->shape.collective == SLW_SENDRECV;
}

/* A send or receive queues behind an earlier one with the same sender and receiver. Any other job gets a run
 * at once. */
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
        queue->spare_runs = malloc(sizeof(slw_run));
        if (!queue->spare_runs)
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

/* The first request that has jobs to admit, if the driver may run it. */
static slw_request *first_waiting(slw_queue *queue)
{
    lock(queue);
    slw_request *request = queue->first;
    if (request && request->is_foreground && slw_progress_thread_drives(&queue->progress))
        request = NULL;
    unlock(queue);
    return request;
}

bool slw_queue_is_in_background(const slw_queue *queue)
{
    const slw_progress *progress = &queue->progress;
    return progress->has_thread && progress->running[true] == 0 &&
           (progress->running[false] > 0 || (queue->first && !queue->first->is_foreground));
}

/* A run of collectives excludes all other runs, while sends and receives run concurrently. */
static slw_status admit_all(slw_queue *queue)
{
    for (slw_request *request; (request = first_waiting(queue));) {
        slw_job *jobs = SLW_ITEMS(request->jobs, slw_job) + request->admitted;
        if (queue->runs && !(is_pairwise(jobs) && is_pairwise(queue->runs->jobs)))
            break;
        size_t count = is_pairwise(jobs) ? 1 : request->collectives;
        SLW_TRY(admit(queue, jobs, count, is_pairwise(jobs) ? 0 : request->sequence));
        request->admitted += count;
        lock(queue);
        queue->progress.running[request->is_foreground] += !request->is_running;
        request->is_running = true;
        if (request->admitted == request->jobs.count)
            queue->first = request->next;
        unlock(queue);
    }
    return SLW_OK;
}

/* Completes a run's jobs, and reuses the run for the next job with the same sender and receiver, if there is
 * one. */
static slw_status finish(slw_queue *queue, slw_run **link)
{
    slw_run *run = *link;
    slw_job *next = run->jobs->next_on_way;
    for (const slw_job *job = run->jobs; job < run->jobs + run->job_count; job++)
        if (job->judge)
            SLW_TRY(job->judge(job->recv, queue->transport->ranks));
    slw_run_end(run, true);
    for (size_t i = 0; i < run->job_count; i++)
        run->jobs[i].has_succeeded = true;
    lock(queue);
    count_done(run->jobs->request, run->job_count);
    unlock(queue);
    run->turn++;
    if (!next)
        retire(queue, link);
    return next ? slw_run_start(run, next, 1, 0) : SLW_OK;
}

/* Advances each runnable call until it finishes or has to wait for a transfer. */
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
    } while (!queue->runs && first_waiting(queue));
    return SLW_OK;
}

static slw_status step(slw_queue *queue, bool *moved)
{
    SLW_TRY(advance(queue));
    if (!queue->runs)
        return SLW_OK;
    return queue->transport->test ? slw_queue_poll_all(queue, false, moved)
                                  : slw_queue_wait_for_one(queue, false);
}

bool slw_queue_step(slw_queue *queue)
{
    bool moved = true;
    slw_status status = step(queue, &moved);
    if (status != SLW_OK)
        fail(queue, status);
    return moved;
}

/* Drives until `*unfinished` is 0 or the queue is empty. If `waits` is false, it also returns when it would
 * block. */
static slw_status drive(slw_queue *queue, const size_t *unfinished, bool waits)
{
    for (;;) {
        SLW_TRY(advance(queue));
        if (!queue->runs || *unfinished == 0)
            return SLW_OK;
        bool moved = false, has_others = waits && slw_progress_help();
        if (waits && (!queue->transport->test || (!queue->runs->next && !has_others))) {
            SLW_TRY(slw_queue_wait_for_one(queue, true));
            continue;
        }
        if (queue->transport->test)
            SLW_TRY(slw_queue_poll_all(queue, true, &moved));
        if (!moved && !waits)
            return SLW_OK;
        if (!moved)
            sched_yield();
    }
}

static void work(slw_queue *queue, const size_t *unfinished, bool waits)
{
    if (!slw_progress_drive(queue, unfinished, waits))
        return;
    slw_status status = drive(queue, unfinished, waits);
    if (status != SLW_OK)
        fail(queue, status);
    slw_progress_leave(queue);
}

/* How many floats of backup space the job's residual needs. A feedback with a rollback copy needs none, since
 * that copy also serves to undo a failure. */
static size_t values_to_save(const slw_job *job)
{
    bool needs_room =
        job->shape.memory == SLW_MEMORY_HOST && slw_job_has_residual(job) && !job->feedback->previous;
    return needs_room ? slw_round_up(job->feedback->count, 16) : 0;
}

/* Points each host job at its residual and backup space. The device does this for staged jobs. */
static void lend_residuals(slw_request *request)
{
    float *room = request->saved.data;
    for (size_t i = 0; i < request->jobs.count; i++) {
        slw_job *job = SLW_ITEMS(request->jobs, slw_job) + i;
        if (job->shape.memory != SLW_MEMORY_HOST || !slw_job_has_residual(job))
            continue;
        job->residual = job->feedback->values;
        job->saved = job->feedback->previous ? job->feedback->previous : room;
        job->keep = &job->feedback->keep;
        if (values_to_save(job) > 0)
            room += values_to_save(job);
    }
}

/* Releases the request and its jobs' feedback. If the results are `delivered`, it fills in the reports and
 * commits the residuals. Otherwise it restores the residuals, even of the jobs that succeeded. */
static slw_status release(slw_request *request, bool delivered)
{
    for (size_t i = 0; i < request->jobs.count; i++) {
        const slw_job *job = SLW_ITEMS(request->jobs, slw_job) + i;
        if (job->has_succeeded && delivered)
            slw_choice_report(&job->choice, job->wire_bytes, job->report);
        if (job->has_succeeded && slw_job_has_residual(job)) {
            const slw_device *device = request->queue->device;
            if (delivered)
                slw_feedback_commit(job->feedback);
            else if (job->shape.memory != SLW_MEMORY_HOST)
                device->stager->undo(device->context, job);
            else if (job->feedback->count > 0)
                memcpy(job->residual, job->saved, job->feedback->count * sizeof(float));
        }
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
        release(request, status == SLW_OK);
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
    work(request->queue, &request->unfinished, true);
    return release(request, request->status == SLW_OK);
}

slw_status slw_request_test(slw_request *request, int *done)
{
    SLW_REQUIRE(done);
    *done = 1;
    if (request)
        SLW_TRY(check_owner(request->queue));
    if (request && request->in_use && request->ticket)
        return ask_device(request, false, done);
    if (!request || !request->in_use)
        return slw_request_wait(request);

    slw_queue *queue = request->queue;
    slw_progress_help();
    if (queue->transport->test)
        work(queue, &request->unfinished, false);
    lock(queue);
    bool will_move = queue->transport->test || slw_queue_is_in_background(queue);
    *done = request->unfinished == 0 || !will_move;
    unlock(queue);
    return *done ? slw_request_wait(request) : SLW_OK;
}

slw_status slw_queue_drain(slw_queue *queue)
{
    SLW_TRY(check_owner(queue));
    work(queue, &queue->progress.pending, true);
    return slw_queue_check(queue);
}

static slw_status new_request(slw_queue *queue, const slw_job *jobs, size_t job_count, slw_request **request)
{
    if (!queue->spare_requests) {
        queue->spare_requests = malloc(sizeof **request);
        if (!queue->spare_requests)
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate a request");
        *queue->spare_requests = (slw_request){.next_of_all = queue->all_requests, .queue = queue};
        lock(queue);
        queue->all_requests = queue->spare_requests;
        unlock(queue);
    }
    slw_request *spare = queue->spare_requests;
    size_t to_save = 0;
    for (size_t i = 0; i < job_count; i++)
        to_save += values_to_save(&jobs[i]);
    SLW_TRY(slw_buffer_reserve(&spare->saved, to_save * sizeof(float), 0));
    SLW_TRY(slw_buffer_reserve(&spare->jobs.buffer, job_count * sizeof(slw_job), 0));
    queue->spare_requests = spare->next;
    spare->next = NULL;
    spare->jobs.count = spare->collectives = spare->admitted = spare->ticket = 0;
    spare->status = SLW_OK;
    spare->is_foreground = spare->is_running = false;
    spare->in_use = true;
    *request = spare;
    return SLW_OK;
}

slw_status slw_queue_lend_request(slw_queue *queue, uint64_t ticket, slw_request **request)
{
    SLW_TRY(new_request(queue, NULL, 0, request));
    (*request)->ticket = ticket;
    return SLW_OK;
}

/* Whether the progress thread must not run this job. Staged calls must stay in order on their caller's
 * stream. And without polling, a thread blocked on one send or receive could not start another that its peer
 * is waiting for. */
static bool needs_caller(const slw_queue *queue, const slw_job *job)
{
    return job->shape.memory != SLW_MEMORY_HOST || (is_pairwise(job) && !queue->transport->test);
}

slw_status slw_queue_submit(slw_queue *queue, const slw_job *jobs, size_t job_count, uint32_t sequence,
                            slw_request **request)
{
    slw_request *ours;
    slw_status status = new_request(queue, jobs, job_count, &ours);
    if (status != SLW_OK) {
        slw_jobs_release(jobs, job_count);
        return slw_queue_fail(queue, status);
    }
    slw_job *copies = SLW_ITEMS(ours->jobs, slw_job);
    bool can_fail_late = request != NULL;
    for (size_t i = 0; i < job_count; i++)
        can_fail_late |= job_count > 1 && is_pairwise(&jobs[i]);
    for (int pairwise = 0; pairwise <= 1; pairwise++)
        for (const slw_job *job = jobs; job < jobs + job_count; job++)
            if (is_pairwise(job) == pairwise) {
                slw_job *copy = &copies[ours->jobs.count++];
                *copy = *job;
                copy->request = ours;
                copy->may_be_undone = can_fail_late;
                if (job->judge) {
                    copy->send = memcpy(ours->vote, job->send, sizeof ours->vote);
                    copy->recv = ours->sums;
                }
                ours->collectives += !pairwise;
                ours->is_foreground |= needs_caller(queue, job);
            }
    ours->sequence = sequence;
    lend_residuals(ours);
    lock(queue);
    ours->status = queue->failure;
    if (job_count > 0 && queue->failure == SLW_OK) {
        ours->unfinished = job_count;
        queue->progress.pending++;
        queue->last = *(queue->first ? &queue->last->next : &queue->first) = ours;
    }
    unlock(queue);
    if (!request)
        return slw_request_wait(ours);
    *request = ours;
    bool is_taken;
    status = slw_progress_hand_over(queue, &is_taken);
    if (status != SLW_OK)
        slw_queue_fail(queue, status);
    else if (!is_taken || ours->is_foreground)
        work(queue, &ours->unfinished, false);
    return SLW_OK;
}

static void abandon_calls(slw_queue *queue)
{
    queue->is_unfinished = queue->failure != SLW_OK || queue->progress.pending > 0;
    end_everything(queue, SLW_OK);
    for (slw_request *request = queue->all_requests; request; request = request->next_of_all) {
        request->status = SLW_OK;
        if (request->in_use)
            release(request, false);
    }
}

void slw_queue_close(slw_queue *queue)
{
    slw_progress_close(queue, abandon_calls);
}

void slw_queue_free(slw_queue *queue)
{
    for (slw_run *run = queue->spare_runs, *next; run; run = next) {
        next = run->next;
        slw_run_free(run);
        free(run);
    }
    for (slw_request *request = queue->all_requests, *next; request; request = next) {
        next = request->next_of_all;
        slw_buffer_free(&request->jobs.buffer);
        slw_buffer_free(&request->saved);
        free(request);
    }
    slw_buffer_abandon(&queue->notice);
}
