/* The host executor. A run takes a group's collectives, or one send or receive, through their pipeline over a
 * transport. It never waits. */
#ifndef SLW_COMM_HOST_RUN_H
#define SLW_COMM_HOST_RUN_H

#include <slimwire/comm.h>

#include "comm/device.h"
#include "comm/host/greeting.h"
#include "comm/plan/pipeline.h"
#include "comm/price.h"

/* A receiver greets its sender on a tag of its own, since it may be sending to that rank at the same time. */
enum { SLW_TAG_DATA = 0, SLW_TAG_READY = 1 };

typedef struct slw_transfer {
    void *handle;
    int peer, stage;
    size_t batch;
    bool is_send, is_greeting, is_done;
    double idle_seconds, polled_at;
    char *carried_to; /* For a greeting that brings data. */
    size_t carried_size;
} slw_transfer;

/* Transfers in the order of posting, of which the first `settled` need no more attention. */
typedef struct slw_transfers {
    slw_array items;
    size_t settled;
} slw_transfers;

/* Starts zeroed but for the first three fields, and keeps its memory from one call to the next. */
typedef struct slw_run {
    const slw_transport *transport;
    const slw_cluster *cluster;
    const slw_device *device;

    /* The queue's. */
    struct slw_run *next;
    slw_job *last_on_way; /* Of the sends or receives that wait behind this one, or else this one. */
    size_t turn;          /* How many of those have gone before it. */

    slw_job *jobs;
    size_t job_count;
    slw_transfer *needed; /* What it is waiting for. The queue completes it, and marks it done. */
    bool is_abandoned;  /* It has been ended, perhaps from inside the transport, so the caller's memory may be
                           gone. */
    bool is_unfinished; /* The transport may be using its buffers. */

    slw_pipeline pipeline; /* Of the jobs, or at first of `agreement`. */
    slw_job agreement;
    slw_greeting greeting;
    bool is_agreeing, greets;
    size_t issued; /* The rounds before this have sent, */
    size_t posted; /* and those before this have their receives posted. */
    bool greeted_posted_round;

    slw_window window;
    slw_array slots; /* The transfers of each batch in flight. */
    slw_buffer arenas;
    char *first_arena; /* In `arenas`, or for staged jobs in memory of the device's choosing. */
    slw_staging *staging;
    slw_buffer terms, scratch;
    slw_array changes; /* The parts of residuals that the steps so far have saved and changed. */

    slw_buffer peers, mailboxes;
    size_t carry_limit;
    slw_transfers greetings_in, greetings_out;
} slw_run;

/* Allocates all that the transfers need, and sends nothing. `sequence` is as in slw_greeting_make(). */
slw_status slw_run_start(slw_run *run, slw_job *jobs, size_t job_count, uint32_t sequence);

/* Goes on until it needs a transfer that is not done. When the jobs have finished, `needed` is NULL. */
slw_status slw_run_advance(slw_run *run);

/* Unless it succeeded, undoes its changes to the residuals. */
void slw_run_end(slw_run *run, bool succeeded);

/* Whether `peer` may be expecting data from this run, so that a notice to it would be misread. */
bool slw_run_has_greeted(const slw_run *run, int peer);

/* The buffers of an unfinished run are left to the transport for good. */
void slw_run_free(slw_run *run);

#endif
