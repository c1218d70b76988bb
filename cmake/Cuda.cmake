# Sets SLW_HAVE_CUDA if there is a toolkit, and SLW_HAVE_CUDA_LIBRARY if nvcc is to build the library.
if(NOT SLW_WITH_CUDA)
  return()
endif()

# 12.1 raised the limit on kernel parameters to 32 KB.
find_package(CUDAToolkit 12.1 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  return()
endif()
set(SLW_HAVE_CUDA ON)
set(SLW_CUDA_INCLUDE_DIRS ${CUDAToolkit_INCLUDE_DIRS})

option(SLW_FEW_CUDA_ARCHITECTURES "Build for the oldest GPU, the newest and one between, to save time" OFF)

# Sanitizers see nothing of device code, so their builds have only the tests' emulated library.
if(NOT SLW_SANITIZE)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Each runs on the later GPUs of its generation too. Still later ones compile the PTX of the one without -real.
    if(CUDAToolkit_VERSION VERSION_LESS 12.8)
      set(architectures 75-real 80-real 90)
    elseif(SLW_FEW_CUDA_ARCHITECTURES)
      set(architectures 75-real 90 120-real)
    else()
      set(architectures 75-real 80-real 90-real 100 120-real)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPUs to build for")
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  enable_language(CUDA)
  if(CMAKE_CUDA_FLAGS MATCHES "use_fast_math|ftz[= ]true|prec-div[= ]false")
    message(FATAL_ERROR "CMAKE_CUDA_FLAGS is \"${CMAKE_CUDA_FLAGS}\", but with fast math the GPU would give "
                        "other bits than the CPU.")
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  set(SLW_HAVE_CUDA_LIBRARY ON)
endif()
