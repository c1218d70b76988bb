/* A discrete-event simulation. The owner's thread runs the event loop. Each sender has a thread of its own,
 * but runs as a coroutine: only one thread runs at a time. */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/buffer.h"
#include "core/error.h"
#include "link/channel.h"
#include "link/link.h"
#include "link/profile.h"

typedef struct sender {
    slw_sim *sim;
    slw_sim_function function;
    void *context;
    pthread_t thread;
    sem_t turn;
    bool returned;
} sender;

/* An event resumes `waiter`, or runs `callback`, or only advances the clock. Each suspended sender has
 * exactly one pending event. */
typedef struct event {
    double time;
    uint64_t serial;
    sender *waiter;
    slw_sim_function callback;
    void *context;
} event;

struct slw_sim {
    double now;
    slw_link links[SLW_LINK_CLASS_COUNT];
    slw_channel channels[SLW_LINK_CLASS_COUNT];

    slw_buffer heap; /* Of events, the earliest first. */
    size_t event_count;
    uint64_t last_serial;

    sem_t owner_turn;
    sender *running;
    bool in_callback, closing;

    slw_status failure;
    char failure_text[SLW_ERROR_CAPACITY];
};

static bool earlier(const event *a, const event *b)
{
    return a->time < b->time || (a->time == b->time && a->serial < b->serial);
}

/* Makes room for one event, so that push() cannot fail. */
static slw_status prepare(slw_sim *sim, double time)
{
    if (sim->closing)
        return slw_fail(SLW_ERR_ARG, "the simulation is being destroyed");
    if (!isfinite(time))
        return slw_fail(SLW_ERR_ARG, "the simulated time would overflow, from %g s", sim->now);
    size_t used = sim->event_count * sizeof(event);
    return used + sizeof(event) <= sim->heap.capacity ? SLW_OK
                                                      : slw_buffer_grow(&sim->heap, 2 * used + 1024, used);
}

static void push(slw_sim *sim, event added)
{
    event *heap = sim->heap.data;
    added.serial = ++sim->last_serial;
    size_t at = sim->event_count++;
    for (; at > 0 && earlier(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static event pop(slw_sim *sim)
{
    event *heap = sim->heap.data, first = heap[0], last = heap[--sim->event_count];
    size_t at = 0;
    for (size_t child = 1; child < sim->event_count; at = child, child = 2 * at + 1) {
        child += child + 1 < sim->event_count && earlier(&heap[child + 1], &heap[child]);
        if (!earlier(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void call(slw_sim *sim, const char *role, slw_sim_function function, void *context)
{
    /* Reset the last error, or a function that fails without setting a message would be reported with a stale
     * one. */
    slw_set_error(SLW_OK, "no reason was given");
    slw_status status = function(context, sim);
    if (status != SLW_OK && sim->failure == SLW_OK) {
        sim->failure = status;
        snprintf(sim->failure_text, sizeof sim->failure_text, "a %s failed at %g s: %.900s", role, sim->now,
                 slw_last_error());
    }
}

static void await_turn(sem_t *turn)
{
    while (sem_wait(turn) != 0 && errno == EINTR) {
    }
}

static void *run_sender(void *argument)
{
    sender *self = argument;
    await_turn(&self->turn);
    if (!self->sim->closing)
        call(self->sim, "sender", self->function, self->context);
    self->returned = true;
    sem_post(&self->sim->owner_turn);
    return NULL;
}

static void resume(slw_sim *sim, sender *waiter)
{
    sim->running = waiter;
    sem_post(&waiter->turn);
    await_turn(&sim->owner_turn);
    sim->running = NULL;
    if (waiter->returned) {
        pthread_join(waiter->thread, NULL);
        sem_destroy(&waiter->turn);
        free(waiter);
    }
}

/* Runs events up to the one with this serial number, or all of them if `serial` is 0. */
static slw_status run_until(slw_sim *sim, uint64_t serial)
{
    while (sim->event_count > 0) {
        event next = pop(sim);
        sim->now = next.time;
        if (next.serial == serial)
            break;
        if (next.waiter) {
            resume(sim, next.waiter);
        } else if (next.callback) {
            sim->in_callback = true;
            call(sim, "callback", next.callback, next.context);
            sim->in_callback = false;
        }
    }
    slw_status failure = sim->failure;
    sim->failure = SLW_OK;
    return failure == SLW_OK ? SLW_OK : slw_fail(failure, "%s", sim->failure_text);
}

static slw_status wait_until(slw_sim *sim, double time)
{
    sender *self = sim->running;
    push(sim, (event){.time = time, .waiter = self});
    if (!self)
        return run_until(sim, sim->last_serial);
    sem_post(&sim->owner_turn);
    await_turn(&self->turn);
    return sim->closing ? slw_fail(SLW_ERR_ARG, "the simulation is being destroyed") : SLW_OK;
}

static slw_status check_may_wait(const slw_sim *sim)
{
    if (sim->in_callback)
        return slw_fail(SLW_ERR_ARG, "a callback cannot wait; use slw_sim_send_async() or slw_sim_spawn()");
    return SLW_OK;
}

static slw_status queue_transfer(slw_sim *sim, slw_link_class link_class, uint64_t bytes, double *finish)
{
    SLW_TRY(slw_link_class_check(link_class));
    double duration;
    SLW_TRY(slw_link_transfer_time(&sim->links[link_class], bytes, &duration));
    slw_channel channel = sim->channels[link_class];
    *finish = slw_channel_occupy(&channel, sim->now, duration);
    SLW_TRY(prepare(sim, *finish));
    sim->channels[link_class] = channel;
    return SLW_OK;
}

slw_status slw_sim_create(const slw_profile *profile, slw_sim **sim)
{
    SLW_REQUIRE(sim);
    slw_sim *made = *sim = calloc(1, sizeof *made);
    if (!made)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for a simulation", sizeof *made);
    for (int i = 0; i < SLW_LINK_CLASS_COUNT; i++)
        made->links[i] = slw_profile_link_or_default(profile, (slw_link_class)i);
    if (!profile) {
        made->links[SLW_LINK_HOST_DEVICE] = (slw_link){sizeof(slw_link), .bandwidth = 1e10, .rate = 0.5};
        made->links[SLW_LINK_DEVICE_DEVICE] = (slw_link){sizeof(slw_link), .bandwidth = 4e9, .rate = 0.5};
    }
    sem_init(&made->owner_turn, 0, 0);
    return SLW_OK;
}

void slw_sim_destroy(slw_sim *sim)
{
    if (!sim)
        return;
    sim->closing = true;
    while (sim->event_count > 0) {
        event next = pop(sim);
        if (next.waiter)
            resume(sim, next.waiter);
    }
    sem_destroy(&sim->owner_turn);
    slw_buffer_free(&sim->heap);
    free(sim);
}

double slw_sim_now(const slw_sim *sim)
{
    return sim ? sim->now : 0;
}

slw_status slw_sim_send_async(slw_sim *sim, slw_link_class link_class, uint64_t bytes,
                              slw_sim_function callback, void *context)
{
    SLW_REQUIRE(sim);
    double finish;
    SLW_TRY(queue_transfer(sim, link_class, bytes, &finish));
    push(sim, (event){.time = finish, .callback = callback, .context = context});
    return SLW_OK;
}

slw_status slw_sim_send(slw_sim *sim, slw_link_class link_class, uint64_t bytes)
{
    SLW_REQUIRE(sim);
    SLW_TRY(check_may_wait(sim));
    double finish;
    SLW_TRY(queue_transfer(sim, link_class, bytes, &finish));
    return wait_until(sim, finish);
}

slw_status slw_sim_sleep(slw_sim *sim, double seconds)
{
    SLW_REQUIRE(sim);
    SLW_TRY(check_may_wait(sim));
    if (!(seconds >= 0 && isfinite(seconds)))
        return slw_fail(SLW_ERR_ARG, "cannot sleep for %g s; it must be finite and not negative", seconds);
    SLW_TRY(prepare(sim, sim->now + seconds));
    return wait_until(sim, sim->now + seconds);
}

slw_status slw_sim_spawn(slw_sim *sim, slw_sim_function function, void *context)
{
    SLW_REQUIRE(sim);
    SLW_REQUIRE(function);
    SLW_TRY(prepare(sim, sim->now));
    sender *made = malloc(sizeof *made);
    if (!made)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for a sender", sizeof *made);
    *made = (sender){.sim = sim, .function = function, .context = context};
    sem_init(&made->turn, 0, 0);
    int error = pthread_create(&made->thread, NULL, run_sender, made);
    if (error) {
        sem_destroy(&made->turn);
        free(made);
        return slw_fail(SLW_ERR_MEMORY, "cannot start a thread for a sender: %s", strerror(error));
    }
    push(sim, (event){.time = sim->now, .waiter = made});
    return SLW_OK;
}

slw_status slw_sim_run(slw_sim *sim)
{
    SLW_REQUIRE(sim);
    if (sim->running || sim->in_callback)
        return slw_fail(SLW_ERR_ARG, "slw_sim_run() is for the simulation's owner, not a sender or callback");
    return run_until(sim, 0);
}
