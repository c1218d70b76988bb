/* Replaces the Fortran entry points that an MPI library implements by calling PMPI_ functions directly, which
 * would bypass this library's C wrappers.
 *
 * All arguments are passed by reference. An mpi_f08 handle is a derived type that holds only the mpif.h
 * integer, and its `ierror` is optional, so one function serves mpif.h, `use mpi` and `use mpi_f08`. */
#include "pmpi/pmpi.h"

#define ALIAS(name, function) SLW_API extern __typeof__(function)(name) __attribute__((alias(#function)))

/* Compilers differ in how they spell an external name. */
#define EXPORT(lower, upper, function)                                                                       \
    ALIAS(lower, function);                                                                                  \
    ALIAS(lower##_, function);                                                                               \
    ALIAS(lower##__, function);                                                                              \
    ALIAS(upper, function);                                                                                  \
    ALIAS(lower##_f08_, function)

static void set_error(MPI_Fint *ierror, int code)
{
    if (ierror)
        *ierror = code;
}

static void finalize(MPI_Fint *ierror)
{
    set_error(ierror, MPI_Finalize());
}

#ifndef OPEN_MPI

/* MPICH's other bindings that matter here call the C functions. */
ALIAS(mpi_finalize_f08_, finalize);

#else

EXPORT(mpi_finalize, MPI_FINALIZE, finalize);

/* Fortran's MPI_IN_PLACE is the address of a common block, which Open MPI defines in one of these ways. */
extern MPI_Fint mpi_fortran_in_place __attribute__((weak)), mpi_fortran_in_place_ __attribute__((weak)),
    mpi_fortran_in_place__ __attribute__((weak)), MPI_FORTRAN_IN_PLACE __attribute__((weak));
extern MPI_Fint mpi_fortran_bottom __attribute__((weak)), mpi_fortran_bottom_ __attribute__((weak)),
    mpi_fortran_bottom__ __attribute__((weak)), MPI_FORTRAN_BOTTOM __attribute__((weak));

static void *to_c(void *buffer)
{
    if (!buffer)
        return NULL;
    if (buffer == &mpi_fortran_in_place || buffer == &mpi_fortran_in_place_ ||
        buffer == &mpi_fortran_in_place__ || buffer == &MPI_FORTRAN_IN_PLACE)
        return MPI_IN_PLACE;
    if (buffer == &mpi_fortran_bottom || buffer == &mpi_fortran_bottom_ || buffer == &mpi_fortran_bottom__ ||
        buffer == &MPI_FORTRAN_BOTTOM)
        return MPI_BOTTOM;
    return buffer;
}

static void allreduce(void *send, void *recv, const MPI_Fint *count, const MPI_Fint *type, const MPI_Fint *op,
                      const MPI_Fint *comm, MPI_Fint *ierror)
{
    set_error(ierror, MPI_Allreduce(to_c(send), to_c(recv), *count, PMPI_Type_f2c(*type), PMPI_Op_f2c(*op),
                                    PMPI_Comm_f2c(*comm)));
}

EXPORT(mpi_allreduce, MPI_ALLREDUCE, allreduce);

#ifdef MPI_SESSION_NULL

static void session_init(const MPI_Fint *info, const MPI_Fint *handler, MPI_Fint *session, MPI_Fint *ierror)
{
    MPI_Session made;
    int code = MPI_Session_init(PMPI_Info_f2c(*info), PMPI_Errhandler_f2c(*handler), &made);
    if (code == MPI_SUCCESS)
        *session = PMPI_Session_c2f(made);
    set_error(ierror, code);
}

static void session_finalize(MPI_Fint *session, MPI_Fint *ierror)
{
    /* Convert the null handle first: that needs MPI, which finalizing the session may shut down. */
    MPI_Fint null = PMPI_Session_c2f(MPI_SESSION_NULL);
    MPI_Session ending = PMPI_Session_f2c(*session);
    int code = MPI_Session_finalize(&ending);
    if (code == MPI_SUCCESS)
        *session = null;
    set_error(ierror, code);
}

EXPORT(mpi_session_init, MPI_SESSION_INIT, session_init);
EXPORT(mpi_session_finalize, MPI_SESSION_FINALIZE, session_finalize);

#endif
#endif
