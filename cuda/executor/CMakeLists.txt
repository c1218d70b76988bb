slw_cuda_sources(bounce.c check.c comm.c executor.c frame.c machine.c mirror.c move.cu native.c pool.c probe.c
                 run.c staged.c timeline.c workspace.c)

# NCCL is opened at run time, so only its header is needed here.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
if(NCCL_INCLUDE_DIR)
  slw_cuda_sources(fabric.c)
else()
  message(STATUS "nccl.h was not found, so GPU buffers can only be staged through MPI. Set NCCL_ROOT to find it.")
  slw_cuda_sources(fabric_absent.c)
endif()

if(TARGET slimwire_cuda)
  target_sources(slimwire_cuda PRIVATE private.c)
  if(NCCL_INCLUDE_DIR)
    target_include_directories(slimwire_cuda_objects SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  endif()
endif()
