if(NOT SLW_WITH_CUDA)
  return()
endif()

# 12.1 raised the limit on kernel parameters to 32 KB.
find_package(CUDAToolkit 12.1 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  return()
endif()
set(SLW_HAVE_CUDA ON PARENT_SCOPE)
set(SLW_CUDA_INCLUDE_DIRS ${CUDAToolkit_INCLUDE_DIRS} PARENT_SCOPE)

# Sanitizers see nothing of device code, so their builds have only the tests' emulated library.
if(NOT SLW_SANITIZE)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    if(CUDAToolkit_VERSION VERSION_LESS 12.8)
      set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPUs to build for")
    else()
      set(CMAKE_CUDA_ARCHITECTURES "80-real;90-real;100" CACHE STRING "GPUs to build for")
    endif()
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  enable_language(CUDA)
  if(CMAKE_CUDA_FLAGS MATCHES "use_fast_math|ftz[= ]true|prec-div[= ]false")
    message(FATAL_ERROR "CMAKE_CUDA_FLAGS is \"${CMAKE_CUDA_FLAGS}\", but with fast math the GPU would give "
                        "other bits than the CPU.")
  endif()

  slw_add_library(slimwire_cuda EXPORT cuda REQUIRES slimwire)
  set_target_properties(slimwire_cuda_objects PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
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
  target_link_options(slimwire_cuda PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
  set_target_properties(slimwire_cuda slimwire_cuda_internal PROPERTIES LINKER_LANGUAGE C
                                                                        CUDA_RUNTIME_LIBRARY None)
  set(SLW_HAVE_CUDA_LIBRARY ON PARENT_SCOPE)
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

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part ${parts})
  get_filename_component(part ${part} DIRECTORY)
  add_subdirectory(${part})
endforeach()
