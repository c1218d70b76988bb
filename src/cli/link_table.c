#include "cli/link_table.h"

#include <string.h>

#include "comm/select.h"
#include "core/util.h"
#include "link/profile.h"

slw_quantity_text cli_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < SLW_COUNT_OF(units); unit++)
        bytes /= 1024;
    slw_quantity_text text;
    snprintf(text.text, sizeof text.text, "%g %s", slw_round_digits(bytes, 3), units[unit]);
    return text;
}

slw_quantity_text cli_bit_rate(double bytes_a_second)
{
    return slw_quantity_format(slw_round_digits(8 * bytes_a_second, 3) / 8, SLW_UNIT_BIT_RATE);
}

void cli_print_link(const slw_profile *profile, slw_link_class link_class)
{
    slw_link link = slw_profile_link_or_default(profile, link_class);
    printf("%s: %s usable, latency %s%s\n", slw_link_class_name(link_class),
           cli_bit_rate(link.bandwidth * link.rate).text, slw_seconds_text(link.latency).text,
           slw_profile_has_link(profile, link_class) ? ""
                                                     : " (typical figures: no profile describes this link)");
}

void cli_print_timings(FILE *out, const slw_profile *profile)
{
    const slw_nccl_costs *costs = &profile->nccl;
    if (costs->timing_count == 0)
        return;
    fprintf(out, "All-reduce of float32, timed on %d GPUs of %d node%s:\n  %10s %12s %12s\n", costs->ranks,
            costs->nodes, costs->nodes == 1 ? "" : "s", "size", "nccl", SLW_TIMED_CODEC);
    for (const slw_timing *timing = costs->timings; timing < costs->timings + costs->timing_count; timing++)
        fprintf(out, "  %10s %12s %12s  %s\n", cli_bytes(timing->bytes).text,
                slw_seconds_text(timing->nccl).text, slw_seconds_text(timing->compressed).text,
                slw_nccl_wins(timing) ? "auto stays with NCCL" : "auto may compress");
}

/* Why the link's measurements are too noisy to be more than bounds, or NULL if they are not. */
static const char *noise_in(const slw_link *link, const slw_link_evidence *evidence)
{
    if (evidence->bandwidth.count == 0)
        return NULL;
    if (evidence->lost_share > 0.25)
        return "a rank had to share its core";
    if (!evidence->is_confirmed)
        return "too few bursts came near the fastest";
    return evidence->latency.median > 2 * link->latency ? "most round trips were held up" : NULL;
}

static void print_spread(FILE *out, const char *what, slw_spread spread, slw_quantity_text (*text)(double),
                         const char *samples)
{
    fprintf(out, "  %-9s from %s to %s, median %s, in %zu %s%s\n", what, text(spread.least).text,
            text(spread.most).text, text(spread.median).text, spread.count, samples,
            spread.count == 1 ? "" : "s");
}

bool cli_print_measured_links(FILE *out, slw_profile *profile, const slw_link_evidence *evidence)
{
    bool is_noisy = false;
    for (int link_class = SLW_LINK_CLASS_COUNT - 1; link_class >= 0; link_class--) {
        if (!slw_profile_has_link(profile, link_class))
            continue;
        const slw_link *link = &profile->links[link_class];
        const char *name = slw_link_class_name(link_class), *noise = noise_in(link, &evidence[link_class]);
        fprintf(out, "%s: %s%s usable, latency %s%s\n", name, noise ? "at least " : "",
                cli_bit_rate(link->bandwidth * link->rate).text, noise ? "at most " : "",
                slw_seconds_text(link->latency).text);
        if (evidence[link_class].bandwidth.count > 0) {
            print_spread(out, "bandwidth", evidence[link_class].bandwidth, cli_bit_rate, "burst");
            print_spread(out, "latency", evidence[link_class].latency, slw_seconds_text, "round trip");
        }
        if (noise) {
            fprintf(out, "  noisy: %s\n", noise);
            size_t used = strlen(profile->source);
            snprintf(profile->source + used, sizeof profile->source - used, "; %s was noisy: %s", name,
                     noise);
            is_noisy = true;
        }
    }
    cli_print_timings(out, profile);
    return is_noisy;
}
