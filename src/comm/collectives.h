/* The parts of collectives.c that the composed collectives use. Those are slw_barrier() and slw_alltoallv(),
 * which are built from other calls. */
#ifndef SLW_COMM_COLLECTIVES_H
#define SLW_COMM_COLLECTIVES_H

#include "comm/comm.h"

/* Checks a composed collective, and adds its jobs to the communicator's group. */
typedef slw_status slw_recorder(slw_comm *comm, const slw_call *call, const void *arguments);

/* Runs a composed collective: advances the communicator's sequence number, and has `recorder` add the jobs.
 * Inside the caller's group, they join that group. Otherwise they form a group of their own, which is
 * submitted at once. */
slw_status slw_compose(slw_comm *comm, const slw_call *theirs, slw_recorder *recorder, const void *arguments);

/* Chooses the job's codec and algorithm. Its `shape.memory` must already be set. */
slw_status slw_job_choose(slw_comm *comm, slw_job *job, const slw_call *call, bool logs);

/* Mixes `label` into the job's digest, so that it cannot match a peer's ordinary call of the same shape. The
 * label also appears in the error message if ranks disagree. */
void slw_job_label(slw_job *job, const char *label);

/* Refuses two jobs that cannot be in one group. */
slw_status slw_jobs_check_alike(const slw_job *a, const slw_job *b);

/* Like slw_queue_submit(), but passes the jobs to the device if any of them needs it. */
slw_status slw_jobs_submit(slw_comm *comm, slw_job *jobs, size_t count, slw_request **request);

slw_status slw_group_record(slw_group *group, slw_job *job, bool is_receive);

/* Like slw_jobs_submit(), for all the jobs of a group that contains an slw_alltoallv(). */
slw_status slw_group_submit_with_parts(slw_comm *comm, slw_request **request);

#endif
