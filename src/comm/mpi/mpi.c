/* The transport over MPI. */
#include <slimwire/mpi.h>

#include <stdbool.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/util.h"

/* Reading the clock costs about as much as MPI_Test(), so a wait reads it only once in this many tests. */
enum { TESTS_PER_CLOCK = 64 };

/* MPI_Iprobe() may miss a message that has arrived: over UCX, Open MPI polls the network in only one call in
 * 100. */
enum { PROBES = 256 };

struct transfer {
    MPI_Request request;
    bool is_send;
    struct transfer *next, *next_spare;
};

struct context {
    MPI_Comm comm;
    struct transfer *all, *spare;
};

static slw_status check(int code, const char *function)
{
    if (code == MPI_SUCCESS)
        return SLW_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return slw_fail(SLW_ERR_TRANSPORT, "%s failed: %s", function, text);
}

static slw_status take(struct context *context, bool is_send, void **handle)
{
    struct transfer *transfer = context->spare;
    if (transfer) {
        context->spare = transfer->next_spare;
    } else {
        transfer = malloc(sizeof *transfer);
        if (!transfer)
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate an MPI request");
        transfer->next = context->all;
        context->all = transfer;
    }
    transfer->request = MPI_REQUEST_NULL;
    transfer->is_send = is_send;
    *handle = transfer;
    return SLW_OK;
}

static slw_status post_send(void *opaque, const void *data, size_t size, int peer, int tag, void **handle)
{
    struct context *context = opaque;
    SLW_TRY(take(context, true, handle));
    struct transfer *transfer = *handle;
    return check(MPI_Isend(data, (int)size, MPI_BYTE, peer, tag, context->comm, &transfer->request),
                 "MPI_Isend");
}

static slw_status post_recv(void *opaque, void *data, size_t size, int peer, int tag, void **handle)
{
    struct context *context = opaque;
    SLW_TRY(take(context, false, handle));
    struct transfer *transfer = *handle;
    return check(MPI_Irecv(data, (int)size, MPI_BYTE, peer, tag, context->comm, &transfer->request),
                 "MPI_Irecv");
}

static slw_status test_transfer(void *opaque, void *handle, int *done)
{
    struct context *context = opaque;
    struct transfer *transfer = handle;
    SLW_TRY(check(MPI_Test(&transfer->request, done, MPI_STATUS_IGNORE), "MPI_Test"));
    if (*done) {
        transfer->next_spare = context->spare;
        context->spare = transfer;
    }
    return SLW_OK;
}

static slw_status wait_transfer(void *context, void *handle, double seconds)
{
    for (double start = 0;;) {
        for (int i = 0, done; i < TESTS_PER_CLOCK; i++) {
            SLW_TRY(test_transfer(context, handle, &done));
            if (done)
                return SLW_OK;
        }
        double now = slw_now();
        if (start == 0)
            start = now;
        if (now - start > seconds)
            return SLW_ERR_TIMEOUT;
    }
}

/* A peer may have sent messages for a call that this rank never made, and then given up. */
static bool has_unread_messages(MPI_Comm comm)
{
    int found = 0;
    for (int i = 0; i < PROBES && !found; i++)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
    return found;
}

static void close_context(void *opaque, int failed)
{
    struct context *context = opaque;
    int finalized;
    MPI_Finalized(&finalized);
    for (struct transfer *transfer = context->all, *next; transfer; transfer = next) {
        next = transfer->next;
        if (!finalized && transfer->request != MPI_REQUEST_NULL && !transfer->is_send)
            MPI_Cancel(&transfer->request);
        if (!finalized && transfer->request != MPI_REQUEST_NULL)
            MPI_Request_free(&transfer->request);
        free(transfer);
    }
    /* If messages may still arrive, leak the communicator. Otherwise MPI could reuse its context ID, and
     * deliver them to a new communicator. */
    if (!finalized && !failed && !has_unread_messages(context->comm))
        MPI_Comm_free(&context->comm);
    free(context);
}

static bool is_usable(MPI_Comm mpi)
{
    int initialized, finalized;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
#ifdef MPI_SESSION_NULL
    /* Without MPI_Init, any other communicator comes from a session. */
    initialized |= mpi != MPI_COMM_WORLD && mpi != MPI_COMM_SELF;
#else
    (void)mpi;
#endif
    return initialized && !finalized;
}

static slw_status check_thread_level(const slw_comm_options *options)
{
    int level = MPI_THREAD_MULTIPLE;
    if (options && options->struct_size > offsetof(slw_comm_options, progress_thread) &&
        options->progress_thread)
        SLW_TRY(check(MPI_Query_thread(&level), "MPI_Query_thread"));
    if (level < MPI_THREAD_MULTIPLE)
        return slw_fail(SLW_ERR_UNSUPPORTED, "a progress thread needs MPI_THREAD_MULTIPLE; start MPI with "
                                             "MPI_Init_thread(), and ask for that");
    return SLW_OK;
}

slw_status slw_comm_from_mpi(MPI_Comm mpi, const slw_comm_options *options, slw_comm **comm)
{
    SLW_REQUIRE(comm);
    *comm = NULL;
    if (!is_usable(mpi))
        return slw_fail(SLW_ERR_ARG, "slw_comm_from_mpi() must come between MPI_Init and MPI_Finalize");
    if (mpi == MPI_COMM_NULL)
        return slw_fail(SLW_ERR_ARG, "the MPI communicator is MPI_COMM_NULL");
    int is_inter;
    SLW_TRY(check(MPI_Comm_test_inter(mpi, &is_inter), "MPI_Comm_test_inter"));
    if (is_inter)
        return slw_fail(SLW_ERR_ARG, "the MPI communicator is an intercommunicator; merge it first");

    SLW_TRY(check_thread_level(options));

    MPI_Comm own;
    SLW_TRY(check(MPI_Comm_dup(mpi, &own), "MPI_Comm_dup"));
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    struct context *context = calloc(1, sizeof *context);
    if (!context) {
        MPI_Comm_free(&own);
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate an MPI transport");
    }
    context->comm = own;
    slw_transport transport = {.struct_size = sizeof transport,
                               .context = context,
                               .send = post_send,
                               .recv = post_recv,
                               .wait = wait_transfer,
                               .test = test_transfer,
                               .close = close_context};
    MPI_Comm_rank(own, &transport.rank);
    MPI_Comm_size(own, &transport.ranks);
    return slw_comm_from_transport(&transport, options, comm);
}
