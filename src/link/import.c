#include "link/import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/file.h"
#include "link/profile.h"
#include "link/units.h"

enum { SMALL_BYTES = 1 << 10, LARGE_BYTES = 1 << 20, KEPT_DIGITS = 4 };

void slw_sweep_add(slw_sweep *sweep, double bytes, double seconds)
{
    if (!(seconds > 0))
        return;
    if (bytes <= SMALL_BYTES && (sweep->small_seconds == 0 || seconds < sweep->small_seconds))
        sweep->small_seconds = seconds;
    if (bytes > sweep->large_bytes || (bytes == sweep->large_bytes && seconds < sweep->large_seconds)) {
        sweep->large_bytes = bytes;
        sweep->large_seconds = seconds;
    }
}

double slw_sweep_bandwidth(const slw_sweep *sweep)
{
    bool shows = sweep->small_seconds > 0
                     ? sweep->large_bytes > SMALL_BYTES && sweep->large_seconds >= 4 * sweep->small_seconds
                     : sweep->large_bytes >= LARGE_BYTES;
    return shows ? sweep->large_bytes / (sweep->large_seconds - sweep->small_seconds) : 0;
}

void slw_findings_add(slw_findings *findings, slw_link_class link_class, slw_finding run)
{
    slw_finding *best = &findings->links[link_class];
    findings->runs++;
    best->tool = !best->tool || strcmp(best->tool, run.tool) == 0 ? run.tool : "nccl-tests and OSU";
    if (run.latency > 0 && (best->latency == 0 || run.latency < best->latency))
        best->latency = run.latency;
    if (run.bandwidth > 0 && (run.evidence > best->evidence ||
                              (run.evidence == best->evidence && run.bandwidth > best->bandwidth))) {
        best->bandwidth = run.bandwidth;
        best->evidence = run.evidence;
    }
}

static slw_status start(const char *link_class, slw_findings *findings)
{
    *findings = (slw_findings){.class_is_given = link_class != NULL};
    return link_class ? slw_link_class_parse(link_class, &findings->given_class) : SLW_OK;
}

static slw_status scan(const char *text, size_t size, slw_findings *findings)
{
    if (size > SLW_PROFILE_MAX_BYTES)
        return slw_fail(SLW_ERR_FORMAT, "the output has %zu bytes, but the limit is %d", size,
                        SLW_PROFILE_MAX_BYTES);
    if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return slw_fail(SLW_ERR_FORMAT, "the output is UTF-16 text; save it as UTF-8");
    int before = findings->runs;
    findings->unusable_line = 0;
    slw_lines lines = {.next = text, .end = text + size};
    SLW_TRY(slw_import_nccl(lines, findings));
    SLW_TRY(slw_import_osu(lines, findings));
    if (findings->runs == before && findings->unusable_line)
        return slw_fail(SLW_ERR_FORMAT,
                        "line %d: this collective's bus bandwidth is not that of one link; use "
                        "all_reduce_perf, all_gather_perf or reduce_scatter_perf",
                        findings->unusable_line);
    if (findings->runs == before)
        return slw_fail(SLW_ERR_FORMAT, "found no table, with its heading, from nccl-tests, osu_latency, "
                                        "osu_bw, osu_bibw or osu_mbw_mr");
    return SLW_OK;
}

/* Notes where a link's figures come from, as far as there is room. */
static void add_source(slw_profile *profile, slw_link_class link_class, const slw_finding *found, bool is_new)
{
    const char *part = found->latency == 0 ? " bandwidth" : found->bandwidth == 0 ? " latency" : "";
    char note[128];
    size_t used = strlen(profile->source);
    snprintf(note, sizeof note, "%s%s%s from %s%s", used ? "; " : "", slw_link_class_name(link_class), part,
             found->tool, is_new && found->latency == 0 ? ", with a typical latency" : "");
    if (used + strlen(note) < sizeof profile->source)
        memcpy(profile->source + used, note, strlen(note));
}

static slw_status apply_finding(slw_profile *profile, slw_link_class link_class, const slw_finding *found)
{
    bool is_new = !slw_profile_has_link(profile, link_class);
    if (found->bandwidth == 0 && (is_new || found->latency == 0))
        return slw_fail(SLW_ERR_FORMAT,
                        "the messages are too small to show the bandwidth of %s; add a run that goes up to "
                        "several megabytes",
                        slw_link_class_name(link_class));
    slw_link link = slw_profile_link_or_default(profile, link_class);
    if (found->latency > 0)
        link.latency = slw_round_digits(found->latency, KEPT_DIGITS);
    if (found->bandwidth > 0) {
        link.bandwidth = slw_round_digits(found->bandwidth, KEPT_DIGITS);
        link.rate = 1;
    }
    /* The benchmarks do not measure CPU cost. Assume none, except in shared memory, where the CPU does all
     * the copying. */
    if (is_new) {
        link.overhead = 0;
        link.cpu_bandwidth = link_class == SLW_LINK_INTRA_NODE ? link.bandwidth : 0;
    }
    if (slw_profile_set_link(profile, link_class, &link) != SLW_OK)
        return SLW_ERR_FORMAT;
    add_source(profile, link_class, found, is_new);
    return SLW_OK;
}

static slw_status apply(const slw_findings *findings, slw_profile *profile)
{
    slw_profile changed = *profile;
    for (int i = 0; i < SLW_LINK_CLASS_COUNT; i++)
        if (findings->links[i].tool)
            SLW_TRY(apply_finding(&changed, (slw_link_class)i, &findings->links[i]));
    *profile = changed;
    return SLW_OK;
}

slw_status slw_profile_import(slw_profile *profile, const char *text, size_t size, const char *link_class)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(text);
    slw_findings findings;
    SLW_TRY(start(link_class, &findings));
    SLW_TRY(scan(text, size, &findings));
    return apply(&findings, profile);
}

slw_status slw_profile_import_files(slw_profile *profile, const char *const *paths, size_t count,
                                    const char *link_class)
{
    SLW_REQUIRE(profile);
    SLW_REQUIRE(paths);
    slw_findings findings;
    SLW_TRY(start(link_class, &findings));
    for (size_t i = 0; i < count; i++) {
        char *text;
        size_t size;
        SLW_TRY(slw_file_read(paths[i], SLW_PROFILE_MAX_BYTES, &text, &size));
        slw_status status = scan(text, size, &findings);
        free(text);
        if (status != SLW_OK)
            return slw_fail(status, "%s: %s", paths[i], slw_last_error());
    }
    return apply(&findings, profile);
}
