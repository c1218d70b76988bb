/* Shared by the parsers of benchmark output. Each parser sees every line, and skips those of other tools. */
#ifndef SLW_LINK_IMPORT_H
#define SLW_LINK_IMPORT_H

#include <stdbool.h>

#include "link/import_lines.h"
#include "link/link.h"

/* How directly a benchmark measures the model's bandwidth, weakest first. The bandwidth comes from the
 * fastest run of the strongest kind. */
typedef enum slw_evidence {
    SLW_EVIDENCE_NONE,
    SLW_EVIDENCE_PING_PONG,
    SLW_EVIDENCE_TWO_WAY,
    SLW_EVIDENCE_STREAM,
    SLW_EVIDENCE_WHOLE_NODE
} slw_evidence;

typedef struct slw_finding {
    const char *tool; /* NULL if no run measured this class. */
    double latency;   /* 0 if unknown. */
    double bandwidth;
    slw_evidence evidence;
} slw_finding;

typedef struct slw_findings {
    bool class_is_given;
    slw_link_class given_class;
    int runs;
    /* In the current text, the heading line of a collective that does not measure a single link, or 0. */
    int unusable_line;
    slw_finding links[SLW_LINK_CLASS_COUNT];
} slw_findings;

/* The two rows of a benchmark's table that a link is fitted to: the fastest small message, and the largest
 * message. Starts zeroed. */
typedef struct slw_sweep {
    double small_seconds;
    double large_bytes, large_seconds;
} slw_sweep;

void slw_sweep_add(slw_sweep *sweep, double bytes, double seconds);

/* Bytes a second at the largest size, after subtracting the small message's time as a fixed cost. Returns 0
 * if the largest size is too small to show the bandwidth. */
double slw_sweep_bandwidth(const slw_sweep *sweep);

void slw_findings_add(slw_findings *findings, slw_link_class link_class, slw_finding run);

slw_status slw_import_nccl(slw_lines lines, slw_findings *findings);
slw_status slw_import_osu(slw_lines lines, slw_findings *findings);

#endif
