# Code that several commands share.
add_library(slimwire_cli_common STATIC
  cli.c compress.c confidences.c link_table.c npy.c tensor.c tensor_file.c)
target_include_directories(slimwire_cli_common PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(slimwire_cli_common PUBLIC slimwire_internal)

# slw_add_program(<target> <name> <source>...)
function(slw_add_program target name)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE slimwire_cli_common)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  install(TARGETS ${target})
endfunction()

slw_add_program(slimwire_cli slimwire
  bind.c codecs.c encode.c explain.c import.c inspect.c inspect_table.c main.c model_folder.c sample.c schedule.c
  topology.c)

if(SLW_HAVE_MPI)
  slw_add_program(slimwire_cli_mpi slimwire-mpi main.c probe.c)
  target_compile_definitions(slimwire_cli_mpi PRIVATE CLI_WITH_MPI)
  target_link_libraries(slimwire_cli_mpi PRIVATE slimwire_mpi_internal)
  add_dependencies(slimwire_cli slimwire_cli_mpi)
  if(TARGET slimwire_cuda_internal)
    target_compile_definitions(slimwire_cli_mpi PRIVATE CLI_WITH_CUDA)
    target_link_libraries(slimwire_cli_mpi PRIVATE slimwire_cuda_internal)
    set_target_properties(slimwire_cli_mpi PROPERTIES LINKER_LANGUAGE C)
  endif()
endif()
