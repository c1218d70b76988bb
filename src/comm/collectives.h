/* What the calls that are composed of others share with collectives.c. */
#ifndef SLW_COMM_COLLECTIVES_H
#define SLW_COMM_COLLECTIVES_H

#include "comm/comm.h"

/* Checks a composed collective, and adds its jobs to the communicator's group. */
typedef slw_status slw_recorder(slw_comm *comm, const slw_call *call, const void *arguments);

/* Counts a collective and records it, in the caller's group or else in one of its own, which it runs. */
slw_status slw_compose(slw_comm *comm, const slw_call *theirs, slw_recorder *recorder, const void *arguments);

/* Gives a job whose memory is known its codec and algorithm. */
slw_status slw_job_choose(slw_comm *comm, slw_job *job, const slw_call *call, bool logs);

/* Makes a job differ from the caller's own calls of its shape, and says why where ranks disagree. */
void slw_job_label(slw_job *job, const char *label);

/* Refuses two jobs that cannot be in one group. */
slw_status slw_jobs_check_alike(const slw_job *a, const slw_job *b);

/* As slw_queue_submit(), for any memory. */
slw_status slw_jobs_submit(slw_comm *comm, slw_job *jobs, size_t count, slw_request **request);

slw_status slw_group_record(slw_group *group, slw_job *job, bool is_receive);

/* The same as slw_jobs_submit() for the whole of a group that holds an slw_alltoallv(). */
slw_status slw_group_submit_with_parts(slw_comm *comm, slw_request **request);

#endif
