/* Writes a profile's JSON. Each builder gives NULL if memory runs out. */
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/json.h"
#include "link/profile.h"
#include "link/units.h"

/* Takes ownership of `value`. If `value` or `*object` is NULL, `*object` is NULL afterwards. */
static void put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

static json_t *quantity(double value, slw_unit unit)
{
    slw_quantity_text formatted = slw_quantity_format(value, unit);
    return json_string(formatted.text);
}

static void put_unless_zero(json_t **object, const char *key, double value, slw_unit unit)
{
    if (value != 0)
        put(object, key, quantity(value, unit));
}

static json_t *link_json(const slw_link *link, slw_link_class link_class)
{
    json_t *json = json_object();
    put(&json, "bandwidth",
        quantity(link->bandwidth,
                 link_class == SLW_LINK_INTER_NODE ? SLW_UNIT_BIT_RATE : SLW_UNIT_BYTE_RATE));
    put(&json, "rate", quantity(link->rate, SLW_UNIT_FRACTION));
    put(&json, "latency", quantity(link->latency, SLW_UNIT_SECONDS));
    put_unless_zero(&json, "overhead", link->overhead, SLW_UNIT_SECONDS);
    put_unless_zero(&json, "cpu_bandwidth", link->cpu_bandwidth, SLW_UNIT_BYTE_RATE);
    if (link->short_bytes > 0)
        put(&json, "short_bytes", json_integer((json_int_t)link->short_bytes));
    put_unless_zero(&json, "long_delay", link->long_delay, SLW_UNIT_SECONDS);
    return json;
}

static void put_processor(json_t **object, const char *key, const slw_processor *processor,
                          const slw_processor *typical)
{
    if (processor->codec_count == 0 && processor->launch_seconds == typical->launch_seconds)
        return;
    json_t *json = json_object(), *codecs = json_object();
    for (int i = 0; i < processor->codec_count; i++) {
        const slw_codec_speed *row = &processor->codecs[i];
        json_t *speed = json_object();
        put_unless_zero(&speed, "encode", row->encode, SLW_UNIT_VALUE_RATE);
        put_unless_zero(&speed, "decode", row->decode, SLW_UNIT_VALUE_RATE);
        put_unless_zero(&speed, "accumulate", row->accumulate, SLW_UNIT_VALUE_RATE);
        put(&codecs, row->name, speed);
    }
    put(&json, "launch", quantity(processor->launch_seconds, SLW_UNIT_SECONDS));
    put(&json, "codecs", codecs);
    put(object, key, json);
}

static json_t *nccl_json(const slw_nccl_costs *costs)
{
    json_t *json = json_object();
    put(&json, "kernel_enqueue", quantity(costs->kernel_enqueue, SLW_UNIT_SECONDS));
    put(&json, "group_enqueue", quantity(costs->group_enqueue, SLW_UNIT_SECONDS));
    if (costs->timing_count == 0)
        return json;
    json_t *list = json_array();
    for (const slw_timing *timing = costs->timings; timing < costs->timings + costs->timing_count; timing++) {
        json_t *entry = json_object();
        put(&entry, "bytes", json_integer((json_int_t)timing->bytes));
        put(&entry, "nccl", quantity(timing->nccl, SLW_UNIT_SECONDS));
        put(&entry, SLW_TIMED_CODEC, quantity(timing->compressed, SLW_UNIT_SECONDS));
        if (json_array_append_new(list, entry) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    put(&json, "ranks", json_integer(costs->ranks));
    put(&json, "nodes", json_integer(costs->nodes));
    put(&json, "allreduce", list);
    return json;
}

static json_t *profile_json(const slw_profile *profile)
{
    slw_profile typical;
    slw_profile_init(&typical);
    /* A profile that version 1 can hold is written as that, so that older releases read it too. */
    bool has_nccl = profile->nccl.timing_count > 0 ||
                    profile->nccl.kernel_enqueue != typical.nccl.kernel_enqueue ||
                    profile->nccl.group_enqueue != typical.nccl.group_enqueue;
    json_t *json = json_object(), *links = json_object();
    put(&json, "version", json_integer(has_nccl ? SLW_PROFILE_VERSION : 1));
    if (*profile->name)
        put(&json, "name", json_string(profile->name));
    if (*profile->source)
        put(&json, "source", json_string(profile->source));
    for (slw_link_class i = SLW_LINK_HOST_DEVICE; (int)i < SLW_LINK_CLASS_COUNT; i++)
        if (slw_profile_has_link(profile, i))
            put(&links, slw_link_class_name(i), link_json(&profile->links[i], i));
    put(&json, "links", links);
    put_processor(&json, "cpu", &profile->cpu, &typical.cpu);
    put_processor(&json, "gpu", &profile->gpu, &typical.gpu);
    if (has_nccl)
        put(&json, "nccl", nccl_json(&profile->nccl));
    return json;
}

static slw_status check_has_link(const slw_profile *profile)
{
    for (int i = 0; i < SLW_LINK_CLASS_COUNT; i++)
        if (slw_profile_has_link(profile, (slw_link_class)i))
            return SLW_OK;
    return slw_fail(SLW_ERR_ARG, "the profile describes no link, so it could not be read back");
}

slw_status slw_profile_format(const slw_profile *profile, char *text, size_t capacity, size_t *length)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(length);
    SLW_TRY(check_has_link(profile));
    return slw_json_copy_out(profile_json(profile), "the profile", text, capacity, length);
}

slw_status slw_profile_save(const slw_profile *profile, const char *path)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(path);
    SLW_TRY(check_has_link(profile));
    return slw_json_save(profile_json(profile), path);
}
