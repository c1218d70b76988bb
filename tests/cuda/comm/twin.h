/* A trial of the host's tests, made on the GPU too. The two must agree in every byte. */
#ifndef TESTS_CUDA_COMM_TWIN_H
#define TESTS_CUDA_COMM_TWIN_H

#include "comm/trial.h"
#include "cuda/comm/world.h"

typedef struct gpu_twin {
    test_trial host, device; /* The second borrows the first's description. */
    const gpu_member *member;
    bool is_beyond_oracle; /* It has NaN, Inf, decay or rollbacks, so only the host can tell the result. */
} gpu_twin;

/* The twin must not move afterwards. Without `feedback_options` its feedback, if any, is the default. */
void twin_open(gpu_twin *twin, const gpu_member *member, test_trial trial,
               const slw_feedback_options *feedback_options);

/* Draws new inputs, and puts them on the GPU. */
void twin_draw(gpu_twin *twin);
void twin_upload(gpu_twin *twin);

slw_status twin_issue(gpu_twin *twin, slw_request **request);

/* Makes the call on the host with the codec and algorithm that the GPU used, and compares. Collective. */
void twin_check(gpu_twin *twin);
void twin_check_residual(const gpu_twin *twin);

/* Draws, calls, waits and checks. */
void twin_run(gpu_twin *twin);

void twin_close(gpu_twin *twin);

/* An average of fp32 values, with feedback. */
test_trial twin_allreduce(size_t count, const char *codec, const char *algorithm);

#endif
