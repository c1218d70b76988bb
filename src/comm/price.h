/* The cost model, or simulated executor. It runs a job's plans on modelled channels to predict its time,
 * which is called its *price*. */
#ifndef SLW_COMM_PRICE_H
#define SLW_COMM_PRICE_H

#include "comm/cluster.h"
#include "comm/plan/pipeline.h"

/* Sets the `seconds` and `wire_bytes` of the job's choice. `plan` is scratch. */
slw_status slw_price(const slw_cluster *cluster, slw_job *job, slw_plan *plan, slw_pipeline *pipeline);

/* The slowest kind of link that a call crosses. */
slw_link_class slw_cluster_link_class(const slw_cluster *cluster, const slw_shape *shape);

#endif
