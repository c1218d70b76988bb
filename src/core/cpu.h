#ifndef SLW_CORE_CPU_H
#define SLW_CORE_CPU_H

#include <slimwire/core.h>

/* AVX2 includes F16C, BMI2, SSE4.2 and PCLMUL. AVX512 is F, BW, DQ and VL, and includes AVX2. */
typedef enum slw_cpu { SLW_CPU_SCALAR, SLW_CPU_NEON, SLW_CPU_AVX2, SLW_CPU_AVX512 } slw_cpu;

/* The best instruction set that this CPU has and SLW_CPU allows. Scalar if SLW_CPU is misspelt. */
slw_cpu slw_cpu_level(void);

/* Fails if SLW_CPU names no instruction set. */
slw_status slw_cpu_check(void);

#endif
