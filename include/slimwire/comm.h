/** @file
 *  Communicators, collectives, requests, groups and custom transports.
 *
 *  A communicator joins a set of ranks, and holds the link profile by which they all choose codecs and plans.
 *  Its collectives take NCCL's arguments, and then an slw_call that says how to compress. Every rank makes
 *  the same collective calls in the same order. mpi.h and cuda.h make communicators over MPI and NCCL, and
 *  slw_comm_from_transport() over anything else that can send and receive.
 *
 *  A call blocks, unless it asks for a request. Calls in a group share messages. Send a layer's tensors as a
 *  group, not as one buffer: a block that spans two tensors loses the one with the smaller values.
 *
 *  SLW_ERR_ARG means that nothing was done. After any other error the call's output is undefined, its
 *  residual is as before, and the communicator refuses further calls: destroy it, and make a new one from the
 *  ranks that are left. A call can succeed on one rank and fail on another. To keep residuals in step then,
 *  create them with `rollback`, and call slw_feedback_rollback() where the call succeeded.
 *
 *  One thread uses a communicator at a time. It belongs to the process that made it: in a forked child, its
 *  calls and requests give SLW_ERR_ARG, and destroying it does nothing. */
#ifndef SLIMWIRE_COMM_H
#define SLIMWIRE_COMM_H

#include <slimwire/core.h>

SLW_BEGIN_DECLS

typedef struct slw_comm slw_comm;
struct slw_profile;

typedef struct slw_comm_options {
    size_t struct_size;
    /** How long a peer may make no progress. 0 means `SLW_TIMEOUT`, or else 600; INFINITY means for ever. */
    double timeout_seconds SLW_ZERO;
    /** The link profile, which is copied. Rank 0's is used by all. NULL means `profile_path`. */
    const struct slw_profile *profile SLW_ZERO;
    /** A profile file, read on rank 0. NULL means `SLW_PROFILE`; without that the links are measured. */
    const char *profile_path SLW_ZERO;
    /** Ranks that give the same name share a node. NULL means the host name. */
    const char *node_name SLW_ZERO;
    /** The size of message that calls are cut into. 0 lets the link model choose. Never changes a result. */
    size_t chunk_bytes SLW_ZERO;
    /** If not 0, a thread moves requests along while the program does other work. It starts with the first
     *  request, and sleeps when there is none. It calls the transport, but never while another thread does.
     *  MPI must provide MPI_THREAD_MULTIPLE. Ranks need not agree on it. */
    int progress_thread SLW_ZERO;
} slw_comm_options;

#define SLW_COMM_OPTIONS(...) SLW_OPTIONS(slw_comm_options, __VA_ARGS__)

/** Moves bytes between ranks. Messages with one sender, receiver and tag arrive in the order of posting.
 *
 *  Buffers belong to the library, and stay valid until their transfer completes; after a failure, for ever.
 *  A function that fails says why through slw_set_error(). */
typedef struct slw_transport {
    size_t struct_size;
    void *context SLW_ZERO;
    int rank SLW_ZERO;
    int ranks SLW_ZERO;
    /** The largest message that moves well between nodes, and within one. 0 means 60 KiB and 256 KiB.
     *  Rank 0's values are used by all. */
    size_t chunk_bytes SLW_ZERO;
    size_t intra_chunk_bytes SLW_ZERO;
    /** Starts a send without waiting for the peer. `size` is from 1 to 2^30, and `tag` is 0 or 1. */
    slw_status (*send)(void *context, const void *data, size_t size, int peer, int tag, void **transfer);
    /** Starts a receive. The message may be shorter than `capacity`. */
    slw_status (*recv)(void *context, void *data, size_t capacity, int peer, int tag, void **transfer);
    /** Waits for a transfer and releases it, or gives SLW_ERR_TIMEOUT after `seconds` (maybe INFINITY). */
    slw_status (*wait)(void *context, void *transfer, double seconds);
    /** Optional. Sets `*done` without waiting, and releases the transfer if it is complete. Without it, sends
     *  and receives that run side by side must not wait for a peer's earlier call that depends on them. */
    slw_status (*test)(void *context, void *transfer, int *done) SLW_ZERO;
    /** Optional. Called once, last: by the progress thread, if that was in `wait` when the communicator was
     *  destroyed. If `failed`, it must not wait for any unfinished transfer. */
    void (*close)(void *context, int failed) SLW_ZERO;
} slw_transport;

/** Makes a communicator over `transport`, which is copied, and closed even if this fails. Collective. */
SLW_API slw_status slw_comm_from_transport(const slw_transport *transport, const slw_comm_options *options,
                                           slw_comm **comm);

/** Calls that are enqueued over NCCL are finished first, within the timeout: see slw_comm_finish() and
 *  slw_comm_abort(). Otherwise it waits for no peer: unfinished requests on the host or staged are abandoned,
 *  with their residuals as before. All requests are freed. */
SLW_API void slw_comm_destroy(slw_comm *comm);

/** This rank's number, from 0; how many ranks there are; and on how many nodes. */
SLW_API int slw_comm_rank(const slw_comm *comm);
SLW_API int slw_comm_ranks(const slw_comm *comm);
SLW_API int slw_comm_nodes(const slw_comm *comm);

/** The profile that all ranks choose by. The communicator owns it, and the next two calls change it. */
SLW_API const struct slw_profile *slw_comm_profile(const slw_comm *comm);

/** Measures the links and codecs again, for about `seconds` (0 means half a second). A long link takes some
 *  50 round trips, if that is longer. Collective. */
SLW_API slw_status slw_comm_probe(slw_comm *comm, double seconds);

/** Replaces the profile by rank 0's `profile`, as when resuming from a checkpoint. Collective. */
SLW_API slw_status slw_comm_set_profile(slw_comm *comm, const struct slw_profile *profile);

/** In place if `send == recv`. Buffers that overlap in another way are refused, here and below. */
SLW_API slw_status slw_allreduce(const void *send, void *recv, size_t count, slw_dtype dtype, slw_op op,
                                 slw_comm *comm, const slw_call *call);

/** `send` holds `recv_count` values for each rank. In place if `recv` is this rank's part of `send`. */
SLW_API slw_status slw_reduce_scatter(const void *send, void *recv, size_t recv_count, slw_dtype dtype,
                                      slw_op op, slw_comm *comm, const slw_call *call);

/** `recv` gets `send_count` values from each rank. In place if `send` is this rank's part of `recv`.
 *  A rank's own part passes through the codec too, so that all ranks hold the same bits. */
SLW_API slw_status slw_allgather(const void *send, void *recv, size_t send_count, slw_dtype dtype,
                                 slw_comm *comm, const slw_call *call);

/** Both buffers hold `count` values for each rank. In place if `send == recv`. The part that a rank keeps
 *  does not pass through the codec. */
SLW_API slw_status slw_alltoall(const void *send, void *recv, size_t count, slw_dtype dtype, slw_comm *comm,
                                const slw_call *call);

/** An all-to-all with a count for each rank, as for sending tokens to their experts. This rank sends
 *  `send_counts[r]` values to rank r, and receives `recv_counts[r]` from it. Each buffer holds its parts in
 *  rank order, with no gaps.
 *
 *  The counts are in host memory, and are read before this returns. Any may be 0. Each part is encoded as
 *  slw_send() would encode it, but the part that a rank keeps is exact. It takes no feedback, and cannot
 *  work in place. The report's `expected_error` is that of all that this rank receives.
 *
 *  A rank with no data still makes the call. If the communicator has both NCCL and a host transport, that
 *  rank's pointers show which the call uses: any host address, or else NULL in both for NCCL.
 *
 *  Over a host transport, counts that disagree give SLW_ERR_MISMATCH on every rank. In a group with other
 *  staged collectives, or over NCCL, only the ranks concerned may get it, and the others their parts or a
 *  timeout. Over NCCL, only `SLW_CHECK=1` checks the counts of parts that are empty or exact. */
SLW_API slw_status slw_alltoallv(const void *send, const size_t *send_counts, void *recv,
                                 const size_t *recv_counts, slw_dtype dtype, slw_comm *comm,
                                 const slw_call *call);

/** Completes once every rank has called it. It is a collective on host memory, so it cannot share a group
 *  with calls on a GPU, and does not stand in for slw_comm_synchronize().
 *  @param request NULL to block, or where to put a request. */
SLW_API slw_status slw_barrier(slw_comm *comm, slw_request **request);

/** Only `root` reads `send` and uses feedback. Its `recv` gets the decoded values, as every rank's does. */
SLW_API slw_status slw_broadcast(const void *send, void *recv, size_t count, slw_dtype dtype, int root,
                                 slw_comm *comm, const slw_call *call);

/** Completes once `peer` has called slw_recv() with the same count, type and codec. So ranks that exchange
 *  data use a group or requests. A rank can send to itself only in a group. */
SLW_API slw_status slw_send(const void *buffer, size_t count, slw_dtype dtype, int peer, slw_comm *comm,
                            const slw_call *call);
SLW_API slw_status slw_recv(void *buffer, size_t count, slw_dtype dtype, int peer, slw_comm *comm,
                            const slw_call *call);

/** Calls up to the matching slw_group_end() are only recorded. Groups nest. */
SLW_API slw_status slw_group_start(slw_comm *comm);

/** Runs the recorded calls: first the collectives, fused into shared messages, which must be grouped alike on
 *  every rank; then the sends and receives, side by side. Each call gets the bits that it would get alone.
 *
 *  If a recorded call was refused, nothing runs and its error is returned again.
 *  @param request NULL to block, or where to put one request for the whole group. */
SLW_API slw_status slw_group_end(slw_comm *comm, slw_request **request);

/** Completes the request and releases it, whatever the result. Takes NULL.
 *
 *  Until then the call's buffers, feedback and report belong to the library. Collectives run in the order of
 *  their calls; consecutive sends and receives run side by side. While it waits, this thread also moves along
 *  the requests that it has started on other communicators. */
SLW_API slw_status slw_request_wait(slw_request *request);

/** Does what can be done without waiting. If `*done` is set, the request is released and its result returned.
 *  Over a transport that cannot poll, this waits, unless the progress thread is running the request. */
SLW_API slw_status slw_request_test(slw_request *request, int *done);

SLW_END_DECLS

#endif
