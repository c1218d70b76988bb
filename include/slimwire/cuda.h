/** @file
 *  Collectives and frames for tensors on NVIDIA GPUs. Link with `slimwire-cuda`.
 *
 *  With a communicator from here, slw_allreduce() and its siblings also take device pointers. Such a call is
 *  enqueued on slw_call.stream, which must be the same for all the calls of a group. Over NCCL it returns at
 *  once, and slw_comm_synchronize() or its request tells how it ended. It cannot sit between the caller's own
 *  ncclGroupStart() and ncclGroupEnd(), where its decoding would run before its messages: use
 *  slw_group_start(). A feedback that it is given moves to that GPU for good.
 *
 *  ```c
 *  slw_comm_from_unique_id(&id, rank, ranks, NULL, &comm);
 *  slw_allreduce(x, x, count, SLW_BFLOAT16, SLW_AVG, comm, SLW_CALL(.codec = "auto", .stream = stream));
 *  if (slw_comm_finish(comm) != SLW_OK)
 *      fprintf(stderr, "%s\n", slw_last_error());
 *  slw_comm_destroy(comm);
 *  ```
 *
 *  A call can be captured in a CUDA graph once the same call has been made outside one. All ranks capture it
 *  or none does, and it has no request. Graphs share the communicator's memory, so launch them on the stream
 *  of its other calls, and destroy them before the communicator and the feedback that they use.
 *
 *  A watchdog thread fails a communicator over NCCL when NCCL reports an error, or when calls are waiting and
 *  none has ended within the timeout. That includes calls in a replayed graph. It prints the cause on stderr
 *  and aborts NCCL, which frees a caller who is blocked in CUDA. The outputs of the unfinished calls are then
 *  undefined, and the next call, wait or slw_comm_finish() returns the failure.
 *
 *  Ranks that make different collectives over NCCL all get SLW_ERR_MISMATCH in the same way, or a timeout if
 *  NCCL hangs, and so does the receiver of an encoded send. That costs a collective a 16-byte all-reduce in
 *  its first NCCL group, and limits a communicator to 8192 different captured calls. With `SLW_CHECK=1` on
 *  any rank, each call waits to compare itself with its peers', exact sends too, and the error gives both
 *  sides. With `SLW_CHECK=0` on every rank nothing is checked, as with NCCL itself.
 *
 *  Calls on all the communicators of one GPU run in the order in which they are made, whatever their streams,
 *  so ranks must make them in one order. To order them with other users of NCCL, and to let them overlap, set
 *  NCCL_LAUNCH_ORDER_IMPLICIT=1 before the process first uses NCCL (2.26 or later).
 *
 *  As with NCCL, a thread should call cudaSetDevice() first. Otherwise CUDA makes it a context on GPU 0.
 *
 *  With no driver, no device or no NCCL library, these functions give SLW_ERR_UNSUPPORTED and say which. This
 *  header needs neither CUDA's nor NCCL's. For slw_comm_from_mpi_cuda(), include <slimwire/mpi.h> first. */
#ifndef SLIMWIRE_CUDA_H
#define SLIMWIRE_CUDA_H

#include <slimwire/codec.h>
#include <slimwire/comm.h>

SLW_BEGIN_DECLS

struct ncclComm;

/** How many GPUs this process can use. Fails, leaving 0, if there are none. */
SLW_API slw_status slw_cuda_device_count(int *count);

/** Makes a communicator on the caller's ncclComm_t. Collective.
 *
 *  `nccl` must outlive it, and is never aborted: after a timeout, only the caller can unblock it. */
SLW_API slw_status slw_comm_from_nccl(struct ncclComm *nccl, const slw_comm_options *options,
                                      slw_comm **comm);

/** The same bytes as an ncclUniqueId. */
typedef struct slw_unique_id {
    char bytes[128];
} slw_unique_id;

/** One rank calls this, and passes the id to the others by any means. It makes one communicator. */
SLW_API slw_status slw_unique_id_create(slw_unique_id *id);

/** Makes a communicator on the current GPU, with an NCCL communicator of its own. Collective. */
SLW_API slw_status slw_comm_from_unique_id(const slw_unique_id *id, int rank, int ranks,
                                           const slw_comm_options *options, slw_comm **comm);

typedef enum slw_cuda_transport {
    SLW_CUDA_AUTO = 0,  /**< NCCL if every rank has the library and a GPU to itself, or else staged. */
    SLW_CUDA_NCCL = 1,  /**< Payloads go from GPU to GPU. */
    SLW_CUDA_STAGED = 2 /**< Payloads go through pinned memory and the host's transport, and calls block. */
} slw_cuda_transport;

typedef struct slw_cuda_options {
    size_t struct_size;
    slw_cuda_transport transport SLW_ZERO;
    /** If not 0, the rank takes its current GPU. Otherwise it takes the one that slw_topology_place() gives
     *  it among those that it can see, and makes that current. */
    int use_current_device SLW_ZERO;
} slw_cuda_options;

#define SLW_CUDA_OPTIONS(...) SLW_OPTIONS(slw_cuda_options, __VA_ARGS__)

/** Lets a communicator over MPI or a custom transport take device pointers too. Collective.
 *
 *  If any rank lacks a GPU, or NCCL where that is asked for, all fail alike, and host buffers still work. */
SLW_API slw_status slw_comm_attach_cuda(slw_comm *comm, const slw_cuda_options *options);

/** Start it as SLW_CUDA_INFO_INIT. */
typedef struct slw_cuda_info {
    size_t struct_size;
    int device SLW_ZERO;                   /**< As cudaSetDevice() takes it. */
    slw_cuda_transport transport SLW_ZERO; /**< Never SLW_CUDA_AUTO. */
} slw_cuda_info;

#define SLW_CUDA_INFO_INIT {.struct_size = sizeof(slw_cuda_info)}

/** @return SLW_ERR_ARG if the communicator has no GPU. */
SLW_API slw_status slw_comm_get_cuda_info(const slw_comm *comm, slw_cuda_info *info);

/** Waits for the communicator's calls and for `stream`, where graphs that hold calls may be running.
 *
 *  Unlike cudaStreamSynchronize(), it gives up on an error of NCCL's, or once the communicator's timeout has
 *  passed. Then the calls that had not finished leave their residuals as they were. */
SLW_API slw_status slw_comm_synchronize(slw_comm *comm, void *stream);

/** Ends a communicator's use of NCCL, and tells how its calls ended. Only slw_comm_destroy() should follow.
 *
 *  It waits for the enqueued calls, and then until NCCL has delivered what they sent, each within the
 *  communicator's timeout. NCCL may also wait for the node's other ranks to close, so ranks should do this
 *  together. Destroy the graphs that hold calls first.
 *
 *  slw_comm_destroy() does the same, and so does exit(0) for a communicator that is still open, but those can
 *  report a failure only on stderr. An exit with another status abandons the calls.
 *
 *  @return The communicator's failure, unless an earlier call or wait has already returned one. SLW_OK for a
 *  staged communicator, which enqueues nothing. */
SLW_API slw_status slw_comm_finish(slw_comm *comm);

/** Gives up the unfinished calls over NCCL, so that slw_comm_destroy() need not wait for them.
 *
 *  It waits for no peer, and any thread may call it while another is in a call or a wait. The calls' outputs
 *  are undefined, and their residuals stay as they were. Later calls and waits give SLW_ERR_TRANSPORT. An
 *  ncclComm_t of the caller's stays stuck until the caller aborts it. Staged calls are not affected. */
SLW_API slw_status slw_comm_abort(slw_comm *comm);

/** slw_encode() for `src` on a GPU, after the work on `call->stream`. The frame is in host memory, and is
 *  complete on return. Each GPU keeps the scratch memory of its largest frame. */
SLW_API slw_status slw_cuda_encode(const void *src, size_t count, slw_dtype dtype, void *frame,
                                   size_t capacity, size_t *size, const slw_call *call);

/** slw_decode() for `dst` on a GPU, after the work on `stream`. It is complete on return. */
SLW_API slw_status slw_cuda_decode(const void *frame, size_t size, void *dst, size_t count, slw_dtype dtype,
                                   void *stream);

SLW_END_DECLS

#endif

#if defined(SLIMWIRE_MPI_H) && !defined(SLIMWIRE_CUDA_MPI_H)
#define SLIMWIRE_CUDA_MPI_H

/** slw_comm_from_mpi(), then slw_comm_attach_cuda(). It is inline so that `slimwire-cuda` needs no MPI. */
static inline slw_status slw_comm_from_mpi_cuda(MPI_Comm mpi, const slw_comm_options *options,
                                                const slw_cuda_options *cuda_options, slw_comm **comm)
{
    slw_status status = slw_comm_from_mpi(mpi, options, comm);
    if (status != SLW_OK)
        return status;
    status = slw_comm_attach_cuda(*comm, cuda_options);
    if (status != SLW_OK) {
        slw_comm_destroy(*comm);
        *comm = NULL;
    }
    return status;
}

#endif
