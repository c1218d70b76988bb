# slw_add_call_bench(<program> <module> <objects> <library>...)
#
# Builds the benchmark, and a CUDA library for training_step.py, from the CUDA library's <objects> with the
# stand-in link in place of NCCL. The tests do so again for the emulator.
function(slw_add_call_bench program module objects)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(parts ${here}/free_link.c "$<FILTER:$<TARGET_OBJECTS:${objects}>,EXCLUDE,/nccl[a-z_]*\\.c\\.o$>")
  add_executable(${program} ${here}/main.c ${here}/measure.c ${parts})
  target_link_libraries(${program} PRIVATE slimwire_cli_common ${ARGN})
  add_library(${module} MODULE EXCLUDE_FROM_ALL ${parts})
  target_link_libraries(${module} PRIVATE slimwire $<TARGET_FILE:slimwire_internal> ${ARGN})
  foreach(target ${program} ${module})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
    target_include_directories(${target} SYSTEM PRIVATE ${SLW_CUDA_INCLUDE_DIRS})
    add_dependencies(${target} ${objects} slimwire_internal)
  endforeach()
endfunction()

if(SLW_HAVE_CUDA_LIBRARY)
  slw_add_call_bench(slimwire-bench-call free_link slimwire_cuda_objects slw_cudart)
  target_link_options(slimwire-bench-call PRIVATE LINKER:--wrap=cudaLaunchKernelExC)
  target_link_options(free_link PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
  set_target_properties(slimwire-bench-call free_link PROPERTIES LINKER_LANGUAGE C)
endif()
