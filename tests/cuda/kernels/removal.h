/* Shows that a comparison with the host would notice a missing barrier. */
#ifndef TESTS_CUDA_KERNELS_REMOVAL_H
#define TESTS_CUDA_KERNELS_REMOVAL_H

/* Fails the test unless `work` passes as it is, and fails without any one __syncthreads() or __syncwarp() of
 * the sources that match the glob `pattern`. A barrier is exempt if a comment on its line says "Defensive".
 * Each try is a child process, so the caller must not have used CUDA. */
void assert_every_barrier_is_missed(const char *pattern, void (*work)(void));

#endif
