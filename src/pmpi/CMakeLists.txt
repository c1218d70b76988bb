if(NOT TARGET slimwire_mpi_internal)
  return()
endif()

# It carries a hidden copy of the library, so it is one file to deploy, and cannot clash with a program's own.
add_library(slimwire_pmpi SHARED channel.c codec.c fortran.c gpu.c pmpi.c savings.c sessions.c)
target_link_libraries(slimwire_pmpi PRIVATE slimwire_mpi_internal ${CMAKE_DL_LIBS})
target_link_options(slimwire_pmpi PRIVATE LINKER:--exclude-libs,ALL)
if(NOT SLW_SANITIZE)
  target_link_options(slimwire_pmpi PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(slimwire_pmpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS slimwire_pmpi)
