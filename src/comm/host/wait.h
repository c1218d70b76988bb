/* Completes the transfers that a queue's tasks need, or says which peer is to blame. */
#ifndef SLW_COMM_HOST_WAIT_H
#define SLW_COMM_HOST_WAIT_H

#include "comm/host/queue.h"

/* Blocks on the one transfer that depends on none of the others. */
slw_status slw_queue_wait_for_one(slw_queue *queue);

/* Needs a transport that can be polled. `moved` says whether any transfer completed. */
slw_status slw_queue_poll_all(slw_queue *queue, bool *moved);

#endif
