#include "support/ranks.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct transfer {
    struct transfer *next;
    void *data;
    size_t size;
    int from, to, tag;
    bool is_send, is_done;
};

struct hub {
    const test_world *world;
    pthread_mutex_t lock;
    pthread_barrier_t barrier;
    struct rank *ranks;
    void (*body)(const slw_transport *, const slw_comm_options *, void *);
    void *arg;
    slw_profile *profile;
};

/* Transfers come from a pool that only this rank's own use exhausts, so that tests can count allocations. */
enum { POOL = 2048 };

struct rank {
    struct hub *hub;
    int rank;
    pthread_t thread;
    pthread_cond_t changed;
    struct transfer *unmatched; /* Sends to this rank and its receives, oldest first. */
    struct transfer *spare, pool[POOL];
    int used;
};

static _Thread_local struct hub *current_hub;

void test_rank_fail_at(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    flockfile(stderr);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    _exit(1);
}

void test_rank_check_failure(const char *file, int line, slw_status got, slw_status want, const char *words)
{
    if (got != want || !strstr(slw_last_error(), words))
        test_rank_fail_at(file, line, "wanted %s with \"%s\", but got %s: %s", slw_status_name(want), words,
                          slw_status_name(got), got == SLW_OK ? "" : slw_last_error());
}

static slw_status post(struct rank *self, struct transfer wanted, void **handle)
{
    struct hub *hub = self->hub;
    rank_assert(wanted.size > 0 && wanted.size <= 1 << 30 && wanted.from != wanted.to);
    rank_assert(self->spare || self->used < POOL);
    struct transfer *transfer = self->spare ? self->spare : &self->pool[self->used++];
    self->spare = self->spare ? self->spare->next : NULL;
    *transfer = wanted;
    *handle = transfer;

    pthread_mutex_lock(&hub->lock);
    struct transfer **link = &hub->ranks[wanted.to].unmatched;
    while (*link &&
           ((*link)->from != wanted.from || (*link)->tag != wanted.tag || (*link)->is_send == wanted.is_send))
        link = &(*link)->next;
    struct transfer *match = *link;
    *link = match ? match->next : transfer;
    if (match) {
        const struct transfer *send = wanted.is_send ? transfer : match,
                              *recv = wanted.is_send ? match : transfer;
        if (send->size > recv->size)
            rank_fail("a message of %zu bytes overran a receive of %zu", send->size, recv->size);
        memcpy(recv->data, send->data, send->size);
        transfer->is_done = match->is_done = true;
        pthread_cond_signal(&hub->ranks[wanted.is_send ? wanted.to : wanted.from].changed);
    }
    pthread_mutex_unlock(&hub->lock);
    return SLW_OK;
}

static slw_status post_send(void *context, const void *data, size_t size, int peer, int tag, void **handle)
{
    struct rank *self = context;
    return post(self, (struct transfer){NULL, (void *)data, size, self->rank, peer, tag, .is_send = true},
                handle);
}

static slw_status post_recv(void *context, void *data, size_t size, int peer, int tag, void **handle)
{
    struct rank *self = context;
    return post(self, (struct transfer){NULL, data, size, peer, self->rank, tag, .is_send = false}, handle);
}

static slw_status wait_transfer(void *context, void *handle, double seconds)
{
    struct rank *self = context;
    struct transfer *transfer = handle;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    long long nanoseconds = deadline.tv_nsec + llround(fmin(seconds, 1e6) * 1e9);
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};

    pthread_mutex_lock(&self->hub->lock);
    while (!transfer->is_done && seconds > 0 &&
           pthread_cond_timedwait(&self->changed, &self->hub->lock, &deadline) == 0)
        ;
    bool done = transfer->is_done;
    pthread_mutex_unlock(&self->hub->lock);
    if (!done)
        return SLW_ERR_TIMEOUT;
    transfer->next = self->spare;
    self->spare = transfer;
    return SLW_OK;
}

static slw_status test_transfer(void *context, void *handle, int *done)
{
    *done = wait_transfer(context, handle, 0) == SLW_OK;
    return SLW_OK;
}

static void *run_rank(void *context)
{
    struct rank *self = context;
    const test_world *world = self->hub->world;
    char node[16];
    snprintf(node, sizeof node, "node%d",
             world->node_of ? world->node_of[self->rank]
                            : self->rank / (world->per_node ? world->per_node : 1));
    slw_transport transport = {.struct_size = sizeof transport,
                               .context = self,
                               .rank = self->rank,
                               .ranks = world->ranks,
                               .send = post_send,
                               .recv = post_recv,
                               .wait = wait_transfer,
                               .test = world->cannot_poll ? NULL : test_transfer};
    current_hub = self->hub;
    self->hub->body(&transport,
                    SLW_COMM_OPTIONS(.timeout_seconds = world->timeout > 0 ? world->timeout : 120,
                                     .profile = self->hub->profile, .node_name = node,
                                     .chunk_bytes = world->chunk_bytes,
                                     .progress_thread = world->progress_thread),
                    self->hub->arg);
    return NULL;
}

void test_ranks_barrier(void)
{
    pthread_barrier_wait(&current_hub->barrier);
}

void test_transports(const test_world *world,
                     void (*body)(const slw_transport *transport, const slw_comm_options *options, void *arg),
                     void *arg)
{
    const char *profile = world->profile ? world->profile
                                         : "{\"version\": 1, \"links\": {\"inter_node\": {\"bandwidth\": \"1 "
                                           "Gbit/s\", \"latency\": \"20 us\"}}}";
    struct hub hub = {.world = world, .lock = PTHREAD_MUTEX_INITIALIZER, .body = body, .arg = arg};
    if (*profile)
        assert_ok(slw_profile_parse(profile, strlen(profile), &hub.profile));
    hub.ranks = test_alloc((size_t)world->ranks * sizeof *hub.ranks);
    pthread_barrier_init(&hub.barrier, NULL, (unsigned)world->ranks);
    for (int i = 0; i < world->ranks; i++) {
        hub.ranks[i].hub = &hub;
        hub.ranks[i].rank = i;
        pthread_cond_init(&hub.ranks[i].changed, NULL);
    }
    for (int i = 0; i < world->ranks; i++)
        rank_assert(pthread_create(&hub.ranks[i].thread, NULL, run_rank, &hub.ranks[i]) == 0);
    for (int i = 0; i < world->ranks; i++)
        pthread_join(hub.ranks[i].thread, NULL);
    pthread_barrier_destroy(&hub.barrier);
    slw_profile_destroy(hub.profile);
    free(hub.ranks);
}

struct comm_body {
    void (*body)(slw_comm *comm, void *arg);
    void *arg;
};

static void run_with_comm(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    const struct comm_body *run = arg;
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(transport, options, &comm));
    test_ranks_barrier();
    run->body(comm, run->arg);
    test_ranks_barrier();
    slw_comm_destroy(comm);
}

void test_ranks(const test_world *world, void (*body)(slw_comm *comm, void *arg), void *arg)
{
    test_transports(world, run_with_comm, &(struct comm_body){body, arg});
}
