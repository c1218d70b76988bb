/* The simulated executor: it runs a job's plans on modelled channels, and gives the time. */
#ifndef SLW_COMM_PRICE_H
#define SLW_COMM_PRICE_H

#include "comm/plan/pipeline.h"

/* Under the eager limit of MPI over TCP; and what stays in a core's cache. */
enum { SLW_DEFAULT_CHUNK = 60 << 10, SLW_DEFAULT_INTRA_CHUNK = 256 << 10 };

/* All that a price depends on. Every rank holds the same. */
typedef struct slw_cluster {
    const slw_profile *profile;
    const slw_layout *layout;
    size_t chunk_bytes, intra_chunk_bytes; /* The transport's largest good messages. */
    bool chunk_is_fixed;                   /* The caller named the chunk size. */
} slw_cluster;

/* Sets the `seconds` and `wire_bytes` of the job's choice. `plan` is scratch. */
slw_status slw_price(const slw_cluster *cluster, slw_job *job, slw_plan *plan, slw_pipeline *pipeline);

/* The slowest kind of link that a call crosses. */
slw_link_class slw_cluster_link_class(const slw_cluster *cluster, const slw_shape *shape);

#endif
