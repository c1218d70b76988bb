/* Where a collective benchmark keeps its buffers, and whose collective it is measured against. */
#ifndef SLW_BENCH_COLLECTIVE_BACKEND_H
#define SLW_BENCH_COLLECTIVE_BACKEND_H

#include <stdbool.h>

#include <slimwire/comm.h>

typedef enum bench_kind {
    BENCH_ALLREDUCE,
    BENCH_REDUCE_SCATTER,
    BENCH_ALLGATHER,
    BENCH_ALLTOALL,
    BENCH_BROADCAST,
    BENCH_SENDRECV /* Each rank sends to the next, and receives from the one before. */
} bench_kind;

/* One call, out of place. `count` is the argument that both slimwire and NCCL take. */
typedef struct bench_call {
    bench_kind kind;
    void *send, *recv;
    size_t count;
    slw_dtype dtype;
    slw_op op;
    int root, rank, ranks;
} bench_call;

/* MPI is running, and the ranks are those of MPI_COMM_WORLD. A process opens one back end, once. */
typedef struct bench_backend {
    const char *device;   /* The value of --device. */
    const char *baseline; /* Whose collective run_baseline() calls. */
    bool has_bfloat16;    /* Its users would cast fp32 to bf16, so that gets a row too. */
    /* Collective. `stream` goes into each slw_call. */
    slw_status (*open)(const slw_comm_options *options, slw_comm **comm, void **stream);
    void (*close)(slw_comm *comm);
    slw_status (*allocate)(size_t size, void **buffer);
    void (*release)(void *buffer); /* Takes NULL. */
    /* Between host memory and a buffer, in either direction. Complete when it returns. */
    slw_status (*copy)(void *to, const void *from, size_t size);
    slw_status (*run_baseline)(const bench_call *call);
    /* Optional. Waits for the calls made so far. */
    slw_status (*synchronize)(void);
    /* Optional. What a reader should know about the baseline for this call, or NULL. */
    const char *(*remark)(const bench_call *call);
} bench_backend;

extern const bench_backend bench_backend_host;
extern const bench_backend bench_backend_cuda; /* Only where CLI_WITH_CUDA is defined. */

#endif
