/* The host executor. A run takes a group's collectives, or one send or receive, through their pipeline over a
 * transport. It never waits. */
#ifndef SLW_COMM_HOST_RUN_H
#define SLW_COMM_HOST_RUN_H

#include <slimwire/comm.h>

#include "comm/device.h"
#include "comm/host/greeting.h"
#include "comm/plan/pipeline.h"
#include "comm/price.h"

/* A receiver greets its sender on a separate tag, SLW_TAG_READY, since it may be sending data to that rank at
 * the same time. */
enum { SLW_TAG_DATA = 0, SLW_TAG_READY = 1 };

typedef struct slw_transfer {
    void *handle;
    int peer, stage;
    size_t batch;
    bool is_send, is_greeting, is_done;
    double idle_seconds, polled_at;
    char *carried_to; /* Where to copy the data that arrives with a greeting. */
    size_t carried_size;
} slw_transfer;

/* Transfers in the order of posting. The first `settled` of them are complete and have been processed. */
typedef struct slw_transfers {
    slw_array items;
    size_t settled;
} slw_transfers;

/* Starts zeroed but for the first three fields, and keeps its memory from one call to the next. */
typedef struct slw_run {
    const slw_transport *transport;
    const slw_cluster *cluster;
    const slw_device *device;

    /* These three belong to the queue. */
    struct slw_run *next;
    slw_job *last_on_way; /* The last job queued for this sender and receiver; at first, the run's own. */
    size_t turn;          /* How many such jobs this run has already finished. */

    slw_job *jobs;
    size_t job_count;
    slw_transfer *needed; /* The transfer that it is waiting for. The queue completes it and marks it done. */
    /* The run was aborted, perhaps from inside a transport callback, so the caller's memory may be gone. */
    bool is_abandoned;
    bool is_unfinished; /* The transport may be using its buffers. */

    slw_pipeline pipeline; /* That of `agreement` while `is_agreeing`, and then that of the jobs. */
    slw_job agreement;
    slw_greeting greeting;
    bool is_agreeing, greets;
    size_t issued; /* The number of rounds whose sends have been posted. */
    size_t posted; /* The number of rounds whose receives have been posted. */
    bool greeted_posted_round;

    slw_window window;
    slw_array slots; /* The transfers of each batch in flight. */
    slw_buffer arenas;
    char *first_arena; /* Points into `arenas`, or for staged jobs into memory that the device provides. */
    slw_staging *staging;
    slw_buffer terms, scratch;
    slw_array changes; /* The parts of residuals that the steps so far have saved and changed. */

    slw_buffer peers, mailboxes;
    size_t carry_limit;
    slw_transfers greetings_in, greetings_out;
} slw_run;

/* Allocates all that the transfers need, and sends nothing. `sequence` is as in slw_greeting_make(). */
slw_status slw_run_start(slw_run *run, slw_job *jobs, size_t job_count, uint32_t sequence);

/* Advances until the run has to wait for a transfer, which it stores in `needed`. That is NULL once the jobs
 * have finished. */
slw_status slw_run_advance(slw_run *run);

/* Ends the run. If it failed, this undoes its changes to the residuals. */
void slw_run_end(slw_run *run, bool succeeded);

/* Whether `peer` may be expecting data from this run, so that a notice to it would be misread. */
bool slw_run_has_greeted(const slw_run *run, int peer);

/* An unfinished run's message buffers are leaked on purpose, since the transport may still use them. */
void slw_run_free(slw_run *run);

#endif
