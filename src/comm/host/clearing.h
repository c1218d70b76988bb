/* Clears the outputs of a round while it waits for top-k payloads, so that only their kept positions are left
 * to write. A round's steps do not depend on each other, so whatever it writes may be written this early. */
#ifndef SLW_COMM_HOST_CLEARING_H
#define SLW_COMM_HOST_CLEARING_H

#include "comm/plan/plan.h"

/* Starts zeroed in each round, and goes through the plan's steps in order. */
typedef struct slw_clearing {
    size_t step;
    char *output;              /* That step's, or NULL until one is found. */
    size_t count, done, width; /* Its values, those that are clear, and the bytes of each. */
} slw_clearing;

/* Whether the stage has any output left to clear. The last two arguments are for slw_plan_bind(). */
bool slw_clearing_find(slw_clearing *clearing, const slw_plan *plan, int stage, char *arena, slw_term *terms);

/* Clears a slice of what was found. */
void slw_clearing_advance(slw_clearing *clearing);

/* The `cleared` of a combination, which is the plan's step of that index. */
size_t slw_clearing_done(const slw_clearing *clearing, size_t step, const slw_combination *combination);

#endif
