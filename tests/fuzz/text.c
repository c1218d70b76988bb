/* Targets for profiles, benchmark logs, cost tables and confidences. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/confidences.h"
#include "cli/npy.h"
#include "core/util.h"
#include "fuzz/target.h"
#include "link/profile.h"
#include "support/test.h"

/* The text as Notepad would save it, with a byte-order mark and CRLF. The caller frees it. */
static char *from_windows(const uint8_t *data, size_t *size)
{
    static const uint8_t mark[] = {0xef, 0xbb, 0xbf};
    char *text = test_alloc(2 * *size + sizeof mark), *end = text;
    if (*size < sizeof mark || memcmp(data, mark, sizeof mark) != 0)
        end = (char *)memcpy(text, mark, sizeof mark) + sizeof mark;
    for (size_t i = 0; i < *size; i++) {
        if (data[i] == '\n' && (i == 0 || data[i - 1] != '\r'))
            *end++ = '\r';
        *end++ = (char)data[i];
    }
    *size = (size_t)(end - text);
    return text;
}

static bool same_processor(const slw_processor *a, const slw_processor *b)
{
    bool same = a->launch_seconds == b->launch_seconds && a->codec_count == b->codec_count;
    for (int i = 0; same && i < a->codec_count; i++) {
        const slw_codec_speed *x = &a->codecs[i], *y = &b->codecs[i];
        same = !strcmp(x->name, y->name) && x->encode == y->encode && x->decode == y->decode &&
               x->accumulate == y->accumulate;
    }
    return same;
}

static bool same_profile(const slw_profile *a, const slw_profile *b)
{
    bool same = !strcmp(a->name, b->name) && !strcmp(a->source, b->source);
    for (int i = 0; same && i < SLW_LINK_CLASS_COUNT; i++) {
        const slw_link *x = &a->links[i], *y = &b->links[i];
        same = x->latency == y->latency && x->bandwidth == y->bandwidth && x->rate == y->rate &&
               x->overhead == y->overhead && x->cpu_bandwidth == y->cpu_bandwidth &&
               x->short_bytes == y->short_bytes && x->long_delay == y->long_delay;
    }
    return same && same_processor(&a->cpu, &b->cpu) && same_processor(&a->gpu, &b->gpu);
}

static void check_parses_to(const char *text, size_t size, const slw_profile *profile)
{
    slw_profile *parsed;
    fuzz_ok(slw_profile_parse(text, size, &parsed));
    fuzz_check(same_profile(parsed, profile));
    slw_profile_destroy(parsed);
}

/* A profile survives saving, and gives a price. */
static void check_profile(const slw_profile *profile, int on_device)
{
    static char text[1 << 16];
    size_t size;
    fuzz_ok(slw_profile_format(profile, text, sizeof text, &size));
    check_parses_to(text, size, profile);
    slw_report report = SLW_REPORT_INIT;
    fuzz_ok(slw_explain(profile,
                        SLW_QUERY(.count = 1000, .nodes = 2, .ranks_per_node = 2, .codec = "none/int8",
                                  .on_device = on_device),
                        &report, NULL, NULL));
    fuzz_check(report.predicted_seconds >= 0 && isfinite(report.predicted_seconds));
}

static bool run_profile(const uint8_t *data, size_t size)
{
    slw_profile *profile;
    if (!fuzz_accepted(slw_profile_parse((const char *)data, size, &profile))) {
        fuzz_check(!profile);
        return false;
    }
    check_profile(profile, size % 2);
    char *text = from_windows(data, &size);
    check_parses_to(text, size, profile);
    free(text);
    slw_profile_destroy(profile);
    return true;
}

static void seed_profile(fuzz_sink sink)
{
    fuzz_seed_files("../profiles/*.json", sink);
    fuzz_seed_files("link/data/profile-*.json", sink);
}

const fuzz_target fuzz_profile = {"profile", FUZZ_JSON, run_profile, seed_profile};

static bool run_log(const uint8_t *data, size_t size)
{
    static const char *const classes[] = {NULL, "inter_node", "intra_node"};
    slw_profile before;
    slw_profile_init(&before);
    before.links[SLW_LINK_INTER_NODE] = slw_profile_link_or_default(&before, SLW_LINK_INTER_NODE);
    size_t saved_size = size;
    char *saved = from_windows(data, &saved_size);
    bool any = false;
    for (size_t i = 0; i < SLW_COUNT_OF(classes) && !any; i++) {
        slw_profile profile = before, twin = before;
        const char *link_class = classes[(size + i) % SLW_COUNT_OF(classes)];
        any = fuzz_accepted(slw_profile_import(&profile, (const char *)data, size, link_class));
        fuzz_check(any || same_profile(&profile, &before));
        if (!any)
            continue;
        check_profile(&profile, size % 2);
        fuzz_ok(slw_profile_import(&twin, saved, saved_size, link_class));
        fuzz_check(same_profile(&twin, &profile));
    }
    free(saved);
    return any;
}

static void seed_log(fuzz_sink sink)
{
    static const char stamped[] =
        "03:04:05 a: # OSU MPI Bandwidth Test\n03:04:05 a: # Size\n03:04:06 a: 65536 9.00\n";
    sink(stamped, strlen(stamped));
    fuzz_seed_files("link/data/*.txt", sink);
}

const fuzz_target fuzz_log = {"log", FUZZ_BYTES, run_log, seed_log};

/* The caller frees the result. */
static char *format_table(const slw_cost_table *table, size_t *size)
{
    fuzz_ok(slw_cost_table_format(table, NULL, 0, size));
    char *text = test_alloc(*size + 1);
    fuzz_ok(slw_cost_table_format(table, text, *size + 1, size));
    return text;
}

/* False if a confidence is no probability.
 * Otherwise the lengths fit their rows, and the forecast is sound. */
static bool check_policy(slw_policy policy, const slw_cost_table *table, const slw_confidences *rows)
{
    slw_scheduler *scheduler;
    slw_forecast forecast = SLW_FORECAST_INIT;
    int32_t *lengths = test_alloc(rows->requests * sizeof *lengths);
    fuzz_ok(slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.table = table, .policy = policy), &scheduler));
    bool accepted = fuzz_accepted(slw_schedule(scheduler, rows, lengths, &forecast));
    for (size_t r = 0; accepted && r < rows->requests; r++)
        fuzz_check(lengths[r] >= 0 &&
                   (size_t)lengths[r] <= (rows->counts ? (size_t)rows->counts[r] : rows->width));
    fuzz_check(!accepted || (forecast.step_seconds > 0 && isfinite(forecast.step_seconds) &&
                             isfinite(forecast.tokens_per_sec)));
    slw_scheduler_destroy(scheduler);
    free(lengths);
    return accepted;
}

static bool check_schedule(const slw_cost_table *table, const slw_confidences *rows)
{
    return check_policy(SLW_POLICY_SEARCH, table, rows) && check_policy(SLW_POLICY_PREDICTIVE, table, rows);
}

static bool run_table(const uint8_t *data, size_t size)
{
    slw_cost_table *table, *again;
    if (!fuzz_accepted(slw_cost_table_parse((const char *)data, size, &table))) {
        fuzz_check(!table);
        return false;
    }
    char *text = format_table(table, &size);
    fuzz_ok(slw_cost_table_parse(text, size, &again));
    char *text_again = format_table(again, &size);
    fuzz_check(strcmp(text, text_again) == 0);
    for (size_t tokens = 1; tokens < SIZE_MAX / 8; tokens = 7 * tokens - 3) {
        double seconds = slw_cost_table_seconds(table, 1 + tokens / 4, tokens);
        fuzz_check(seconds > 0 && isfinite(seconds) &&
                   seconds == slw_cost_table_seconds(again, 1 + tokens / 4, tokens));
    }
    static const float values[] = {1, 0.9f, 0.8f, 0.5f, 0.5f, 0};
    fuzz_check(check_schedule(table, SLW_CONFIDENCES(.values = values, .requests = 2, .width = 3)));
    free(text);
    free(text_again);
    slw_cost_table_destroy(table);
    slw_cost_table_destroy(again);
    return true;
}

static void seed_table(fuzz_sink sink)
{
    fuzz_seed_files("sched/data/*.json", sink);
    fuzz_seed_golden("cost_table.json", "load", "text", false, sink);
}

const fuzz_target fuzz_table = {"table", FUZZ_JSON, run_table, seed_table};

static size_t row_length(const slw_confidences *rows, size_t r)
{
    return rows->counts ? (size_t)rows->counts[r] : rows->width;
}

static void check_reads_as(const char *text, size_t size, const slw_confidences *rows)
{
    slw_confidences again;
    fuzz_ok(confidences_parse(text, size, "the copy", &again));
    fuzz_check(again.requests == rows->requests && again.width == rows->width);
    for (size_t r = 0; r < rows->requests; r++) {
        fuzz_check(row_length(&again, r) == row_length(rows, r));
        for (size_t at = r * rows->width; at < r * rows->width + row_length(rows, r); at++)
            fuzz_check(again.values[at] == rows->values[at]);
    }
    confidences_free(&again);
}

static void check_as_json(const slw_confidences *rows)
{
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    fuzz_check(stream);
    for (size_t r = 0; r < rows->requests; r++) {
        fputs(r ? "],\n[" : "[[", stream);
        for (size_t j = 0; j < row_length(rows, r); j++)
            fprintf(stream, "%s%.9g", j ? "," : "", rows->values[r * rows->width + j]);
    }
    fputs("]]", stream);
    fclose(stream);
    check_reads_as(text, size, rows);
    free(text);
}

static bool run_confidences(const uint8_t *data, size_t size)
{
    slw_confidences rows;
    bool accepted = fuzz_accepted(confidences_parse(data, size, "the input", &rows)) && rows.requests > 0 &&
                    rows.requests * (rows.width + 1) <= FUZZ_MAX_VALUES && check_schedule(NULL, &rows);
    if (accepted)
        check_as_json(&rows);
    if (accepted && !npy_has_magic(data, size)) {
        char *text = from_windows(data, &size);
        check_reads_as(text, size, &rows);
        free(text);
    }
    confidences_free(&rows);
    return accepted;
}

static void seed_confidences(fuzz_sink sink)
{
    static const char *const texts[] = {"0.9 0.8 0.5\n0.5 1e-1 # two\n", "# a,b\n\"0.9\",0.8\n\n1,\n",
                                        "0,9;0,8\n0,5;\n", "0,9\t0,8\n", "[[0.9, 0.8],\n []]"};
    for (size_t i = 0; i < SLW_COUNT_OF(texts); i++)
        sink(texts[i], strlen(texts[i]));
    fuzz_seed_files("sched/data/confidences.*", sink);
}

const fuzz_target fuzz_confidences = {"confidences", FUZZ_BYTES, run_confidences, seed_confidences};
