/* `slimwire bench allreduce` and its siblings. A case is one size, type, operation and root; it gets a row
 * for the baseline, one for our exact plan, and one for each codec and algorithm. */
#ifndef SLW_BENCH_COLLECTIVE_COLLECTIVE_H
#define SLW_BENCH_COLLECTIVE_COLLECTIVE_H

#include "bench/collective/backend.h"
#include "bench/common/bench.h"

typedef struct bench_collective {
    const char *name;
    bool reduces;
    bool sends_parts, receives_parts; /* The buffer holds `count` values for each rank. */
    bool same_everywhere;             /* All ranks end with the same result. */
} bench_collective;

/* Indexed by bench_kind. */
extern const bench_collective bench_collectives[];

size_t bench_send_count(const bench_call *call);
size_t bench_recv_count(const bench_call *call);

/* nccl-tests' size, which is that of the larger buffer, and its ratio of busbw to algbw. */
size_t bench_call_bytes(const bench_call *call);
double bench_bus_factor(const bench_call *call);

slw_status bench_call_slimwire(const bench_call *call, slw_comm *comm, const slw_call *how);

typedef struct bench_job {
    bench_options options;
    bench_names algorithms;
    const char *intra_codec;
    bool feedback;
    bool skip_lossy; /* Leave out a codec that the type or operation forbids, rather than fail. */
    tensor data;
    const bench_backend *backend;
    slw_comm *comm;
    void *stream;
} bench_job;

typedef struct bench_row {
    const char *codec, *algorithm; /* As asked. The baseline's codec is NULL. */
    bool exact;
    slw_feedback *feedback;
    slw_report report;
    double seconds, error;
    long calls;
    bool wrong;
    const bench_job *job;
    const bench_call *call;
} bench_row;

/* Collective. If any rank failed, every rank gets the first such status and its message. */
slw_status bench_together(slw_status status);

/* Collective. The largest of all ranks' values. */
double bench_largest(double value);

/* This rank's share of the right result, worked out in double precision from every rank's input. */
typedef struct bench_reference {
    double *values;
    size_t first, count;
    double magnitude; /* Of the largest input on any rank. */
} bench_reference;

/* Both are collective. The caller frees `values`. bench_check() sets the row's `error` and `wrong`. */
slw_status bench_reference_make(const bench_job *job, const bench_call *call, bench_reference *reference);
void bench_check(const bench_reference *reference, const void *result, bench_row *row);

typedef struct bench_table {
    json_t *rows;
    bool out_of_memory;
    int cases, checked, wrong;
    size_t verdict_bytes;
    char verdict[320];
    const char *remark;
} bench_table;

/* Collective. Measures a case, and adds it to rank 0's table. `call` comes without buffers. */
slw_status bench_measure(const bench_job *job, bench_call call, bench_table *table);

/* Only rank 0 calls these. rows[0] is the baseline. Finishing fails if one of our results was wrong. */
void bench_table_add(bench_table *table, const bench_row *rows, int count);
slw_status bench_table_finish(bench_table *table, const bench_job *job, bench_kind kind);

#endif
