add_library(comm_trial STATIC oracle.c trial.c)
target_link_libraries(comm_trial PUBLIC codec_support)

foreach(name accuracy calls collectives disagreement faults memory selection)
  slw_add_test(comm_${name} SOURCES ${name}.c LIBRARIES comm_trial LABELS threads)
endforeach()
target_link_options(test_comm_memory PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=free)
slw_add_script_test(comm_commands commands.sh)

if(SLW_HAVE_MPI)
  slw_add_test(comm_mpi SOURCES mpi.c LIBRARIES comm_trial slimwire_mpi_internal LABELS mpi RANKS 1 3)
endif()

if(SLW_HAVE_MPI AND NOT SLW_SANITIZE)
  slw_add_test(comm_huge SOURCES huge.c LIBRARIES slimwire_mpi_internal LABELS mpi RANKS 2)

  add_executable(test_comm_netlab netlab.c)
  target_link_libraries(test_comm_netlab PRIVATE comm_trial slimwire_mpi_internal)
  foreach(fault killed crashed stopped cut_off lossy slowed)
    slw_add_script_test(comm_netlab_${fault} netlab.sh $<TARGET_FILE:test_comm_netlab> ${fault})
    set_tests_properties(comm_netlab_${fault} PROPERTIES LABELS netlab PROCESSORS 2)
  endforeach()
endif()
