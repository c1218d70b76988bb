/* Decides whether payloads for peers on this node are written past the cache.
 *
 * A peer that has read an arena must give its lines up before they are written again. Between cores that
 * share no cache, that takes longer than going through memory. Ranks may move, and a virtual machine hides
 * its caches, so now and then a round goes the other way, and the two are timed. The bytes are the same. */
#ifndef SLW_COMM_HOST_BYPASS_H
#define SLW_COMM_HOST_BYPASS_H

#include "comm/plan/plan.h"

/* Starts zeroed. */
typedef struct slw_bypass {
    int votes, rounds_since_trial;
    size_t usual_bytes; /* Of the last timed round that went the usual way, */
    double usual_seconds;
} slw_bypass;

/* The bytes of payload that a stage writes, if the question arises for it, and otherwise 0. */
size_t slw_bypass_bytes(const slw_plan *plan, int stage);

bool slw_bypass_is_usual(const slw_bypass *bypass);

/* The way for a round that will be timed. Rounds of the same size must do the same work. */
bool slw_bypass_choose(const slw_bypass *bypass, size_t bytes);
void slw_bypass_record(slw_bypass *bypass, size_t bytes, double seconds);

#endif
