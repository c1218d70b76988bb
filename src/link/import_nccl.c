/* Parses the tables of nccl-tests and rccl-tests, in all releases, including the first, which printed
 * milliseconds.
 *
 * "Bus bandwidth" is the rate on each link of a ring, and a ring enters and leaves each node once. It is size
 * / time, times a factor that depends on the collective, but is printed with too few digits for a slow link.
 * So the figures are computed from the times, and the printed bandwidths serve only to find the factor. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/error.h"
#include "core/util.h"
#include "link/import.h"

typedef enum pattern { UNNAMED, TWO_PASSES, ONE_PASS, NEIGHBOURS, UNUSABLE } pattern;

static const struct {
    const char *name;
    pattern pattern;
} programs[] = {
    {"all_reduce", TWO_PASSES}, {"all_gather", ONE_PASS},  {"reduce_scatter", ONE_PASS},
    {"sendrecv", NEIGHBOURS},   {"broadcast", NEIGHBOURS}, {"reduce", NEIGHBOURS},
};

/* Counts the ranks listed with the same host name as the first rank. That name may cover several hosts,
 * because nccl-tests truncates it at the first dot, and containers share names. No two ranks share a GPU, so
 * a GPU that is listed again must be on another host. */
typedef struct first_host {
    char name[256], device[16], bus[32]; /* Of the first rank. */
    int ranks;
    int same_device; /* Those with the first one's device number, itself included. */
    int same_gpu;    /* Those of them that also have its bus address. */
} first_host;

typedef struct run {
    pattern pattern;
    int ranks; /* A log may list only some of them. */
    int listed;
    bool lists_rank_0;
    first_host host;

    int heading_line; /* 0 until the table starts. */
    bool has_root;
    double seconds_per_unit;

    int rows;
    slw_sweep sweep;
    double speed_sum, bus_sum; /* Of size / time and of the printed bus bandwidth, in GB/s. */
    double bus_mean;           /* From the last line, which has more digits. */
    /* The in-place check reads "N/A". In older versions, that is the only sign of alltoall or sendrecv. */
    bool lacks_in_place;
} run;

static pattern find_pattern(const char *path)
{
    const char *slash = strrchr(path, '/'), *program = slash ? slash + 1 : path;
    for (size_t i = 0; i < SLW_COUNT_OF(programs); i++)
        if (strncmp(program, programs[i].name, strlen(programs[i].name)) == 0)
            return programs[i].pattern;
    return UNUSABLE;
}

static double bus_factor(pattern kind, int ranks)
{
    return kind == NEIGHBOURS ? 1 : (kind == TWO_PASSES ? 2 : 1) * (ranks - 1.0) / ranks;
}

static pattern nearest_pattern(const run *done, double factor)
{
    pattern best = done->lacks_in_place ? NEIGHBOURS : TWO_PASSES;
    for (pattern kind = ONE_PASS; kind <= NEIGHBOURS; kind++)
        if (fabs(bus_factor(kind, done->ranks) - factor) < fabs(bus_factor(best, done->ranks) - factor))
            best = kind;
    return best == ONE_PASS && done->lacks_in_place ? UNUSABLE : best;
}

/* How many link latencies a small collective takes in sequence. NCCL's all-reduce uses a tree. */
static double hops(pattern kind, int nodes)
{
    if (kind == TWO_PASSES)
        return 2 * fmax(1, ceil(log2(nodes)));
    return kind == ONE_PASS ? fmax(1, nodes - 1) : 1;
}

static bool is_anonymous(const char *host)
{
    return !host[strspn(host, "0123456789")] || strcmp(host, "localhost") == 0;
}

static slw_status count_nodes(const run *done, const slw_findings *findings, int *nodes)
{
    const first_host *host = &done->host;
    /* Older versions print the bus without its domain, and in many virtual machines every GPU is on bus 0. */
    bool has_address = host->bus[0] == '[' && strcmp(host->bus, "[0x00]") != 0;
    size_t namesakes = has_address ? (size_t)host->same_gpu : 1;
    *nodes = (int)slw_div_up((size_t)done->listed * namesakes, (size_t)host->ranks);

    /* A launcher that shows each rank only its own GPU makes every one device 0. */
    bool sees_own_gpu = has_address && host->same_device == host->ranks && !is_anonymous(host->name);
    if (*nodes > 1 || host->same_device == 1 || sees_own_gpu)
        return SLW_OK;
    if (!findings->class_is_given)
        return slw_fail(
            SLW_ERR_ARG,
            "line %d: %d ranks have device %s of host \"%.40s\", which may stand for several hosts, so "
            "name the link class: inter_node, or device_device for one host",
            done->heading_line, host->same_device, host->device, host->name);
    if (findings->given_class == SLW_LINK_INTER_NODE)
        *nodes = host->same_device;
    return SLW_OK;
}

static slw_status finish(const run *done, slw_findings *findings)
{
    if (done->rows == 0)
        return SLW_OK;
    if (done->listed < 2)
        return slw_fail(SLW_ERR_FORMAT,
                        "line %d: the table follows %d \"# Rank\" lines, but a link needs two or more",
                        done->heading_line, done->listed);
    pattern kind = done->pattern;
    double factor = bus_factor(kind, done->ranks);
    if (kind == UNNAMED) {
        bool precise = done->bus_sum >= 0.1 * done->rows;
        if (!precise && done->bus_mean == 0)
            return slw_fail(SLW_ERR_FORMAT,
                            "line %d: on so slow a link, the table needs its last line, "
                            "\"# Avg bus bandwidth\"",
                            done->heading_line);
        factor = (precise ? done->bus_sum : done->bus_mean * done->rows) / done->speed_sum;
        kind = nearest_pattern(done, factor);
        /* The first release counted the size of some collectives per rank, and so matches no factor. */
        if (!precise || fabs(factor / bus_factor(kind, done->ranks) - 1) < 0.05)
            factor = bus_factor(kind, done->ranks);
    }
    if (kind == UNUSABLE) {
        findings->unusable_line = done->heading_line;
        return SLW_OK;
    }

    int nodes;
    SLW_TRY(count_nodes(done, findings, &nodes));
    slw_link_class shown = nodes > 1 ? SLW_LINK_INTER_NODE : SLW_LINK_DEVICE_DEVICE;
    slw_findings_add(findings, findings->class_is_given ? findings->given_class : shown,
                     (slw_finding){.tool = "nccl-tests",
                                   .latency = done->sweep.small_seconds / hops(kind, nodes),
                                   .bandwidth = factor * slw_sweep_bandwidth(&done->sweep),
                                   .evidence = SLW_EVIDENCE_WHOLE_NODE});
    return SLW_OK;
}

static void count_gpu(first_host *host, const char *name, const char *device, const char *bus)
{
    first_host own = {0};
    snprintf(own.name, sizeof own.name, "%s", name);
    snprintf(own.device, sizeof own.device, "%s", device);
    snprintf(own.bus, sizeof own.bus, "%s", bus);
    if (host->ranks == 0)
        *host = own;
    if (strcmp(own.name, host->name) != 0)
        return;
    bool same_device = strcmp(own.device, host->device) == 0;
    host->ranks++;
    host->same_device += same_device;
    host->same_gpu += same_device && strcmp(own.bus, host->bus) == 0;
}

/* "Rank 0 [Group 0] [Pid 1887] on HOST device 0 [BUS] ..." */
static slw_status read_rank(const slw_line *line, run *current)
{
    int on = slw_line_find(line, "on");
    if (on < 0 || on + 4 >= SLW_LINE_MAX_WORDS || !slw_line_has(line, on + 2, "device"))
        return SLW_OK;
    if (slw_line_has(line, 2, "group") && !slw_line_has(line, 3, "0"))
        return slw_fail(SLW_ERR_FORMAT, "line %d: the run is split into groups, which share their links",
                        line->number);
    bool is_rank_0 = slw_line_has(line, 1, "0");
    if (is_rank_0 && current->lists_rank_0)
        return slw_fail(SLW_ERR_FORMAT,
                        "line %d: rank 0 is listed twice, so the processes ran apart; build nccl-tests with "
                        "MPI=1, against the MPI that launches it",
                        line->number);
    current->lists_rank_0 |= is_rank_0;
    current->listed++;
    count_gpu(&current->host, line->words[on + 1], line->words[on + 3], line->words[on + 4]);
    double rank;
    int implied = slw_word_number(line->words[1], &rank) && rank < INT_MAX ? (int)rank + 1 : 0;
    current->ranks = (int)fmax(current->ranks, fmax(implied, current->listed));
    return SLW_OK;
}

static slw_status read_heading(const slw_line *line, run *current)
{
    if (slw_line_find(line, "time") < 0)
        return slw_fail(SLW_ERR_FORMAT, "line %d: the table has no \"time\" column; run the test without -C",
                        line->number);
    current->heading_line = line->number;
    current->has_root = slw_line_find(line, "root") >= 0;
    current->seconds_per_unit = slw_line_has(line, 0, "bytes") ? 1e-3 : 1e-6;
    return SLW_OK;
}

/* "size count type [redop] [root] time algbw busbw wrong ...". NCCL's log can land in the middle of a row,
 * which is then skipped. */
static slw_status read_row(const slw_line *line, run *current)
{
    double bytes, count, time, algorithm, bus;
    if (!slw_word_number(line->words[0], &bytes) || !slw_word_number(line->words[1], &count) ||
        *line->words[2] < 'a')
        return SLW_OK;
    int at = 3 + (*line->words[3] >= 'a') + current->has_root;
    if (line->count < at + 4 || *line->words[at] < '0' || *line->words[at] > '9')
        return SLW_OK;
    if (strchr(line->words[at], ','))
        return slw_fail(SLW_ERR_FORMAT, "line %d: \"%.40s\" is not a time such as 12.34", line->number,
                        line->words[at]);
    if (!slw_word_number(line->words[at], &time) || !slw_word_number(line->words[at + 1], &algorithm) ||
        !slw_word_number(line->words[at + 2], &bus) || time == 0)
        return SLW_OK;
    double seconds = time * current->seconds_per_unit;
    current->rows++;
    current->speed_sum += bytes / seconds / 1e9;
    current->bus_sum += bus;
    current->lacks_in_place = !slw_line_has(line, at + 3, "n/a") && slw_line_has(line, at + 7, "n/a");
    /* From ten seconds on, a time is printed with only two digits, as "1.1e+07". Prefer an earlier row that
     * took at least a second. */
    bool is_coarse = strchr(line->words[at], 'e') && current->sweep.large_seconds >= 1;
    /* A size too small to give each rank a value is rounded down to nothing, and sends nothing. */
    if (bytes > 0 && !is_coarse)
        slw_sweep_add(&current->sweep, bytes, seconds);
    return SLW_OK;
}

static slw_status read_comment(const slw_line *line, run *current, slw_findings *findings)
{
    bool names_program = slw_line_has(line, 0, "collective test starting:");
    bool is_rank = slw_line_has(line, 0, "rank");
    if (current->heading_line && (names_program || is_rank || slw_line_has(line, 0, "osu"))) {
        SLW_TRY(finish(current, findings));
        *current = (run){0};
    }
    double mean;
    if (names_program)
        current->pattern = find_pattern(line->words[3]);
    else if (slw_line_has(line, 0, "using devices") && !current->heading_line)
        *current = (run){.pattern = current->pattern};
    else if (is_rank)
        return read_rank(line, current);
    else if (slw_line_find(line, "busbw") >= 0)
        return read_heading(line, current);
    else if (slw_line_has(line, 0, "avg bus bandwidth :") && slw_word_number(line->words[4], &mean))
        current->bus_mean = mean;
    return SLW_OK;
}

slw_status slw_import_nccl(slw_lines lines, slw_findings *findings)
{
    run current = {0};
    for (const slw_line *line; (line = slw_lines_next(&lines));) {
        if (line->comment || slw_line_has(line, 0, "avg bus bandwidth"))
            SLW_TRY(read_comment(line, &current, findings));
        else if (current.heading_line)
            SLW_TRY(read_row(line, &current));
    }
    return finish(&current, findings);
}
