/* A worker on each of several ranks, which are threads. */
#ifndef TESTS_DECODE_TEAM_H
#define TESTS_DECODE_TEAM_H

#include <slimwire/decode.h>

#include "core/error.h"
#include "support/ranks.h"

enum { TEAM_MAX_RANKS = 8 };

struct member {
    int rank;
    slw_comm *comm;
    slw_worker *worker;
    size_t first, shard; /* Its tokens. */
    const void *context;
    uint64_t result; /* For the body to fill. */
    slw_status status;
    char error[SLW_ERROR_CAPACITY];
};

struct team {
    int ranks;
    slw_worker_options options; /* Its `struct_size` and `shard` are filled in. */
    size_t shards[TEAM_MAX_RANKS];
    double bandwidth; /* Between ranks, each on a node of its own. 0 means 10 GB/s. */
    /* Optional. Changes one rank's options. */
    void (*adjust)(int rank, slw_worker_options *options);
    slw_status (*body)(struct member *member);
    const void *context;
    struct member members[TEAM_MAX_RANKS];
};

/* Every rank must make its worker and run the body with success. */
void team_succeeds(struct team *team);

/* Every rank must end with `status` and one text, which holds `words`. */
void team_fails(struct team *team, slw_status status, const char *words);

#endif
