#ifndef SLW_CUDA_KERNELS_STATUS_H
#define SLW_CUDA_KERNELS_STATUS_H

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

SLW_BEGIN_DECLS

/* SLW_OK, or SLW_ERR_DEVICE with the message "CUDA could not <action>: <CUDA's reason>". */
slw_status slw_cuda_status(cudaError_t error, const char *action);

SLW_END_DECLS

#endif
