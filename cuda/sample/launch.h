/* The interface between the sampler's host code and its kernels.
 *
 * A row of logits takes three launches, each of which splits it among many thread blocks:
 *
 * 1. find_peaks applies the edits and finds the peak of each group. It also checks the settings, and chooses
 *    the row's route (slot.cuh).
 * 2. sift_rows finds the row's peak. For top-k it lists the logits that reach the k-th highest group peak,
 *    which lie in about k groups. Otherwise it sums the weights.
 * 3. A last kernel draws the token, computes log-probabilities, or packs a shard's record (shard.h).
 *
 * The settings are in device memory, so the host cannot choose the launches from them. No block ever waits
 * for another: where a row's blocks must combine their results within a launch, the last to finish does it
 * alone. Sums are exact and ties are broken by fixed rules, so no result depends on the number or the order
 * of the blocks.
 *
 * Terms used in this folder:
 *
 * - Edits: the logit biases, the penalties and the mask of allowed tokens.
 * - Group, peak: 128 consecutive logits; the maximum of a group or a row, with NaN counted as +Inf.
 * - Score, top: a logit divided by the temperature; the row's highest score.
 * - Weight: a token's unnormalised probability, at first exp(score - top).
 * - Cut: the threshold below which top-k, top-p or min-p drops tokens.
 * - List: the (logit, token) pairs that may survive the cuts, compacted into scratch memory.
 * - Slot, wave: the scratch memory for one row; the rows that are processed together, one in each slot.
 * - Part: the groups of a row that one thread block takes.
 * - Fault: an error in a row, held as data for the host to report (sample/fault.h). */
#ifndef SLW_CUDA_SAMPLE_LAUNCH_H
#define SLW_CUDA_SAMPLE_LAUNCH_H

#include <cuda_runtime_api.h>

#include <slimwire/cuda_sample.h>

#include "sample/fault.h"

SLW_BEGIN_DECLS

/* Logits in a group. */
enum { SLW_GROUP = 128 };

/* Each slot has this many arrays of 32-bit words, one word for each token. */
enum { SLW_SCRATCH_ARRAYS = 4 };

typedef struct slw_sample_report {
    slw_fault fault;
    uint32_t row, bad_rows; /* The first bad row, and their count. Both 0 for bad draft lengths. */
} slw_sample_report;

/* Where the sampler's report is, in device memory. */
slw_sample_report *slw_cuda_sampler_report(const slw_cuda_sampler *sampler);

/* SLW_OK if the report holds no fault. Otherwise fails with the fault's message. */
slw_status slw_sample_report_status(slw_sample_report report, size_t vocab);

/* The sampler's device memory. A slot holds one row from its first launch to its last. */
typedef struct slw_sample_memory {
    slw_sample_report *report; /* Of the first call that failed, until the host clears it. */
    slw_fault *lengths_fault;  /* What is wrong with the current call's draft lengths, if anything. */
    uint32_t *finished;        /* Counts the finished rows of the call's last wave. */
    slw_fault *faults;         /* For each row. */
    uint32_t *requests;        /* For each row, its request. */
    uint32_t *starts;          /* For each request, its first row. */
    struct slw_sample_slot *slots;
    float *scratch, *peaks; /* For each slot. */
    size_t pitch;           /* Words from one scratch array to the next: a whole number of groups. */
} slw_sample_memory;

extern const size_t slw_sample_slot_size;

typedef enum slw_sample_task {
    SLW_TASK_DRAW,  /* Sample or verify, from logits or from records. */
    SLW_TASK_PACK,  /* Make a shard's records. */
    SLW_TASK_SCORE, /* Find each row's distribution, and the log-probability of `asked`, if that is set. */
    SLW_TASK_RANK   /* Follows SLW_TASK_SCORE on the same wave, and lists the `top_count` likeliest tokens. */
} slw_sample_task;

/* The start of a shard's record of one row. An array of slw_candidate follows it. */
typedef struct slw_record_header {
    int32_t peak_token;
    float peak_logit;
    uint32_t count; /* Of candidates, or UINT32_MAX if the rank's settings were bad. */
    uint32_t ties;  /* How many tokens tie at the cut. If any do, the last candidate represents them. */
} slw_record_header;

typedef struct slw_candidate {
    int32_t token;
    float logit; /* After the edits. */
} slw_candidate;

SLW_PORTABLE size_t slw_record_size(size_t room)
{
    return sizeof(slw_record_header) + room * sizeof(slw_candidate);
}

typedef struct slw_sample_records {
    void *data;
    size_t rank_stride;
    uint32_t ranks; /* 0 when packing. */
    uint32_t room;  /* A record's capacity in candidates. 0 if the call has no records. */
} slw_sample_records;

/* The parameter of every kernel. `drafts.lengths` and `counts` are NULL except in verification. */
typedef struct slw_sample_call {
    slw_sample_task task;
    slw_sample_memory memory;
    uint32_t multiprocessors, vocab;
    uint32_t first_row, wave_rows; /* The rows of this wave. */
    uint32_t first_token, width;   /* The tokens that a row of `logits` holds: all, or a shard's. */
    uint32_t tile_groups;          /* Groups for each block of find_peaks. Set by slw_launch_peaks(). */
    slw_logits logits;
    const slw_sampling *settings;
    slw_sampling defaults;
    slw_drafts drafts;
    slw_sample_records records;
    const int32_t *asked;
    uint32_t top_count;
    int32_t *tokens, *counts;
    float *logprobs;
} slw_sample_call;

/* Checks the draft lengths, and fills in `requests` and `starts`. It runs before the first wave. */
cudaError_t slw_launch_locate(const slw_sample_call *call, cudaStream_t stream);

/* The first two launches of a wave. */
cudaError_t slw_launch_peaks(const slw_sample_call *call, cudaStream_t stream);
cudaError_t slw_launch_sift(const slw_sample_call *call, cudaStream_t stream);

/* Replaces those two when the input is the shards' records rather than logits. */
cudaError_t slw_launch_merge(const slw_sample_call *call, cudaStream_t stream);

/* The last launch, for each task. */
cudaError_t slw_launch_draw(const slw_sample_call *call, cudaStream_t stream);
cudaError_t slw_launch_pack(const slw_sample_call *call, cudaStream_t stream);
cudaError_t slw_launch_score(const slw_sample_call *call, cudaStream_t stream);
cudaError_t slw_launch_rank(const slw_sample_call *call, cudaStream_t stream);

/* These load the kernels before their first launch: see cuda/kernels/load.cuh. */
cudaError_t slw_load_draw(void);
cudaError_t slw_load_logprobs(void);
cudaError_t slw_load_peaks(void);
cudaError_t slw_load_records(void);
cudaError_t slw_load_requests(void);
cudaError_t slw_load_sift(void);

SLW_END_DECLS

#endif
