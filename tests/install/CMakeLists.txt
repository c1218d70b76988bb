# A program built without a sanitizer cannot load libraries built with one.
if(TARGET slimwire::mpi AND NOT SLW_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  slw_add_script_test(install install.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_PREFIX}
                      ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR} ${MPI_C_COMPILER})
endif()
