/* Intercepts MPI 4's sessions. If a program has not called MPI_Init, MPI shuts down when its last session
 * ends, but may start again. Open MPI 5 has sessions although its MPI_VERSION is 3, so test for
 * MPI_SESSION_NULL instead. */
#include <stdatomic.h>

#include "pmpi/pmpi.h"

#ifdef MPI_SESSION_NULL

static atomic_int sessions;

SLW_API int MPI_Session_init(MPI_Info info, MPI_Errhandler errhandler, MPI_Session *session)
{
    int code = PMPI_Session_init(info, errhandler, session);
    sessions += code == MPI_SUCCESS;
    return code;
}

static void log_savings(MPI_Session session)
{
    MPI_Group world;
    int rank;
    if (PMPI_Group_from_session_pset(session, "mpi://WORLD", &world) != MPI_SUCCESS)
        return;
    PMPI_Group_rank(world, &rank);
    PMPI_Group_free(&world);
    slw_pmpi_log_savings(rank);
}

SLW_API int MPI_Session_finalize(MPI_Session *session)
{
    int has_world;
    PMPI_Initialized(&has_world);
    if (session && *session != MPI_SESSION_NULL && --sessions == 0 && !has_world && slw_pmpi_is_on()) {
        log_savings(*session);
        slw_pmpi_channels_forget();
    }
    return PMPI_Session_finalize(session);
}

#endif
