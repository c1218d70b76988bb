/* What a cost table holds. It has no pointers, so it is copied as bytes. */
#ifndef SLW_SCHED_TABLE_H
#define SLW_SCHED_TABLE_H

#include <slimwire/sched.h>

typedef struct slw_probe {
    int64_t at;
    double value;
} slw_probe;

struct slw_cost_table {
    slw_cost_kind kind;
    int64_t max_tokens; /* Floor tables only. */
    double bias;        /* Additive tables only. */
    size_t token_probes, request_probes;
    slw_probe probes[]; /* The token probes, followed by the request probes. */
};

/* The JSON keys of a list of probes. Error messages use them too. */
typedef struct slw_probe_keys {
    const char *at, *value;
} slw_probe_keys;

extern const slw_probe_keys slw_token_keys[3], slw_request_keys;

/* A table whose probes the caller fills in and passes to slw_cost_table_finish(). */
slw_status slw_cost_table_alloc(slw_cost_kind kind, size_t token_probes, size_t request_probes,
                                slw_status failure, slw_cost_table **table);

/* Validates `draft` and moves it to `*table`. If it is invalid, frees it and returns `failure`. */
slw_status slw_cost_table_finish(slw_cost_table *draft, slw_status failure, slw_cost_table **table);

slw_status slw_cost_table_copy(const slw_cost_table *table, slw_cost_table **copy);

/* The most batch tokens that the table describes, and at least 1. */
size_t slw_cost_table_end(const slw_cost_table *table);

/* Steps through 1, 2, 3, 4, 6, 8, 12 and so on. */
static inline int64_t slw_next_probe(int64_t at)
{
    return at + (at < 4 ? 1 : at % 3 ? at / 2 : at / 3);
}

/* Linear between probes, and flat beyond the ends. */
double slw_probes_interpolate(const slw_probe *probes, size_t count, int64_t at);

#endif
