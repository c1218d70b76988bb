/* Measurements for a profile. All are collective, and leave the same figures on every rank. */
#ifndef SLW_COMM_PROBE_PROBE_H
#define SLW_COMM_PROBE_PROBE_H

#include "comm/comm.h"
#include "comm/probe/bandwidth.h"

/* The measurements behind a link's figures. All zero for a link that was not measured. */
typedef struct slw_link_evidence {
    slw_spread latency, bandwidth;
    bool is_confirmed; /* As by slw_bandwidth_is_confirmed(). */
    double lost_share; /* The largest fraction of the time for which any rank was descheduled. */
} slw_link_evidence;

/* slw_comm_probe(), which also fills in `evidence` for the classes of link between host ranks. */
slw_status slw_probe_comm(slw_comm *comm, double seconds, slw_link_evidence evidence[SLW_LINK_CLASS_COUNT]);

/* Measures the link within nodes or between them. The layout must have such a link. */
slw_status slw_probe_link(slw_comm *comm, slw_link_class link_class, double seconds, slw_link *link,
                          slw_link_evidence *evidence);

slw_status slw_probe_codecs(slw_comm *comm, double seconds, slw_processor *cpu);

#endif
