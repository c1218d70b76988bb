/* The host executor: it runs one pipeline over a transport, and never waits. */
#ifndef SLW_COMM_HOST_RUN_H
#define SLW_COMM_HOST_RUN_H

#include <slimwire/comm.h>

#include "codec/backlog.h"
#include "comm/device.h"
#include "comm/host/bypass.h"
#include "comm/host/clearing.h"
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

/* Starts zeroed but for the first three fields, and keeps its memory from one pipeline to the next. */
typedef struct slw_run {
    const slw_transport *transport;
    const slw_cluster *cluster;
    const slw_device *device;

    slw_pipeline pipeline;
    const slw_greeting *greeting; /* NULL if the ranks have agreed already. */
    slw_cursor cursor;
    size_t issued; /* The rounds before this have sent, */
    size_t posted; /* and those before this have their receives posted. */
    bool greeted_posted_round;

    slw_array slots; /* A plan and its transfers for each batch in flight. */
    slw_buffer arenas;
    char *first_arena; /* In `arenas`, or for staged jobs in memory of the device's choosing. */
    size_t arena_stride;
    slw_staging *staging;
    bool is_staged;
    slw_buffer terms, scratch;
    slw_backlog backlog;
    slw_bypass bypass;
    slw_clearing clearing; /* Of the round that is next to be issued. */

    slw_buffer peers, mailboxes;
    size_t carry_limit;
    slw_transfers greetings_in, greetings_out;
} slw_run;

/* Allocates all that the transfers need. Sends nothing, and leaves each job's wire_bytes set. */
slw_status slw_run_start(slw_run *run, const slw_pipeline *pipeline, const slw_greeting *greeting);

/* Goes on until it needs a transfer that is not done, which the caller completes and marks. When the pipeline
 * has finished, `*needed` is NULL. */
slw_status slw_run_advance(slw_run *run, slw_transfer **needed);

/* Whether there is work to do ahead while `needed`, from slw_run_advance(), is on its way. If so,
 * slw_run_work_ahead() does a few microseconds of it. No result depends on how much is done. */
bool slw_run_can_work_ahead(slw_run *run, const slw_transfer *needed);
void slw_run_work_ahead(slw_run *run);

/* Whether `peer` may be expecting data from this run, so that a notice to it would be misread. */
bool slw_run_has_greeted(const slw_run *run, int peer);

/* If `is_abandoned`, the transport may still use the buffers, so they are left to it for good. */
void slw_run_free(slw_run *run, bool is_abandoned);

#endif
