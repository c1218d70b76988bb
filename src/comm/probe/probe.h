/* Measurements for a profile. Both are collective, and leave the same figures on every rank. */
#ifndef SLW_COMM_PROBE_PROBE_H
#define SLW_COMM_PROBE_PROBE_H

#include "comm/comm.h"

/* Measures the link within nodes or between them. The layout must have such a link. */
slw_status slw_probe_link(slw_comm *comm, slw_link_class link_class, double seconds, slw_link *link);

slw_status slw_probe_codecs(slw_comm *comm, double seconds, slw_processor *cpu);

#endif
