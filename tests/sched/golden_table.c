#include "sched/golden_table.h"

#include <string.h>

enum { MAX_PROBES = 256 };

struct probes {
    int64_t at[MAX_PROBES];
    double values[MAX_PROBES];
    size_t count;
};

slw_status golden_points(const json_t *points, slw_cost_kind kind, int64_t max_tokens, slw_cost_table **table)
{
    if (json_is_null(points))
        return slw_cost_table_create_default(table);
    struct probes probes = {.count = json_array_size(points)};
    assert_true(probes.count <= MAX_PROBES);
    for (size_t i = 0; i < probes.count; i++) {
        probes.at[i] = json_integer_value(json_array_get(json_array_get(points, i), 0));
        probes.values[i] = golden_real(json_array_get(json_array_get(points, i), 1));
    }
    return kind == SLW_COST_CURVE
               ? slw_cost_table_create_curve(probes.at, probes.values, probes.count, table)
               : slw_cost_table_create_floor(probes.at, probes.values, probes.count, max_tokens, table);
}

static struct probes read_probes(const json_t *keys, const char *at, const char *values)
{
    struct probes probes = {.count = json_array_size(json_object_get(keys, at))};
    assert_true(probes.count <= MAX_PROBES);
    for (size_t i = 0; i < probes.count; i++) {
        probes.at[i] = json_integer_value(json_array_get(json_object_get(keys, at), i));
        probes.values[i] = golden_real(json_array_get(json_object_get(keys, values), i));
    }
    return probes;
}

static slw_cost_table *make_table(const json_t *keys, int64_t end)
{
    slw_cost_table *table;
    if (strcmp(json_string_value(json_object_get(keys, "kind")), "floor") == 0) {
        struct probes speeds = read_probes(keys, "sample_batch_tokens", "sample_steps_per_sec");
        assert_ok(slw_cost_table_create_floor(
            speeds.at, speeds.values, speeds.count,
            end ? end : json_integer_value(json_object_get(keys, "max_batch_tokens")), &table));
    } else {
        struct probes alpha = read_probes(keys, "bs_probes", "alpha_seconds");
        struct probes theta = read_probes(keys, "m_probes", "theta_seconds");
        if (end) {
            assert_in_range(theta.count, 1, MAX_PROBES - 1);
            theta.at[theta.count] = end;
            theta.values[theta.count] = theta.values[theta.count - 1];
            theta.count++;
        }
        assert_ok(slw_cost_table_create_additive(golden_real(json_object_get(keys, "bias_seconds")), alpha.at,
                                                 alpha.values, alpha.count, theta.at, theta.values,
                                                 theta.count, &table));
    }
    return table;
}

slw_cost_table *golden_table(const json_t *keys)
{
    return make_table(keys, 0);
}

slw_cost_table *golden_endless_table(const json_t *keys)
{
    return make_table(keys, INT32_MAX);
}

void assert_golden_real(double got, const json_t *want)
{
    if (!(got == golden_real(want)))
        test_fail("got %a, but want %a", got, golden_real(want));
}
