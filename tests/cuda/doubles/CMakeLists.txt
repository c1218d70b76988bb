slw_add_cuda_test(intrinsics SOURCES intrinsics.cu)
