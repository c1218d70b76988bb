if(SLW_HAVE_MPI)
  add_executable(time_allreduce time_allreduce.c)
  target_link_libraries(time_allreduce PRIVATE MPI::MPI_C m)
endif()
