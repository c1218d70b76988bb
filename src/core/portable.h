/* For headers that both C and CUDA compile. */
#ifndef SLW_CORE_PORTABLE_H
#define SLW_CORE_PORTABLE_H

#ifdef __CUDACC__
#define SLW_PORTABLE static inline __host__ __device__
#else
#define SLW_PORTABLE static inline
#endif

/* A GPU keeps an array in registers only if every loop over it is unrolled. */
#ifdef __CUDA_ARCH__
#define SLW_UNROLL _Pragma("unroll")
#else
#define SLW_UNROLL
#endif

#endif
