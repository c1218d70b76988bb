if(NOT TARGET slimwire_pmpi)
  return()
endif()

add_executable(test_pmpi_program program.c)
target_link_libraries(test_pmpi_program PRIVATE MPI::MPI_C Threads::Threads m)

add_library(test_pmpi_driver SHARED driver.c)
set_target_properties(test_pmpi_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
                                                  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

slw_add_script_test(pmpi preload.sh $<TARGET_FILE:slimwire_pmpi> $<TARGET_FILE:test_pmpi_program>
                    $<TARGET_FILE:test_pmpi_driver>)

add_executable(test_pmpi_sessions sessions.c)
target_link_libraries(test_pmpi_sessions PRIVATE MPI::MPI_C)
slw_add_script_test(pmpi_sessions sessions.sh $<TARGET_FILE:slimwire_pmpi> $<TARGET_FILE:test_pmpi_sessions>)

# The script compiles, with the wrapper beside this MPI's C one, so that the project needs no Fortran.
string(REGEX REPLACE "mpicc([^/]*)$" "mpif90\\1" fortran_wrapper "${MPI_C_COMPILER}")
slw_add_script_test(pmpi_fortran fortran.sh $<TARGET_FILE:slimwire_pmpi> ${fortran_wrapper})
