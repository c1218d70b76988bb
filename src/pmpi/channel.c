/* Attaches an slw_pmpi_channel to each of the program's communicators, as an MPI attribute that duplicates do
 * not inherit. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include <slimwire/mpi.h>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/util.h"
#include "pmpi/pmpi.h"

static const slw_pmpi_channel bypass = {0};
static pthread_mutex_t key_lock = PTHREAD_MUTEX_INITIALIZER;
static int key = MPI_KEYVAL_INVALID;

static int destroy(MPI_Comm mpi, int keyval, void *attribute, void *extra)
{
    (void)mpi, (void)keyval, (void)extra;
    slw_pmpi_channel *channel = attribute;
    slw_comm_destroy(channel->comm);
    free(channel);
    return MPI_SUCCESS;
}

static int get_key(void)
{
    pthread_mutex_lock(&key_lock);
    if (key == MPI_KEYVAL_INVALID)
        PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, destroy, &key, NULL);
    int current = key;
    pthread_mutex_unlock(&key_lock);
    return current;
}

static slw_pmpi_channel *find(MPI_Comm mpi)
{
    void *attribute = NULL;
    int found = 0;
    PMPI_Comm_get_attr(mpi, get_key(), (void *)&attribute, &found);
    return found ? attribute : NULL;
}

/* Checks that all ranks have the same codec list. Otherwise they could disagree on which calls to pass to
 * MPI, and deadlock. */
static slw_status agree(MPI_Comm mpi, const char *codec, slw_pmpi_channel *channel)
{
    int hash = (int)(slw_hash_text(0, codec) >> 33);
    int largest[] = {hash, -hash, slw_pmpi_gpu_has_driver()};
    if (PMPI_Allreduce(MPI_IN_PLACE, largest, SLW_COUNT_OF(largest), MPI_INT, MPI_MAX, mpi) != MPI_SUCCESS)
        return slw_fail(SLW_ERR_TRANSPORT, "the ranks could not compare their settings");
    if (largest[0] != -largest[1])
        return slw_fail(SLW_ERR_MISMATCH, "another rank has a different SLW_CODEC");
    channel->has_gpu = largest[2];
    return SLW_OK;
}

static slw_status join(MPI_Comm mpi, const char *codec, slw_pmpi_channel *channel)
{
    int rank, ranks;
    PMPI_Comm_rank(mpi, &rank);
    PMPI_Comm_size(mpi, &ranks);
    if (rank == 0)
        slw_log("joining %d ranks; each must have this library preloaded, and SLW_CODEC set", ranks);

    /* Unlike a duplicate, a split does not run the callbacks of the program's attributes. */
    MPI_Comm bare;
    if (PMPI_Comm_split(mpi, 0, rank, &bare) != MPI_SUCCESS)
        return slw_fail(SLW_ERR_TRANSPORT, "MPI could not make another communicator");
    slw_status status = agree(bare, codec, channel);
    if (status == SLW_OK)
        status = slw_pmpi_codec_check(codec);
    if (status == SLW_OK)
        status = slw_comm_from_mpi(bare, SLW_COMM_OPTIONS(.timeout_seconds = INFINITY), &channel->comm);
    PMPI_Comm_free(&bare);
    return status;
}

slw_status slw_pmpi_channel_get(MPI_Comm mpi, const char *codec, const slw_pmpi_channel **channel)
{
    int is_inter = 1, ranks = 1;
    PMPI_Comm_test_inter(mpi, &is_inter);
    PMPI_Comm_size(mpi, &ranks);
    *channel = is_inter || ranks == 1 ? &bypass : find(mpi);
    if (*channel)
        return SLW_OK;

    slw_pmpi_channel *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a communicator");
    slw_status status = join(mpi, codec, fresh);
    if (status == SLW_OK && PMPI_Comm_set_attr(mpi, get_key(), fresh) != MPI_SUCCESS)
        status = slw_fail(SLW_ERR_TRANSPORT, "MPI could not set an attribute on the communicator");
    if (status == SLW_OK)
        *channel = fresh;
    else
        destroy(mpi, MPI_KEYVAL_INVALID, fresh, NULL);
    return status;
}

void slw_pmpi_channel_drop(MPI_Comm mpi)
{
    if (find(mpi))
        PMPI_Comm_delete_attr(mpi, get_key());
}

void slw_pmpi_channels_forget(void)
{
    pthread_mutex_lock(&key_lock);
    if (key != MPI_KEYVAL_INVALID)
        PMPI_Comm_free_keyval(&key);
    pthread_mutex_unlock(&key_lock);
}
