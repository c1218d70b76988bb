slw_cuda_sources(combine.c dense.cu describe.c exact.cu expand.cu pack.cu select.cu status.c upload.cu)
