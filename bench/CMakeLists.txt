target_sources(slimwire_cli_common PRIVATE common/input.c common/options.c common/output.c common/timing.c)
target_sources(slimwire_cli PRIVATE codec/command.c codec/measure.c sample/baselines.c sample/sample.c sched.c)

if(TARGET slimwire_cli_mpi)
  target_sources(slimwire_cli_mpi PRIVATE
    collective/check.c collective/collectives.c collective/command.c collective/host.c collective/measure.c
    collective/table.c collective/together.c decode.c)
  if(TARGET slimwire_cuda_internal)
    target_sources(slimwire_cli_mpi PRIVATE collective/cuda.c)
  endif()
endif()

set(SLW_LLAMA_PREFIX "" CACHE PATH "Where llama.cpp is installed, to time it in `slimwire bench sample`")
if(SLW_LLAMA_PREFIX)
  find_library(SLW_LLAMA_LIBRARY llama PATHS ${SLW_LLAMA_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
  target_sources(slimwire_cli PRIVATE sample/llama.c)
  target_link_libraries(slimwire_cli PRIVATE ${SLW_LLAMA_LIBRARY})
  set_source_files_properties(sample/llama.c TARGET_DIRECTORY slimwire_cli
                              PROPERTIES COMPILE_OPTIONS "-isystem;${SLW_LLAMA_PREFIX}/include")
  set_source_files_properties(sample/sample.c TARGET_DIRECTORY slimwire_cli
                              PROPERTIES COMPILE_DEFINITIONS BENCH_WITH_LLAMA)
endif()

# A program of its own, so that the `slimwire` command carries no GPU code.
set(sources kernels/main.c kernels/measure.c)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_library(bench_kernels INTERFACE)
target_sources(bench_kernels INTERFACE ${sources})
target_link_libraries(bench_kernels INTERFACE slimwire_cli_common)

if(SLW_HAVE_CUDA_LIBRARY)
  add_executable(slimwire-bench-kernels)
  target_link_libraries(slimwire-bench-kernels PRIVATE bench_kernels slimwire_cuda_internal)
  set_target_properties(slimwire-bench-kernels PROPERTIES LINKER_LANGUAGE C)
  install(TARGETS slimwire-bench-kernels)
endif()

set(sources gpu_sample/main.c gpu_sample/measure.c)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_library(bench_gpu_sample INTERFACE)
target_sources(bench_gpu_sample INTERFACE ${sources})
target_link_libraries(bench_gpu_sample INTERFACE slimwire_cli_common)

if(SLW_HAVE_CUDA_LIBRARY)
  add_executable(slimwire-bench-sampler)
  target_link_libraries(slimwire-bench-sampler PRIVATE bench_gpu_sample slimwire_cuda_internal)
  set_target_properties(slimwire-bench-sampler PROPERTIES LINKER_LANGUAGE C)
  install(TARGETS slimwire-bench-sampler)
endif()

add_subdirectory(gpu_call)
