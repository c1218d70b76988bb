if(NOT NCCL_INCLUDE_DIR)
  return()
endif()

# Built once for the emulator, and once for a real GPU.
foreach(support gpu_support_emulated gpu_support)
  if(TARGET ${support})
    add_library(${support}_comm STATIC sockets.c twin.c world.c)
    target_include_directories(${support}_comm SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
    target_link_libraries(${support}_comm PUBLIC ${support} comm_trial)
  endif()
endforeach()

function(slw_add_cuda_comm_test name)
  slw_add_cuda_test(${name} SOURCES ${name}.c ${ARGN})
  target_link_libraries(test_cuda_${name} PRIVATE gpu_support_emulated_comm)
  if(TARGET test_device_${name})
    target_link_libraries(test_device_${name} PRIVATE gpu_support_comm)
  endif()
endfunction()

slw_add_cuda_comm_test(collectives)
