#include <math.h>

#include "bench/common/bench.h"
#include "core/json.h"

json_t *bench_json_real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

slw_status bench_json_save(const char *path, const char *benchmark, json_t *results)
{
    json_t *file = !path ? NULL
                         : json_pack("{si ss ss ss}", "version", 1, "benchmark", benchmark, "slimwire",
                                     slw_version(), "cpu", slw_cpu_name());
    if (json_object_update(file, results) != 0) {
        json_decref(file);
        file = NULL;
    }
    json_decref(results);
    return path ? slw_json_save(file, path) : SLW_OK;
}
