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
