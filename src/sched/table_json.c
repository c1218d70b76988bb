/* Cost tables as JSON. Floor and additive tables have SGLang's keys and no others. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/file.h"
#include "core/json.h"
#include "core/text.h"
#include "core/util.h"
#include "link/link.h"
#include "sched/table.h"

enum { MAX_TEXT_BYTES = 16 << 20, CURVE_VERSION = 1 };

static slw_status get(const json_t *root, const char *key, bool (*fits)(const json_t *), const char *wanted,
                      const json_t **value)
{
    *value = json_object_get(root, key);
    if (!*value)
        return slw_fail(SLW_ERR_FORMAT, "the key \"%s\" is missing", key);
    return fits(*value) ? SLW_OK : slw_fail(SLW_ERR_FORMAT, "%s must be %s", key, wanted);
}

static bool is_list(const json_t *json)
{
    return json_is_array(json);
}

static bool is_integer(const json_t *json)
{
    return json_is_integer(json);
}

static bool is_number(const json_t *json)
{
    return json_is_number(json);
}

static const char whole_number[] = "a whole number, with no point or exponent";

static slw_status count_probes(const json_t *root, slw_probe_keys keys, size_t *count)
{
    const json_t *at, *values;
    SLW_TRY(get(root, keys.at, is_list, "a list", &at));
    SLW_TRY(get(root, keys.value, is_list, "a list", &values));
    *count = json_array_size(at);
    if (json_array_size(values) != *count)
        return slw_fail(SLW_ERR_FORMAT, "%s has %zu entries, but %s has %zu", keys.at, *count, keys.value,
                        json_array_size(values));
    return SLW_OK;
}

static slw_status read_probes(const json_t *root, slw_probe_keys keys, slw_probe *probes, size_t count)
{
    const json_t *positions = json_object_get(root, keys.at), *values = json_object_get(root, keys.value);
    for (size_t i = 0; i < count; i++) {
        const json_t *at = json_array_get(positions, i), *value = json_array_get(values, i);
        if (!is_integer(at))
            return slw_fail(SLW_ERR_FORMAT, "%s[%zu] must be %s", keys.at, i, whole_number);
        if (!is_number(value))
            return slw_fail(SLW_ERR_FORMAT, "%s[%zu] must be a number", keys.value, i);
        probes[i] = (slw_probe){json_integer_value(at), json_number_value(value)};
    }
    return SLW_OK;
}

static slw_status read_fields(const json_t *root, slw_cost_table *table)
{
    const json_t *value;
    if (table->kind == SLW_COST_FLOOR) {
        SLW_TRY(get(root, "max_batch_tokens", is_integer, whole_number, &value));
        table->max_tokens = json_integer_value(value);
    } else if (table->kind == SLW_COST_ADDITIVE) {
        SLW_TRY(get(root, "bias_seconds", is_number, "a number", &value));
        table->bias = json_number_value(value);
        SLW_TRY(
            read_probes(root, slw_request_keys, table->probes + table->token_probes, table->request_probes));
    }
    return read_probes(root, slw_token_keys[table->kind], table->probes, table->token_probes);
}

/* If the key `wanted` is missing, accepts it in another letter case. If it is present, other spellings are
 * unknown keys and are ignored, as they are by SGLang. */
static slw_status fold_key(json_t *root, const char *wanted)
{
    if (json_object_get(root, wanted))
        return SLW_OK;
    const char *key, *found = NULL;
    json_t *value;
    json_object_foreach(root, key, value)
    {
        if (!slw_spells(key, wanted))
            continue;
        if (found)
            return slw_fail(SLW_ERR_FORMAT, "both \"%s\" and \"%s\" could be %s; keep one", found, key,
                            wanted);
        found = key;
    }
    if (found && json_object_set(root, wanted, json_object_get(root, found)) != 0)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the key %s", wanted);
    return SLW_OK;
}

static slw_status fold_keys(json_t *root)
{
    static const char *const single_keys[] = {"max_batch_tokens", "bias_seconds", "slimwire_curve"};
    for (size_t i = 0; i < SLW_COUNT_OF(single_keys); i++)
        SLW_TRY(fold_key(root, single_keys[i]));
    for (size_t i = 0; i <= SLW_COUNT_OF(slw_token_keys); i++) {
        slw_probe_keys keys = i < SLW_COUNT_OF(slw_token_keys) ? slw_token_keys[i] : slw_request_keys;
        SLW_TRY(fold_key(root, keys.at));
        SLW_TRY(fold_key(root, keys.value));
    }
    return SLW_OK;
}

static slw_status read_table(json_t *root, slw_cost_table **table)
{
    if (!json_is_object(root))
        return slw_fail(SLW_ERR_FORMAT, "the text must be one JSON object");
    SLW_TRY(fold_keys(root));
    slw_cost_kind kind = SLW_COST_FLOOR;
    size_t token_probes, request_probes = 0;
    if (json_object_get(root, "bias_seconds")) {
        kind = SLW_COST_ADDITIVE;
        SLW_TRY(count_probes(root, slw_request_keys, &request_probes));
    } else if (json_object_get(root, "slimwire_curve")) {
        kind = SLW_COST_CURVE;
        const json_t *version;
        SLW_TRY(get(root, "slimwire_curve", is_integer, whole_number, &version));
        if (json_integer_value(version) != CURVE_VERSION)
            return slw_fail(SLW_ERR_FORMAT,
                            "slimwire_curve is version %lld, but slimwire %s reads version %d",
                            (long long)json_integer_value(version), slw_version(), CURVE_VERSION);
    }
    SLW_TRY(count_probes(root, slw_token_keys[kind], &token_probes));

    slw_cost_table *draft;
    SLW_TRY(slw_cost_table_alloc(kind, token_probes, request_probes, SLW_ERR_FORMAT, &draft));
    slw_status status = read_fields(root, draft);
    if (status == SLW_OK)
        return slw_cost_table_finish(draft, SLW_ERR_FORMAT, table);
    slw_cost_table_destroy(draft);
    return status;
}

static slw_status parse(const char *text, size_t size, const char *what, slw_cost_table **table)
{
    if (size > MAX_TEXT_BYTES)
        return slw_fail(SLW_ERR_FORMAT, "%s is larger than the limit of %d bytes", what, MAX_TEXT_BYTES);
    json_t *root;
    SLW_TRY(slw_json_parse(text, size, JSON_ALLOW_NUL, what, &root));
    slw_status status = read_table(root, table);
    json_decref(root);
    return status == SLW_OK ? SLW_OK : slw_fail(status, "%s: %s", what, slw_last_error());
}

slw_status slw_cost_table_parse(const char *text, size_t size, slw_cost_table **table)
{
    SLW_REQUIRE(table);
    *table = NULL;
    if (size > 0)
        SLW_REQUIRE(text);
    return parse(size ? text : "", size, "the cost table", table);
}

slw_status slw_cost_table_load(const char *path, slw_cost_table **table)
{
    SLW_REQUIRE(table);
    *table = NULL;
    char *text;
    size_t size;
    SLW_TRY(slw_file_read(path, MAX_TEXT_BYTES, &text, &size));
    slw_status status = parse(text, size, path, table);
    free(text);
    return status;
}

/* Returns NULL if memory runs out, which makes json_pack() return NULL too. */
static json_t *column(const slw_probe *probes, size_t count, bool values)
{
    json_t *list = json_array();
    for (size_t i = 0; list && i < count; i++) {
        if (json_array_append_new(list, values ? json_real(probes[i].value) : json_integer(probes[i].at))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *to_json(const slw_cost_table *table)
{
    slw_probe_keys keys = slw_token_keys[table->kind];
    json_t *at = column(table->probes, table->token_probes, false);
    json_t *values = column(table->probes, table->token_probes, true);
    if (table->kind == SLW_COST_FLOOR)
        return json_pack("{so so sI}", keys.at, at, keys.value, values, "max_batch_tokens",
                         (json_int_t)table->max_tokens);
    if (table->kind == SLW_COST_CURVE)
        return json_pack("{si so so}", "slimwire_curve", CURVE_VERSION, keys.at, at, keys.value, values);
    const slw_probe *alpha = table->probes + table->token_probes;
    return json_pack("{sf so so so so}", "bias_seconds", table->bias, slw_request_keys.at,
                     column(alpha, table->request_probes, false), slw_request_keys.value,
                     column(alpha, table->request_probes, true), keys.at, at, keys.value, values);
}

slw_status slw_cost_table_format(const slw_cost_table *table, char *text, size_t capacity, size_t *length)
{
    SLW_REQUIRE(table);
    SLW_REQUIRE(length);
    return slw_json_copy_out(to_json(table), "the table", text, capacity, length);
}

slw_status slw_cost_table_save(const slw_cost_table *table, const char *path)
{
    SLW_REQUIRE(table);
    return slw_json_save(to_json(table), path);
}
