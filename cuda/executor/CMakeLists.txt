slw_cuda_sources(check.c comm.c device_residual.c executor.c frame.c host_buffers.c machine.c move.cu native.c order.c pool.c probe.c
                 rows.cu run.c script.c seals.c signals.cu staged.c tracker.c watchdog.c workspace.c)

# NCCL is opened at run time, so only its header is needed here.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
if(NCCL_INCLUDE_DIR)
  slw_cuda_sources(nccl.c)
else()
  message(STATUS "nccl.h was not found, so GPU buffers can only be staged through MPI. Set NCCL_ROOT to find it.")
  slw_cuda_sources(nccl_absent.c)
endif()

if(TARGET slimwire_cuda AND NCCL_INCLUDE_DIR)
  target_include_directories(slimwire_cuda_objects SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()
