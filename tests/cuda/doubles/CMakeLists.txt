slw_add_cuda_test(intrinsics SOURCES intrinsics.cu)
if(TARGET nccl_double)
  slw_add_cuda_test(faults SOURCES faults.cu EMULATED_ONLY)
  target_link_libraries(test_cuda_faults PRIVATE nccl_double)
  # Its programs are short-lived, and free nothing.
  set_tests_properties(cuda_faults PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()
