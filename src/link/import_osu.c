/* Reads the point-to-point tests of the OSU micro-benchmarks: a title, a heading, then a size and a figure on
 * each row. Their MB is 10^6 bytes. */
#include <string.h>

#include "core/error.h"
#include "core/util.h"
#include "link/import.h"

static const struct test {
    const char *title;
    slw_evidence evidence;
} tests[] = {
    {"latency test", SLW_EVIDENCE_PING_PONG},
    {"bandwidth test", SLW_EVIDENCE_STREAM},
    {"bi-directional bandwidth test", SLW_EVIDENCE_TWO_WAY},
    {"multiple bandwidth / message rate test", SLW_EVIDENCE_WHOLE_NODE},
};

/* Below this size, a bandwidth test is limited by the message rate, not by the bandwidth. */
enum { STREAM_BYTES = 1 << 16 };

typedef struct run {
    const struct test *test; /* NULL outside a test that we read. */
    bool in_table;
    int rows;
    double pairs;
    slw_sweep sweep;
} run;

/* The second word is "mpi", "mpi-cuda", "nccl" and so on, but "mpi_put" is another test. */
static const struct test *find_test(const slw_line *title)
{
    for (size_t i = 0; i < SLW_COUNT_OF(tests); i++)
        if (!strchr(title->words[1], '_') && slw_line_has(title, 2, tests[i].title))
            return &tests[i];
    return NULL;
}

static slw_status finish(const run *done, slw_findings *findings)
{
    if (done->rows == 0)
        return SLW_OK;
    if (!findings->class_is_given)
        return slw_fail(SLW_ERR_ARG, "OSU output does not say where its ranks ran, so name the link class, "
                                     "such as inter_node or intra_node");
    slw_finding found = {.tool = "OSU", .evidence = done->test->evidence};
    if (found.evidence == SLW_EVIDENCE_PING_PONG) {
        found.latency = done->sweep.small_seconds;
        found.bandwidth = slw_sweep_bandwidth(&done->sweep);
    } else if (done->sweep.large_bytes >= STREAM_BYTES) {
        found.bandwidth = done->sweep.large_bytes / done->sweep.large_seconds;
    }
    if (found.evidence == SLW_EVIDENCE_TWO_WAY)
        found.bandwidth /= 2;
    /* This test reports the total of all pairs. The model shares one link among ranks only between nodes, so
     * other classes need the bandwidth of one pair. */
    if (found.evidence == SLW_EVIDENCE_WHOLE_NODE && findings->given_class != SLW_LINK_INTER_NODE)
        found.bandwidth /= done->pairs;
    slw_findings_add(findings, findings->given_class, found);
    return SLW_OK;
}

static slw_status read_row(const slw_line *line, run *current)
{
    double bytes, figure;
    const char *word = line->words[1], *point = strchr(word, '.');
    if (!slw_word_number(line->words[0], &bytes) || *word < '0' || *word > '9')
        return SLW_OK;
    /* If the text ends in a figure without a decimal point, it was truncated, and may have lost integer
     * digits too. */
    if (strchr(word, ',') || (!point && line->unfinished))
        return slw_fail(SLW_ERR_FORMAT, "line %d: \"%.40s\" is not a figure such as 12.34", line->number,
                        word);
    if (!point || !slw_word_number(word, &figure))
        return SLW_OK;
    /* A table has no end marker, but its sizes only grow, so a smaller size means that it has ended. */
    current->in_table = bytes >= current->sweep.large_bytes;
    if (!current->in_table)
        return SLW_OK;
    current->rows++;
    if (current->test->evidence == SLW_EVIDENCE_PING_PONG)
        slw_sweep_add(&current->sweep, bytes, figure / 1e6);
    else if (figure > 0)
        slw_sweep_add(&current->sweep, bytes, bytes / (figure * 1e6));
    return SLW_OK;
}

slw_status slw_import_osu(slw_lines lines, slw_findings *findings)
{
    run current = {0};
    for (const slw_line *line; (line = slw_lines_next(&lines));) {
        double pairs;
        if (line->comment && slw_line_has(line, 0, "osu")) {
            SLW_TRY(finish(&current, findings));
            current = (run){.test = find_test(line), .pairs = 1};
        } else if (slw_line_has(line, 0, "[ pairs:") && slw_word_number(line->words[2], &pairs) &&
                   pairs >= 1) {
            current.pairs = pairs;
        } else if (line->comment && slw_line_has(line, 0, "size")) {
            /* The heading of nccl-tests starts with the same word. */
            current.in_table = current.test && !slw_line_has(line, 1, "count");
        } else if (current.in_table && !line->comment) {
            SLW_TRY(read_row(line, &current));
        }
    }
    return finish(&current, findings);
}
