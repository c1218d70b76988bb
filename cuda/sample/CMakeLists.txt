slw_cuda_sources(requests.cu rows.cu sampler.c)
