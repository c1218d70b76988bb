/* Reads a profile's JSON. Every error names its field by its path, as in links.inter_node.bandwidth. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"
#include "core/file.h"
#include "core/json.h"
#include "core/text.h"
#include "core/util.h"
#include "link/builtin.h"
#include "link/link.h"
#include "link/profile.h"
#include "link/units.h"

/* `json` is NULL if the profile leaves the field out. */
typedef struct field {
    json_t *json;
    char path[128];
} field;

static field child(const field *parent, const char *key, json_t *json)
{
    field result = {.json = json};
    snprintf(result.path, sizeof result.path, "%.62s%s%.64s", parent->path, *parent->path ? "." : "", key);
    return result;
}

static slw_status fail_type(const field *at, const char *wanted)
{
    static const char *const types[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list",  [JSON_STRING] = "text",
        [JSON_INTEGER] = "a number", [JSON_REAL] = "a number", [JSON_TRUE] = "true",
        [JSON_FALSE] = "false",      [JSON_NULL] = "null"};
    return slw_fail(SLW_ERR_FORMAT, "%s is %s, but must be %s", *at->path ? at->path : "the top level",
                    types[json_typeof(at->json)], wanted);
}

static slw_status fail_unknown(const field *at, const char *const *keys, size_t count)
{
    char list[128] = "";
    for (size_t i = 0; i < count; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i ? ", " : "", keys[i]);
    return slw_fail(SLW_ERR_FORMAT, "%s is not a known field; expected one of %s", at->path, list);
}

/* Sorts an object's members into `fields`, by `keys`. Any object may also hold a "comment". */
static slw_status read_object(const field *at, const char *const *keys, size_t count, field *fields)
{
    for (size_t i = 0; i < count; i++)
        fields[i] = child(at, keys[i], NULL);
    if (at->json && !json_is_object(at->json))
        return fail_type(at, "an object");
    const char *key;
    json_t *value;
    json_object_foreach(at->json, key, value)
    {
        field member = child(at, key, value);
        size_t i = 0;
        while (i < count && !slw_spells(key, keys[i]))
            i++;
        if (i == count && !slw_spells(key, "comment"))
            return fail_unknown(&member, keys, count);
        if (i < count && fields[i].json)
            return slw_fail(SLW_ERR_FORMAT, "%s is given twice", fields[i].path);
        if (i < count)
            fields[i].json = value;
    }
    return SLW_OK;
}

/* Leaves `value` as it is if the field is absent. */
static slw_status read_quantity(const field *at, slw_unit unit, double *value)
{
    if (!at->json)
        return SLW_OK;
    if (json_is_string(at->json))
        return slw_quantity_parse(at->path, json_string_value(at->json), unit, value);
    if (!json_is_number(at->json))
        return fail_type(at, "text with a number and a unit");
    if (unit == SLW_UNIT_FRACTION) {
        *value = json_number_value(at->json);
        return SLW_OK;
    }
    /* Only 0 passes without a unit. */
    char text[32];
    snprintf(text, sizeof text, "%g", json_number_value(at->json));
    return slw_quantity_parse(at->path, text, unit, value);
}

/* Gives 0 if the field is absent. */
static slw_status read_whole(const field *at, double *value)
{
    *value = json_number_value(at->json);
    if (at->json &&
        !(json_is_number(at->json) && *value >= 0 && *value <= INT32_MAX && *value == (int32_t)*value))
        return slw_fail(SLW_ERR_FORMAT, "%s must be a whole number from 0 to 2^31 - 1, without a unit",
                        at->path);
    return SLW_OK;
}

static slw_status read_link(const field *at, slw_link *link)
{
    static const char *const keys[] = {"bandwidth",     "rate",        "latency",   "overhead",
                                       "cpu_bandwidth", "short_bytes", "long_delay"};
    field fields[SLW_COUNT_OF(keys)];
    SLW_TRY(read_object(at, keys, SLW_COUNT_OF(keys), fields));
    if (!fields[0].json)
        return slw_fail(SLW_ERR_FORMAT, "%s is missing", fields[0].path);
    slw_link given = SLW_LINK_INIT;
    SLW_TRY(read_quantity(&fields[0], SLW_UNIT_BYTE_RATE, &given.bandwidth));
    SLW_TRY(read_quantity(&fields[1], SLW_UNIT_FRACTION, &given.rate));
    SLW_TRY(read_quantity(&fields[2], SLW_UNIT_SECONDS, &given.latency));
    SLW_TRY(read_quantity(&fields[3], SLW_UNIT_SECONDS, &given.overhead));
    SLW_TRY(read_quantity(&fields[4], SLW_UNIT_BYTE_RATE, &given.cpu_bandwidth));
    double bytes;
    SLW_TRY(read_whole(&fields[5], &bytes));
    given.short_bytes = (uint64_t)bytes;
    SLW_TRY(read_quantity(&fields[6], SLW_UNIT_SECONDS, &given.long_delay));
    return slw_link_read(&given, at->path, link);
}

static slw_status read_links(const field *at, slw_profile *profile)
{
    const char *keys[SLW_LINK_CLASS_COUNT];
    for (int i = 0; i < SLW_LINK_CLASS_COUNT; i++)
        keys[i] = slw_link_class_name((slw_link_class)i);
    field fields[SLW_LINK_CLASS_COUNT];
    SLW_TRY(read_object(at, keys, SLW_LINK_CLASS_COUNT, fields));
    int count = 0;
    for (int i = 0; i < SLW_LINK_CLASS_COUNT; i++) {
        if (fields[i].json) {
            SLW_TRY(read_link(&fields[i], &profile->links[i]));
            count++;
        }
    }
    if (count == 0)
        return slw_fail(SLW_ERR_FORMAT, "links must describe at least one link, as in "
                                        "{\"links\": {\"inter_node\": {\"bandwidth\": \"25 Gbit/s\"}}}");
    return SLW_OK;
}

static slw_status read_codec(const field *at, const char *name, slw_processor_kind kind, slw_profile *profile)
{
    static const char *const keys[] = {"encode", "decode", "accumulate"};
    field fields[SLW_COUNT_OF(keys)];
    SLW_TRY(read_object(at, keys, SLW_COUNT_OF(keys), fields));
    slw_speed speed = SLW_SPEED_INIT;
    double *values[] = {&speed.encode, &speed.decode, &speed.accumulate};
    for (size_t i = 0; i < SLW_COUNT_OF(keys); i++) {
        SLW_TRY(read_quantity(&fields[i], SLW_UNIT_VALUE_RATE, values[i]));
        if (fields[i].json && *values[i] == 0)
            return slw_fail(SLW_ERR_FORMAT, "%s is 0; leave it out to get a typical speed", fields[i].path);
    }
    const slw_processor *processor = kind == SLW_PROCESSOR_GPU ? &profile->gpu : &profile->cpu;
    int before = processor->codec_count;
    if (slw_profile_set_speed(profile, kind, name, &speed) != SLW_OK)
        return slw_fail(SLW_ERR_FORMAT, "%s: %s", at->path, slw_last_error());
    if (processor->codec_count == before)
        return slw_fail(SLW_ERR_FORMAT, "%s is given twice", at->path);
    return SLW_OK;
}

static slw_status read_processor(const field *at, slw_processor_kind kind, slw_profile *profile)
{
    static const char *const keys[] = {"launch", "codecs"};
    field fields[SLW_COUNT_OF(keys)];
    SLW_TRY(read_object(at, keys, SLW_COUNT_OF(keys), fields));
    slw_processor *processor = kind == SLW_PROCESSOR_GPU ? &profile->gpu : &profile->cpu;
    SLW_TRY(read_quantity(&fields[0], SLW_UNIT_SECONDS, &processor->launch_seconds));
    SLW_TRY(slw_check_amount(at->path, "launch", processor->launch_seconds));
    if (fields[1].json && !json_is_object(fields[1].json))
        return fail_type(&fields[1], "an object");
    const char *name;
    json_t *value;
    json_object_foreach(fields[1].json, name, value)
    {
        field codec = child(&fields[1], name, value);
        if (!slw_spells(name, "comment"))
            SLW_TRY(read_codec(&codec, name, kind, profile));
    }
    return SLW_OK;
}

static slw_status read_timing(const field *at, double smaller, slw_timing *timing)
{
    static const char *const keys[] = {"bytes", "nccl", SLW_TIMED_CODEC};
    field fields[SLW_COUNT_OF(keys)];
    SLW_TRY(read_object(at, keys, SLW_COUNT_OF(keys), fields));
    SLW_TRY(read_whole(&fields[0], &timing->bytes));
    if (timing->bytes < smaller + sizeof(float))
        return slw_fail(SLW_ERR_FORMAT, "%s must be at least %.0f: sizes rise by one float32 or more",
                        fields[0].path, smaller + sizeof(float));
    double *times[] = {NULL, &timing->nccl, &timing->compressed};
    for (size_t i = 1; i < SLW_COUNT_OF(keys); i++) {
        SLW_TRY(read_quantity(&fields[i], SLW_UNIT_SECONDS, times[i]));
        SLW_TRY(slw_check_amount(at->path, keys[i], *times[i]));
        if (*times[i] == 0)
            return slw_fail(SLW_ERR_FORMAT, "%s must be a time above 0", fields[i].path);
    }
    return SLW_OK;
}

static slw_status read_timings(const field *at, slw_nccl_costs *costs)
{
    if (!json_is_array(at->json))
        return fail_type(at, "a list");
    if (json_array_size(at->json) > SLW_PROFILE_MAX_TIMINGS)
        return slw_fail(SLW_ERR_FORMAT, "%s has %zu entries, but may have at most %d", at->path,
                        json_array_size(at->json), SLW_PROFILE_MAX_TIMINGS);
    costs->timing_count = (int)json_array_size(at->json);
    for (int i = 0; i < costs->timing_count; i++) {
        char index[16];
        snprintf(index, sizeof index, "%d", i);
        field entry = child(at, index, json_array_get(at->json, (size_t)i));
        SLW_TRY(read_timing(&entry, i > 0 ? costs->timings[i - 1].bytes : 0, &costs->timings[i]));
    }
    return SLW_OK;
}

static slw_status read_nccl(const field *at, slw_nccl_costs *costs)
{
    enum { KERNEL, GROUP, RANKS, NODES, ALLREDUCE, COUNT };
    static const char *const keys[COUNT] = {"kernel_enqueue", "group_enqueue", "ranks", "nodes", "allreduce"};
    field fields[COUNT];
    SLW_TRY(read_object(at, keys, COUNT, fields));
    double *times[] = {[KERNEL] = &costs->kernel_enqueue, [GROUP] = &costs->group_enqueue}, ranks, nodes;
    for (int i = KERNEL; i <= GROUP; i++) {
        SLW_TRY(read_quantity(&fields[i], SLW_UNIT_SECONDS, times[i]));
        SLW_TRY(slw_check_amount(at->path, keys[i], *times[i]));
    }
    SLW_TRY(read_whole(&fields[RANKS], &ranks));
    SLW_TRY(read_whole(&fields[NODES], &nodes));
    if (fields[ALLREDUCE].json)
        SLW_TRY(read_timings(&fields[ALLREDUCE], costs));
    if (costs->timing_count == 0)
        return SLW_OK;
    if (ranks < 2 || nodes < 1 || nodes > ranks)
        return slw_fail(
            SLW_ERR_FORMAT,
            "%s needs the ranks and nodes that it was timed on: at least 2 ranks, and no more nodes",
            fields[ALLREDUCE].path);
    costs->ranks = (int)ranks;
    costs->nodes = (int)nodes;
    return SLW_OK;
}

static slw_status check_version(const field *at)
{
    if (at->json && !json_is_number(at->json))
        return fail_type(at, "a number");
    if (at->json && json_number_value(at->json) != 1 && json_number_value(at->json) != SLW_PROFILE_VERSION)
        return slw_fail(SLW_ERR_FORMAT, "version is %g, but slimwire %s reads versions 1 and %d",
                        json_number_value(at->json), slw_version(), SLW_PROFILE_VERSION);
    return SLW_OK;
}

static slw_status read_profile(json_t *json, slw_profile *profile)
{
    enum { VERSION, NAME, SOURCE, LINKS, CPU, GPU, NCCL, COUNT };
    static const char *const keys[COUNT] = {"version", "name", "source", "links", "cpu", "gpu", "nccl"};
    field top = {.json = json}, fields[COUNT];
    slw_status known = read_object(&top, keys, COUNT, fields);
    /* Check the version before reporting an unknown field, since a newer format is the more useful
     * explanation. */
    if (!fields[VERSION].json)
        fields[VERSION].json = json_object_get(json, keys[VERSION]);
    SLW_TRY(check_version(&fields[VERSION]));
    SLW_TRY(known);
    for (int i = NAME; i <= SOURCE; i++)
        if (fields[i].json && !json_is_string(fields[i].json))
            return fail_type(&fields[i], "text");
    slw_profile_init(profile);
    SLW_TRY(slw_profile_set_description(profile, json_string_value(fields[NAME].json),
                                        json_string_value(fields[SOURCE].json)));
    SLW_TRY(read_links(&fields[LINKS], profile));
    SLW_TRY(read_processor(&fields[CPU], SLW_PROCESSOR_CPU, profile));
    SLW_TRY(read_processor(&fields[GPU], SLW_PROCESSOR_GPU, profile));
    return read_nccl(&fields[NCCL], &profile->nccl);
}

static slw_status parse(const char *text, size_t size, const char *what, slw_profile **profile)
{
    json_t *json;
    SLW_TRY(slw_json_parse(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, what, &json));
    slw_profile parsed;
    slw_status status = read_profile(json, &parsed);
    json_decref(json);
    if (status != SLW_OK)
        return slw_fail(SLW_ERR_FORMAT, "%s: %s", what, slw_last_error());
    return slw_profile_copy(&parsed, profile);
}

slw_status slw_profile_parse(const char *text, size_t size, slw_profile **profile)
{
    SLW_REQUIRE(profile);
    *profile = NULL;
    SLW_REQUIRE(text);
    if (size > SLW_PROFILE_MAX_BYTES)
        return slw_fail(SLW_ERR_FORMAT, "the profile has %zu bytes, but the limit is %d", size,
                        SLW_PROFILE_MAX_BYTES);
    return parse(text, size, "the profile", profile);
}

static slw_status load_builtin(const char *name, slw_profile **profile)
{
    char list[256] = "";
    for (const slw_builtin_profile *row = slw_builtin_profiles; row->name; row++) {
        if (slw_spells(name, row->name))
            return parse(row->json, strlen(row->json), row->name, profile);
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", *list ? ", " : "", row->name);
    }
    return slw_fail(SLW_ERR_IO, "cannot open %s: it is neither a file nor a built-in profile (%s)", name,
                    list);
}

slw_status slw_profile_load(const char *path, slw_profile **profile)
{
    SLW_REQUIRE(profile);
    *profile = NULL;
    SLW_REQUIRE(path);
    if (!strchr(path, '/') && access(path, F_OK) != 0)
        return load_builtin(path, profile);
    char *text;
    size_t size;
    SLW_TRY(slw_file_read(path, SLW_PROFILE_MAX_BYTES, &text, &size));
    slw_status status = parse(text, size, path, profile);
    free(text);
    return status;
}
