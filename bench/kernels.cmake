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
