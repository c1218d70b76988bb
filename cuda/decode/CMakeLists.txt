slw_cuda_sources(close.cu open.cu shards.cu step.c worker.c)
