if(NOT SLW_HAVE_CUDA)
  return()
endif()

option(SLW_DEVICE_TESTS "Build the CUDA tests for a real GPU too" OFF)

enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/emulated)
add_subdirectory(emu)

# Gives `target` the sources, with each .cu file built by the host compiler for the emulator.
function(slw_emulate_sources target)
  foreach(source ${ARGN})
    get_filename_component(source ${source} ABSOLUTE)
    if(source MATCHES "\\.cu$")
      file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
      set(wrapper ${PROJECT_BINARY_DIR}/generated/emulated/${name}.cpp)
      file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"cuda/emu/device.h\"\n#include \"${source}\"\n")
      set(source ${wrapper})
    endif()
    target_sources(${target} PRIVATE ${source})
  endforeach()
  # Kernels read bytes as vectors, as nvcc allows, and carry its pragmas.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-strict-aliasing -Wno-unknown-pragmas>)
endfunction()

get_property(sources GLOBAL PROPERTY SLW_CUDA_SOURCES)
add_library(slimwire_cuda_emulated STATIC)
slw_emulate_sources(slimwire_cuda_emulated ${sources})
target_include_directories(slimwire_cuda_emulated PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(slimwire_cuda_emulated PUBLIC cuda_emulator slimwire_internal ${CMAKE_DL_LIBS})
if(NCCL_INCLUDE_DIR)
  target_include_directories(slimwire_cuda_emulated SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
  add_dependencies(slimwire_cuda_emulated nccl_double)
endif()

# What the Python tests open in place of libslimwire_cuda.
add_library(slimwire_cuda_module MODULE $<TARGET_OBJECTS:slimwire_cuda_emulated>)
target_include_directories(slimwire_cuda_module PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(slimwire_cuda_module PRIVATE cuda_emulator slimwire $<TARGET_FILE:slimwire_internal> ${CMAKE_DL_LIBS})
add_dependencies(slimwire_cuda_module slimwire_cuda_emulated slimwire_internal)
set_target_properties(slimwire_cuda_module PROPERTIES EXCLUDE_FROM_ALL ON)

add_library(gpu_support_emulated STATIC gpu.c ranks.c)
target_link_libraries(gpu_support_emulated PUBLIC slimwire_cuda_emulated test_support)
if(SLW_DEVICE_TESTS AND SLW_HAVE_CUDA_LIBRARY)
  add_library(gpu_support STATIC gpu.c ranks.c)
  target_link_libraries(gpu_support PUBLIC slimwire_cuda_internal test_support)
endif()

# slw_add_cuda_test(<name> SOURCES ... [EMULATED_ONLY])
#
# Adds cuda_<name>, labelled `cuda`, on the emulator. With SLW_DEVICE_TESTS, also adds device_<name>, labelled
# `device`, on the real runtime.
function(slw_add_cuda_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg EMULATED_ONLY "" SOURCES)
  slw_add_test(cuda_${name} LIBRARIES gpu_support_emulated LABELS cuda)
  slw_emulate_sources(test_cuda_${name} ${arg_SOURCES})
  set_tests_properties(cuda_${name} PROPERTIES
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  if(TARGET gpu_support AND NOT arg_EMULATED_ONLY)
    slw_add_test(device_${name} SOURCES ${arg_SOURCES} LIBRARIES gpu_support LABELS device)
    target_compile_options(test_device_${name} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-fmad=false>)
  endif()
endfunction()

foreach(part comm compiler decode doubles kernels sample)
  add_subdirectory(${part})
  get_directory_property(targets DIRECTORY ${part} BUILDSYSTEM_TARGETS)
  list(APPEND emulated ${targets})
  list(APPEND device ${targets})
endforeach()

# What ./dev gpu-check runs, with and without --emulated.
if(TARGET gpu_support)
  list(FILTER device INCLUDE REGEX "^test_device_")
  list(FILTER emulated EXCLUDE REGEX "^test_device_")
  add_custom_target(gpu_check_device)
  add_dependencies(gpu_check_device ${device} faulty_kernels slimwire_cuda slimwire-bench-kernels
                   slimwire-bench-sampler slimwire-bench-call free_link slimwire_cli slimwire_python)
  if(TARGET slimwire_cli_mpi)
    add_dependencies(gpu_check_device slimwire_cli_mpi)
  endif()
  add_custom_target(gpu_check_emulated)
  add_dependencies(gpu_check_emulated ${emulated} slimwire_cuda slimwire_cli slimwire_python)
endif()
