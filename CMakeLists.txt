cmake_minimum_required(VERSION 3.22)

file(STRINGS include/slimwire/core.h version_lines REGEX "#define SLW_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version_lines}")
list(JOIN version . version)
if(SKBUILD)
  include(python/CheckCompiler.cmake)
endif()
project(slimwire VERSION ${version} LANGUAGES C
        DESCRIPTION "Compressed collectives for links too slow for the job")

option(SLW_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(SLW_WITH_MPI "Build the MPI parts, if MPI is found" ON)
option(SLW_WITH_HWLOC "Build the topology parts, if hwloc is found" ON)
option(SLW_WITH_CUDA "Build the GPU parts, if the CUDA Toolkit is found" ON)
option(SLW_WERROR "Treat warnings as errors" OFF)
set(SLW_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Libraries.cmake)

slw_add_library(slimwire EXPORT slimwire)
target_link_libraries(slimwire_objects PUBLIC slw_jansson Threads::Threads m)

foreach(part src/core src/codec src/packed src/link src/comm src/sched src/sample src/decode cuda src/pmpi src/cli bench launch python)
  add_subdirectory(${part})
endforeach()

if(SLW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

slw_install_package()
