/** @file
 *  Communicators over MPI.
 *
 *  slimwire uses MPI only to send and receive bytes, so it needs no CUDA-aware or otherwise special build of
 *  it. Open MPI and MPICH both work; build slimwire with the one that the program uses. Link with
 *  `slimwire-mpi` (pkg-config) or `slimwire::mpi` (CMake). */
#ifndef SLIMWIRE_MPI_H
#define SLIMWIRE_MPI_H

#include <mpi.h>

#include <slimwire/slimwire.h>

SLW_BEGIN_DECLS

/** Makes a communicator with the ranks of the intracommunicator `mpi`. Collective.
 *
 *  It works on a duplicate, so its messages never meet the caller's. Destroy it before MPI_Finalize,
 *  or before MPI_Session_finalize if `mpi` comes from a session.
 *  Its calls are MPI calls, so the thread level given to MPI_Init_thread holds for them too.
 *  If a peer has died or hangs, MPI_Finalize waits for it: after SLW_ERR_TIMEOUT, prefer MPI_Abort. */
SLW_API slw_status slw_comm_from_mpi(MPI_Comm mpi, const slw_comm_options *options, slw_comm **comm);

SLW_END_DECLS

#endif
