slw_cuda_sources(status.c)
