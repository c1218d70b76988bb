target_sources(slimwire_objects PRIVATE
  alltoallv.c barrier.c codec_list.c collectives.c comm.c explain.c job.c layout.c price.c select.c selector.c
  status.c
  host/greeting.c host/progress.c host/queue.c host/run.c host/wait.c
  plan/algorithm.c plan/direct.c plan/gather.c plan/hierarchical.c plan/plan.c plan/pipeline.c plan/tree.c
  plan/twoshot.c
  probe/bandwidth.c probe/codecs.c probe/links.c probe/probe.c)

if(SLW_HAVE_MPI)
  # With these, a plain compiler can build against the package, and not only mpicc.
  list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_cflags)
  list(JOIN mpi_cflags " " mpi_cflags)
  list(JOIN MPI_C_LIBRARIES " " mpi_libs)
  slw_add_library(slimwire_mpi EXPORT mpi REQUIRES slimwire CFLAGS "${mpi_cflags}" LIBS "${mpi_libs}")
  target_sources(slimwire_mpi_objects PRIVATE mpi/mpi.c)
  target_link_libraries(slimwire_mpi_objects PUBLIC MPI::MPI_C)
  target_link_libraries(slimwire_mpi PUBLIC slimwire $<BUILD_INTERFACE:MPI::MPI_C>)
  target_link_libraries(slimwire_mpi_internal PUBLIC slimwire_internal)
endif()
