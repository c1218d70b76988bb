/* Cost tables as the golden vectors spell them. */
#ifndef TESTS_SCHED_GOLDEN_TABLE_H
#define TESTS_SCHED_GOLDEN_TABLE_H

#include <slimwire/sched.h>

#include "support/golden.h"

/* Makes a floor table or a curve from [tokens, real] pairs. JSON null means the default curve. */
slw_status golden_points(const json_t *points, slw_cost_kind kind, int64_t max_tokens,
                         slw_cost_table **table);

/* Makes a floor or additive table from its keys. */
slw_cost_table *golden_table(const json_t *keys);

/* The same with its last value held far beyond its end, as the reference takes every table. */
slw_cost_table *golden_endless_table(const json_t *keys);

void assert_golden_real(double got, const json_t *want);

#endif
