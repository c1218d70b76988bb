set(sources check.c collectives.c command.c host.c measure.c table.c together.c)
list(TRANSFORM sources PREPEND collective/)
slw_add_command("bench allreduce" bench_allreduce "Time and check a collective against MPI's own" MPI
                SOURCES ${sources})
foreach(name reduce_scatter allgather alltoall broadcast sendrecv)
  slw_add_command("bench ${name}" bench_${name} "The same, for ${name}" MPI)
endforeach()
