/* Chooses a call's codec, algorithm and chunk size by their prices. */
#ifndef SLW_COMM_SELECT_H
#define SLW_COMM_SELECT_H

#include "comm/codec_list.h"
#include "comm/plan/algorithm.h"
#include "comm/price.h"
#include "link/profile.h"

enum { SLW_MAX_CANDIDATES = SLW_ALGORITHM_COUNT * SLW_NAMED_CODECS };

/* What the caller asked for. */
typedef struct slw_call_spec {
    slw_shape shape;
    const char *codec, *algorithm, *intra_codec;
    bool has_feedback;
    size_t token_width;
} slw_call_spec;

/* Each codec with each algorithm, at its best chunk size, in the order of the codec list. */
typedef struct slw_candidates {
    slw_choice choices[SLW_MAX_CANDIDATES];
    size_t count, chosen, fastest;
    /* Set if measured timings overrode the prices: NCCL's own call was chosen because slw_nccl_wins() at this
     * size. */
    bool follows_timing;
} slw_candidates;

/* Whether to prefer NCCL's own call: the probe's compressed call did not save enough time to justify its loss
 * of accuracy. */
bool slw_nccl_wins(const slw_timing *timing);

/* `plan` is scratch. The cluster's chunk sizes change only the chosen candidate's chunk size and price. */
slw_status slw_select(const slw_cluster *cluster, const slw_call_spec *spec, slw_plan *plan,
                      slw_candidates *candidates);

/* A cache of choices, valid until the profile changes. Starts zeroed. */
typedef struct slw_selector {
    slw_buffer cache;
    slw_plan plan;
} slw_selector;

/* If `logs` is set and SLW_LOG is enabled, a choice that was not in the cache is printed with its reason. */
slw_status slw_selector_choose(slw_selector *selector, const slw_cluster *cluster, const slw_call_spec *spec,
                               bool logs, slw_choice *choice);
void slw_selector_forget(slw_selector *selector);
void slw_selector_free(slw_selector *selector);

#endif
