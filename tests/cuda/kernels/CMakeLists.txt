foreach(name batch dense topk)
  slw_add_cuda_test(kernels_${name} SOURCES ${name}.c trial.c)
endforeach()
