/* Threads as ranks, over a strict transport: a send finishes only when it is received, its data moves only
 * then, and a receive that is too small for its message ends the test. */
#ifndef TESTS_SUPPORT_RANKS_H
#define TESTS_SUPPORT_RANKS_H

#include <stdbool.h>

#include <slimwire/slimwire.h>

#include "support/test.h"

typedef struct test_world {
    int ranks;
    int per_node;       /* 0 means 1. */
    const int *node_of; /* Overrides `per_node`. */
    size_t chunk_bytes;
    double timeout;      /* 0 means 120 s. */
    const char *profile; /* As JSON. NULL means a link of 1 Gbit/s, and "" means measuring. */
    bool cannot_poll, progress_thread;
} test_world;

/* Runs `body` on each rank, with a communicator that is destroyed once all have returned. cmocka's assertions
 * do not work on other threads, so bodies use rank_assert() and rank_ok(). */
void test_ranks(const test_world *world, void (*body)(slw_comm *comm, void *arg), void *arg);

/* The same for bodies that make their own communicators, one each, and destroy them. */
void test_transports(const test_world *world,
                     void (*body)(const slw_transport *transport, const slw_comm_options *options, void *arg),
                     void *arg);

/* Waits for the other ranks of the calling thread's world, outside the transport. */
void test_ranks_barrier(void);

#define rank_fail(...) test_rank_fail_at(__FILE__, __LINE__, __VA_ARGS__)
void test_rank_fail_at(const char *file, int line, const char *format, ...)
    __attribute__((noreturn, format(printf, 3, 4)));

#define rank_assert(condition) ((condition) ? (void)0 : rank_fail("%s is false", #condition))
#define rank_ok(call) ((call) == SLW_OK ? (void)0 : rank_fail("%s failed: %s", #call, slw_last_error()))
#define rank_fails(call, status, words) test_rank_check_failure(__FILE__, __LINE__, call, status, words)
void test_rank_check_failure(const char *file, int line, slw_status got, slw_status want, const char *words);

#endif
