! An MPI program that knows nothing of slimwire. Its argument says whether its large sums of 32-bit reals should
! be "compressed", to bfloat16, in which 1 + 2^-12 is 1.
program sums
#if defined(USE_MPI_F08)
    use mpi_f08
#elif defined(USE_MPI)
    use mpi
#endif
    implicit none
#ifdef MPIF_H
    include 'mpif.h'
#endif
#ifdef USE_MPI_F08
    type(MPI_Datatype) :: six_digits
#else
    integer :: six_digits
#endif
    integer, parameter :: n = 100000
    real, parameter :: term = 1 + 2.0**(-12)
    real, save :: mine(n) = term, total(n)
    double precision, save :: doubles(n) = term
    integer, save :: counts(n) = 4097
    character(16) :: fate
    real :: large_sum
    integer :: ranks, ierror

    call MPI_Init(ierror)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
    call get_command_argument(1, fate)
    large_sum = ranks * merge(1.0, term, fate == 'compressed')

    ierror = -1
    call MPI_Allreduce(mine, total, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, ierror)
    call require(ierror == MPI_SUCCESS .and. all(total == large_sum), 'MPI_REAL')

    total = term
#ifdef USE_MPI_F08
    call MPI_Allreduce(MPI_IN_PLACE, total, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD)
#else
    call MPI_Allreduce(MPI_IN_PLACE, total, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, ierror)
#endif
    call require(all(total == large_sum), 'MPI_IN_PLACE')

    total = 0
    call MPI_Allreduce(mine, total, n, MPI_REAL4, MPI_SUM, MPI_COMM_WORLD, ierror)
    call require(all(total == large_sum), 'MPI_REAL4')

    total = 0
    call MPI_Type_create_f90_real(6, MPI_UNDEFINED, six_digits, ierror)
    call MPI_Allreduce(mine, total, n, six_digits, MPI_SUM, MPI_COMM_WORLD, ierror)
    call require(all(total == large_sum), 'a real of six digits')

    total = term
    call MPI_Allreduce(MPI_IN_PLACE, total, 100, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, ierror)
    call require(all(total(:100) == ranks * term), 'a small sum')

    call MPI_Allreduce(mine, total, n, MPI_REAL, MPI_MAX, MPI_COMM_WORLD, ierror)
    call require(all(total == term), 'MPI_MAX')

    call MPI_Allreduce(MPI_IN_PLACE, doubles, n, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierror)
    call require(all(doubles == ranks * term), 'MPI_DOUBLE_PRECISION')

    call MPI_Allreduce(MPI_IN_PLACE, counts, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
    call require(all(counts == ranks * 4097), 'MPI_INTEGER')

    call MPI_Finalize(ierror)

contains

    subroutine require(holds, what)
        logical, intent(in) :: holds
        character(*), intent(in) :: what
        if (holds) return
        print *, 'wrong result: ', what
        call MPI_Abort(MPI_COMM_WORLD, 1, ierror)
    end subroutine

end program
