if(NOT SLW_HAVE_CUDA)
  return()
endif()

if(SLW_HAVE_CUDA_LIBRARY)
  slw_add_library(slimwire_cuda EXPORT cuda REQUIRES slimwire)
  set_target_properties(slimwire_cuda_objects PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(slimwire_cuda_objects PUBLIC ${PROJECT_SOURCE_DIR})
  target_include_directories(slimwire_cuda_objects SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  set(flags -fmad=false -Xptxas=-warn-spills,-warn-lmem-usage
            -Xcompiler=-fno-exceptions,-fno-threadsafe-statics,-ffp-contract=off,-Wall,-Wextra)
  if(SLW_WERROR)
    list(APPEND flags -Werror=all-warnings)
  endif()
  target_compile_options(slimwire_cuda_objects PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

  # Linked as C, so that neither the library nor its users need libstdc++.
  find_library(SLW_CUDART cudart_static HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
  add_library(slw_cudart INTERFACE)
  target_link_libraries(slw_cudart INTERFACE ${SLW_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
  target_link_libraries(slimwire_cuda_objects PUBLIC slw_cudart)
  target_link_libraries(slimwire_cuda_internal PUBLIC slimwire_internal)
  target_link_libraries(slimwire_cuda PUBLIC slimwire PRIVATE slimwire_internal)
  # It is never unloaded, since its threads and its exit handler may outlive every communicator.
  target_link_options(slimwire_cuda PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
  set_target_properties(slimwire_cuda slimwire_cuda_internal PROPERTIES LINKER_LANGUAGE C)
endif()

# slw_cuda_sources(<file>...)
#
# Adds C and CUDA files to the library, and to the global property SLW_CUDA_SOURCES, from which the tests build
# them again for the CPU.
function(slw_cuda_sources)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
  set_property(GLOBAL APPEND PROPERTY SLW_CUDA_SOURCES ${sources})
  if(TARGET slimwire_cuda_objects)
    target_sources(slimwire_cuda_objects PRIVATE ${sources})
  endif()
endfunction()

foreach(part decode executor kernels sample)
  add_subdirectory(${part})
endforeach()
