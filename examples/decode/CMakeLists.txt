if(TARGET slimwire::mpi)
  add_executable(decode_worker decode_worker.c)
  target_link_libraries(decode_worker PRIVATE slimwire::mpi MPI::MPI_C m)
endif()
