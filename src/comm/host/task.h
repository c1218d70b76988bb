/* A task is a group's collectives, or one send or receive. A runner has the memory to run one. */
#ifndef SLW_COMM_HOST_TASK_H
#define SLW_COMM_HOST_TASK_H

#include "comm/host/queue.h"

struct slw_runner {
    slw_runner *next;
    bool is_busy, is_agreeing;
    slw_run run;
    slw_pipeline pipeline;
    slw_greeting greeting;
    slw_job agreement;
    slw_buffer undo;
};

struct slw_task {
    slw_task *next;
    slw_request *request;
    slw_array jobs;
    uint32_t sequence;
    size_t turn;          /* How many queued sends or receives along the same way came before it. */
    slw_runner *runner;   /* NULL until it starts. */
    slw_transfer *needed; /* What it is waiting for. */
};

static inline const slw_shape *slw_task_shape(const slw_task *task)
{
    return &SLW_ITEMS(task->jobs, slw_job)->shape;
}

slw_status slw_task_start(slw_task *task, slw_runner *runner);

/* When the task has finished, `task->needed` is NULL. */
slw_status slw_task_advance(slw_task *task);

/* Keeps or undoes the changes to the residuals, releases them, and fills in the reports. */
void slw_task_end(slw_task *task, bool succeeded);

#endif
