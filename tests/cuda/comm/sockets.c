#include "cuda/comm/sockets.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/util.h"
#include "support/ranks.h"

enum { MOST_TRANSFERS = 2048, STREAMS = SOCKETS_MOST_RANKS * 2 * 2 };

/* On the socket, a message is its size and then its bytes. */
struct transfer {
    struct transfer *next;
    char *data;
    size_t capacity, size, moved;
    bool in_use, is_done;
};

struct stream {
    int socket;
    bool is_send;
    struct transfer *first;
};

struct endpoint {
    struct stream streams[STREAMS];
    struct transfer transfers[MOST_TRANSFERS];
};

void sockets_open(sockets *mesh, int ranks)
{
    mesh->ranks = ranks;
    for (int a = 0; a < ranks; a++)
        for (int b = 0; b < a; b++)
            for (int tag = 0, pair[2]; tag < 2; tag++) {
                assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
                mesh->ends[a][b][tag] = pair[0];
                mesh->ends[b][a][tag] = pair[1];
            }
}

void sockets_close(const sockets *mesh)
{
    for (int a = 0; a < mesh->ranks; a++)
        for (int b = 0; b < mesh->ranks; b++)
            for (int tag = 0; tag < 2 && a != b; tag++)
                close(mesh->ends[a][b][tag]);
}

static struct stream *stream_of(struct endpoint *self, int peer, int tag, bool is_send)
{
    return &self->streams[(peer * 2 + tag) * 2 + is_send];
}

static slw_status post(struct endpoint *self, struct stream *stream, char *data, size_t size, void **handle)
{
    struct transfer *transfer = self->transfers, **end = &stream->first;
    while (transfer->in_use)
        rank_assert(++transfer < self->transfers + MOST_TRANSFERS);
    *transfer = (struct transfer){.data = data, .capacity = size, .size = size, .in_use = true};
    while (*end)
        end = &(*end)->next;
    *handle = *end = transfer;
    return SLW_OK;
}

static slw_status post_send(void *self, const void *data, size_t size, int peer, int tag, void **handle)
{
    return post(self, stream_of(self, peer, tag, true), (char *)data, size, handle);
}

static slw_status post_recv(void *self, void *data, size_t size, int peer, int tag, void **handle)
{
    return post(self, stream_of(self, peer, tag, false), data, size, handle);
}

static void move_bytes(struct stream *stream)
{
    for (struct transfer *t; (t = stream->first);) {
        size_t header = sizeof t->size;
        bool in_header = t->moved < header;
        rank_assert(in_header || t->size <= t->capacity);
        char *at = in_header ? (char *)&t->size + t->moved : t->data + (t->moved - header);
        size_t wanted = header + (in_header ? 0 : t->size) - t->moved;
        ssize_t moved =
            stream->is_send ? write(stream->socket, at, wanted) : read(stream->socket, at, wanted);
        if (moved <= 0)
            return;
        t->moved += (size_t)moved;
        t->is_done = t->moved == header + t->size;
        stream->first = t->is_done ? t->next : t;
    }
}

static slw_status test_transfer(void *context, void *handle, int *done)
{
    struct endpoint *self = context;
    struct transfer *transfer = handle;
    for (size_t i = 0; i < STREAMS; i++)
        move_bytes(&self->streams[i]);
    *done = transfer->is_done;
    transfer->in_use = !transfer->is_done;
    return SLW_OK;
}

static slw_status wait_transfer(void *context, void *handle, double seconds)
{
    const struct endpoint *self = context;
    for (double start = slw_now();;) {
        int done;
        test_transfer(context, handle, &done);
        if (done || slw_now() - start > seconds)
            return done ? SLW_OK : SLW_ERR_TIMEOUT;
        struct pollfd waits[STREAMS];
        for (size_t i = 0; i < STREAMS; i++) {
            const struct stream *stream = &self->streams[i];
            waits[i] =
                (struct pollfd){stream->first ? stream->socket : -1, stream->is_send ? POLLOUT : POLLIN, 0};
        }
        poll(waits, STREAMS, 10);
    }
}

static void close_endpoint(void *context, int failed)
{
    (void)failed;
    free(context);
}

slw_transport sockets_transport(const sockets *mesh, int rank)
{
    struct endpoint *self = test_alloc(sizeof *self);
    for (int peer = 0; peer < mesh->ranks; peer++)
        for (int i = 0; i < 4 && peer != rank; i++)
            *stream_of(self, peer, i / 2, i % 2) =
                (struct stream){mesh->ends[rank][peer][i / 2], i % 2, NULL};
    return (slw_transport){sizeof(slw_transport),
                           self,
                           rank,
                           mesh->ranks,
                           .send = post_send,
                           .recv = post_recv,
                           .wait = wait_transfer,
                           .test = test_transfer,
                           .close = close_endpoint};
}
