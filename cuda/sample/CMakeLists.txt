slw_cuda_sources(draw.cu logprobs.cu peaks.cu records.cu requests.cu sift.cu calls.c sampler.c)
