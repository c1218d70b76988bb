/* What the readers of benchmark output share. Each sees every line, and skips those that are not its own. */
#ifndef SLW_LINK_IMPORT_H
#define SLW_LINK_IMPORT_H

#include <stdbool.h>

#include "link/import_lines.h"
#include "link/link.h"

/* How directly a run measures the model's bandwidth. The best kind counts, and of that the fastest run. */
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
    int unusable_line; /* In this text, the heading of a collective that shows no link, or 0. */
    slw_finding links[SLW_LINK_CLASS_COUNT];
} slw_findings;

/* The two rows of a table that a link is fitted to. Starts zeroed. */
typedef struct slw_sweep {
    double small_seconds;
    double large_bytes, large_seconds;
} slw_sweep;

void slw_sweep_add(slw_sweep *sweep, double bytes, double seconds);

/* Bytes a second at the largest size, less the fixed cost. 0 if the fixed cost hides it. */
double slw_sweep_bandwidth(const slw_sweep *sweep);

void slw_findings_add(slw_findings *findings, slw_link_class link_class, slw_finding run);

slw_status slw_import_nccl(slw_lines lines, slw_findings *findings);
slw_status slw_import_osu(slw_lines lines, slw_findings *findings);

#endif
