/* The preload library, which stands between a program and MPI_Allreduce. See docs/preload.md. */
#ifndef SLW_PMPI_PMPI_H
#define SLW_PMPI_PMPI_H

#include <stdbool.h>

#include <mpi.h>

#include <slimwire/comm.h>

/* Whether SLW_CODEC is set, and MPI_Finalize has not begun. */
bool slw_pmpi_is_on(void);

/* The codecs that the text of SLW_CODEC stands for here. */
const char *slw_pmpi_codec_resolve(const char *text);

/* Refuses a list that has a codec which cannot work without error feedback. */
slw_status slw_pmpi_codec_check(const char *list);

/* What is kept for one of the program's communicators, until the program frees it. */
typedef struct slw_pmpi_channel {
    slw_comm *comm; /* NULL if every call goes to MPI. */
    bool has_gpu;   /* Some rank's machine has the CUDA driver. */
} slw_pmpi_channel;

/* The first call on a communicator is collective. Threads may call at once on different communicators. */
slw_status slw_pmpi_channel_get(MPI_Comm mpi, const char *codec, const slw_pmpi_channel **channel);

/* Frees the channel of `mpi`, if it has one. */
void slw_pmpi_channel_drop(MPI_Comm mpi);

/* Call when MPI shuts down but may be started again, since its communicators and attribute keys do not
 * survive that. */
void slw_pmpi_channels_forget(void);

bool slw_pmpi_gpu_has_driver(void);
bool slw_pmpi_gpu_holds(const void *buffer);

/* The totals for the summary that SLW_LOG prints when MPI ends. */
void slw_pmpi_count_call(void);
void slw_pmpi_count_compressed(const slw_comm *comm, size_t count, uint64_t wire_bytes);
void slw_pmpi_log_savings(int world_rank);

#endif
