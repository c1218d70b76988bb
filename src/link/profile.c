#include "link/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/codec.h"
#include "core/error.h"
#include "core/json.h"
#include "core/options.h"
#include "link/link.h"

slw_status slw_profile_copy(const slw_profile *profile, slw_profile **copy)
{
    SLW_REQUIRE(copy);
    *copy = NULL;
    SLW_REQUIRE(profile);
    *copy = malloc(sizeof **copy);
    if (!*copy)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for a profile", sizeof **copy);
    memcpy(*copy, profile, sizeof *profile);
    return SLW_OK;
}

slw_status slw_profile_create(slw_profile **profile)
{
    SLW_REQUIRE(profile);
    slw_profile empty;
    slw_profile_init(&empty);
    return slw_profile_copy(&empty, profile);
}

void slw_profile_destroy(slw_profile *profile)
{
    free(profile);
}

const char *slw_profile_name(const slw_profile *profile)
{
    return profile ? profile->name : "";
}

const char *slw_profile_source(const slw_profile *profile)
{
    return profile ? profile->source : "";
}

static slw_status check_text(const char *field, const char *text, size_t capacity)
{
    if (!text)
        return SLW_OK;
    if (strlen(text) >= capacity)
        return slw_fail(SLW_ERR_ARG, "%s has %zu bytes, but may have at most %zu", field, strlen(text),
                        capacity - 1);
    json_t *string = json_string(text);
    slw_status status = string ? SLW_OK : slw_fail(SLW_ERR_ARG, "%s is not UTF-8 text", field);
    json_decref(string);
    return status;
}

/* `text` may lie within `field`. The rest is zeroed, so that equal profiles are equal bytes. */
static void set_text(char *field, size_t capacity, const char *text)
{
    if (!text)
        return;
    size_t length = strlen(text);
    memmove(field, text, length + 1);
    memset(field + length, 0, capacity - length);
}

slw_status slw_profile_set_description(slw_profile *profile, const char *name, const char *source)
{
    SLW_REQUIRE(profile);
    SLW_TRY(check_text("name", name, sizeof profile->name));
    SLW_TRY(check_text("source", source, sizeof profile->source));
    set_text(profile->name, sizeof profile->name, name);
    set_text(profile->source, sizeof profile->source, source);
    return SLW_OK;
}

int slw_profile_has_link(const slw_profile *profile, slw_link_class link_class)
{
    return profile && (unsigned)link_class < SLW_LINK_CLASS_COUNT && profile->links[link_class].bandwidth > 0;
}

slw_status slw_profile_get_link(const slw_profile *profile, slw_link_class link_class, slw_link *link)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(link);
    SLW_TRY(slw_link_class_check(link_class));
    SLW_TRY(slw_options_check(link, "slw_link"));
    slw_link found = slw_profile_link_or_default(profile, link_class);
    slw_options_write(link, &found, sizeof found);
    return SLW_OK;
}

slw_status slw_profile_set_link(slw_profile *profile, slw_link_class link_class, const slw_link *link)
{
    SLW_REQUIRE(profile);
    SLW_TRY(slw_link_class_check(link_class));
    slw_link checked = {0};
    if (link)
        SLW_TRY(slw_link_read(link, slw_link_class_name(link_class), &checked));
    profile->links[link_class] = checked;
    if (link_class == SLW_LINK_DEVICE_DEVICE || link_class == SLW_LINK_INTER_NODE)
        slw_profile_drop_timings(profile);
    return SLW_OK;
}

void slw_profile_drop_timings(slw_profile *profile)
{
    slw_nccl_costs *costs = &profile->nccl;
    costs->ranks = costs->nodes = costs->timing_count = 0;
    memset(costs->timings, 0, sizeof costs->timings);
}

bool slw_profile_timing(const slw_profile *profile, int ranks, int nodes, double bytes, slw_timing *timing)
{
    const slw_nccl_costs *costs = &profile->nccl;
    if (costs->timing_count == 0 || costs->ranks != ranks || costs->nodes != nodes)
        return false;
    const slw_timing *above = costs->timings;
    while (above->bytes < bytes && above + 1 < costs->timings + costs->timing_count)
        above++;
    *timing = *above;
    if (above > costs->timings && bytes < above->bytes) {
        const slw_timing *below = above - 1;
        double share = (bytes - below->bytes) / (above->bytes - below->bytes);
        *timing = (slw_timing){bytes, below->nccl + share * (above->nccl - below->nccl),
                               below->compressed + share * (above->compressed - below->compressed)};
    }
    return true;
}

static slw_status check_kind(slw_processor_kind kind)
{
    if (kind != SLW_PROCESSOR_CPU && kind != SLW_PROCESSOR_GPU)
        return slw_fail(SLW_ERR_ARG, "%d is not a kind of processor", (int)kind);
    return SLW_OK;
}

static slw_status parse_name(const char *text, slw_codec *codec)
{
    if (strchr(text, ':'))
        return slw_fail(SLW_ERR_ARG, "speeds are kept by a codec's name alone, but \"%.64s\" has keys", text);
    return slw_codec_parse(text, strlen(text), codec);
}

slw_status slw_profile_get_speed(const slw_profile *profile, slw_processor_kind kind, const char *codec,
                                 slw_speed *speed)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(codec);
    SLW_REQUIRE(speed);
    SLW_TRY(check_kind(kind));
    SLW_TRY(slw_options_check(speed, "slw_speed"));
    slw_codec named;
    SLW_TRY(parse_name(codec, &named));
    slw_codec_speed row = slw_profile_speed_or_default(profile, kind == SLW_PROCESSOR_GPU, &named);
    slw_speed found = {sizeof found, row.encode, row.decode, row.accumulate};
    slw_options_write(speed, &found, sizeof found);
    return SLW_OK;
}

slw_status slw_profile_set_speed(slw_profile *profile, slw_processor_kind kind, const char *codec,
                                 const slw_speed *speed)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(codec);
    SLW_REQUIRE(speed);
    SLW_TRY(check_kind(kind));
    slw_speed given = {0};
    SLW_TRY(slw_options_read(speed, &given, sizeof given, "slw_speed"));
    slw_codec_speed row = {.encode = given.encode, .decode = given.decode, .accumulate = given.accumulate};
    slw_codec named;
    SLW_TRY(parse_name(codec, &named));
    snprintf(row.name, sizeof row.name, "%s", slw_codec_name(&named));
    SLW_TRY(slw_check_amount(row.name, "encode", row.encode));
    SLW_TRY(slw_check_amount(row.name, "decode", row.decode));
    SLW_TRY(slw_check_amount(row.name, "accumulate", row.accumulate));

    slw_processor *processor = kind == SLW_PROCESSOR_GPU ? &profile->gpu : &profile->cpu;
    int at = 0;
    while (at < processor->codec_count && strcmp(processor->codecs[at].name, row.name) != 0)
        at++;
    if (at == SLW_PROFILE_MAX_CODECS)
        return slw_fail(SLW_ERR_ARG, "a profile holds at most %d codecs a processor", SLW_PROFILE_MAX_CODECS);
    processor->codecs[at] = row;
    processor->codec_count += at == processor->codec_count;
    return SLW_OK;
}

slw_status slw_profile_get_launch(const slw_profile *profile, slw_processor_kind kind, double *seconds)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(seconds);
    SLW_TRY(check_kind(kind));
    *seconds = (kind == SLW_PROCESSOR_GPU ? &profile->gpu : &profile->cpu)->launch_seconds;
    return SLW_OK;
}

slw_status slw_profile_set_launch(slw_profile *profile, slw_processor_kind kind, double seconds)
{
    SLW_REQUIRE(profile);
    SLW_TRY(check_kind(kind));
    SLW_TRY(slw_check_amount(kind == SLW_PROCESSOR_GPU ? "gpu" : "cpu", "launch", seconds));
    (kind == SLW_PROCESSOR_GPU ? &profile->gpu : &profile->cpu)->launch_seconds = seconds;
    return SLW_OK;
}
