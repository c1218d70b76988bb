#include "comm/host/queue.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/feedback.h"
#include "comm/host/task.h"
#include "comm/host/wait.h"
#include "core/process.h"
#include "core/util.h"

struct slw_request {
    slw_request *next;
    slw_queue *queue;
    size_t tasks;
    uint64_t ticket;
    slw_status status;
    bool in_use;
};

static const double notice_seconds = 0.05;

static void remove_task(slw_queue *queue, slw_task **link, slw_status status)
{
    slw_task *task = *link;
    slw_task_end(task, status == SLW_OK);
    task->request->tasks--;
    if (status != SLW_OK)
        task->request->status = status;
    *link = task->next;
    task->next = queue->spare_tasks;
    queue->spare_tasks = task;
}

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
        for (const slw_task *task = queue->head; task; task = task->next)
            expects_data |= task->runner && slw_run_has_greeted(&task->runner->run, peer);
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

slw_status slw_queue_fail(slw_queue *queue, slw_status status)
{
    if (queue->failure == SLW_OK) {
        queue->failure = status;
        snprintf(queue->failure_text, sizeof queue->failure_text, "%s", slw_last_error());
        if (queue->transport->send)
            send_notices(queue);
    }
    while (queue->head)
        remove_task(queue, &queue->head, queue->failure);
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

static bool same_way(const slw_shape *a, const slw_shape *b)
{
    return a->root == b->root && a->target == b->target;
}

/* A collective runs alone. Sends and receives run side by side, but for those along the same way. */
static bool may_start(const slw_queue *queue, const slw_task *task)
{
    const slw_shape *shape = slw_task_shape(task);
    for (const slw_task *earlier = queue->head; earlier != task; earlier = earlier->next)
        if (shape->collective != SLW_SENDRECV || same_way(slw_task_shape(earlier), shape))
            return false;
    return true;
}

static slw_status start(slw_queue *queue, slw_task *task)
{
    slw_runner **link = &queue->runners;
    while (*link && (*link)->is_busy)
        link = &(*link)->next;
    if (!*link) {
        *link = calloc(1, sizeof **link);
        if (!*link)
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate the state of a call");
        (*link)->run.transport = queue->transport;
        (*link)->run.cluster = queue->cluster;
        (*link)->run.device = queue->device;
    }
    return slw_task_start(task, *link);
}

/* Runs each task that can run, until it has finished or needs a transfer. */
static slw_status advance(slw_queue *queue)
{
    for (slw_task **link = &queue->head; *link;) {
        slw_task *task = *link;
        if (!task->runner && may_start(queue, task))
            SLW_TRY(start(queue, task));
        if (task->runner && (!task->needed || task->needed->is_done))
            SLW_TRY(slw_task_advance(task));
        if (task->runner && !task->needed)
            remove_task(queue, link, SLW_OK);
        else if (slw_task_shape(task)->collective != SLW_SENDRECV)
            break;
        else
            link = &task->next;
    }
    return SLW_OK;
}

/* Works until `request`, or without one the whole queue, has finished;
 * or, unless `waits`, until it would wait. */
static slw_status work(slw_queue *queue, const slw_request *request, bool waits)
{
    for (;;) {
        SLW_TRY(advance(queue));
        if (!queue->head || (request && request->tasks == 0))
            return SLW_OK;
        bool is_alone = !queue->head->next || slw_task_shape(queue->head)->collective != SLW_SENDRECV,
             moved = false;
        if (waits && (is_alone || !queue->transport->test)) {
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

static slw_status release(slw_request *request)
{
    request->in_use = false;
    return request->status == SLW_OK ? SLW_OK : slw_fail(request->status, "%s", request->queue->failure_text);
}

static slw_status ask_device(slw_request *request, bool waits, int *done)
{
    const slw_device *device = request->queue->device;
    bool finished = false;
    slw_status status = device->poll(device->context, request->ticket, waits, &finished);
    *done = finished || status != SLW_OK;
    request->in_use = !*done;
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
    if (request->tasks > 0)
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
    if (request && request->tasks > 0 && request->queue->transport->test) {
        work_or_fail(request->queue, request, false);
        *done = request->tasks == 0;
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

static slw_request *new_request(slw_queue *queue)
{
    slw_request **link = &queue->requests;
    while (*link && (*link)->in_use)
        link = &(*link)->next;
    if (!*link)
        *link = calloc(1, sizeof **link);
    if (*link)
        **link = (slw_request){.next = (*link)->next, .queue = queue, .in_use = true};
    return *link;
}

slw_status slw_queue_lend_request(slw_queue *queue, uint64_t ticket, slw_request **request)
{
    *request = new_request(queue);
    if (!*request)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a request");
    (*request)->ticket = ticket;
    return SLW_OK;
}

/* Adds a job to `*task`, or to a new one at the end of the queue. */
static bool enqueue(slw_queue *queue, slw_task **task, const slw_job *job, uint32_t sequence,
                    slw_request *request)
{
    if (!*task) {
        slw_task *fresh = queue->spare_tasks ? queue->spare_tasks : calloc(1, sizeof *fresh),
                 **end = &queue->head;
        if (!fresh)
            return false;
        queue->spare_tasks = fresh->next;
        *fresh = (slw_task){.request = request, .jobs.buffer = fresh->jobs.buffer, .sequence = sequence};
        request->tasks++;
        for (; *end; end = &(*end)->next)
            if (same_way(slw_task_shape(*end), &job->shape) &&
                slw_task_shape(*end)->collective == SLW_SENDRECV)
                fresh->turn = (*end)->turn + 1;
        *task = *end = fresh;
    }
    slw_job *copy = slw_array_push(&(*task)->jobs, sizeof *copy);
    if (copy)
        *copy = *job;
    return copy != NULL;
}

slw_status slw_queue_submit(slw_queue *queue, const slw_job *jobs, size_t job_count, uint32_t sequence,
                            slw_request **request)
{
    slw_request *ours = new_request(queue);
    bool queued = ours != NULL;
    slw_task *fused = NULL;
    for (int pairwise = 0; pairwise <= 1; pairwise++)
        for (const slw_job *job = jobs; job < jobs + job_count; job++) {
            if ((job->shape.collective == SLW_SENDRECV) != pairwise)
                continue;
            slw_task *single = NULL;
            queued =
                queued && enqueue(queue, pairwise ? &single : &fused, job, pairwise ? 0 : sequence, ours);
            if (!queued && job->feedback)
                slw_feedback_release(job->feedback);
        }
    if (!queued)
        return slw_queue_fail(queue, slw_fail(SLW_ERR_MEMORY, "cannot allocate the state of a call"));
    if (!request)
        return slw_request_wait(ours);
    *request = ours;
    work_or_fail(queue, ours, false);
    return SLW_OK;
}

bool slw_queue_free(slw_queue *queue)
{
    bool is_unfinished = queue->failure != SLW_OK || queue->head;
    while (queue->head)
        remove_task(queue, &queue->head, SLW_ERR_ARG);
    for (slw_task *task = queue->spare_tasks, *next; task; task = next) {
        next = task->next;
        slw_buffer_free(&task->jobs.buffer);
        free(task);
    }
    for (slw_runner *runner = queue->runners, *next; runner; runner = next) {
        next = runner->next;
        slw_run_free(&runner->run, runner->is_busy);
        slw_buffer_free(&runner->undo);
        free(runner);
    }
    for (slw_request *request = queue->requests, *next; request; request = next) {
        next = request->next;
        free(request);
    }
    slw_buffer_abandon(&queue->notice);
    return is_unfinished;
}
