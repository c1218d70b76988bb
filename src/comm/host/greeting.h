/* A *greeting* is the header of a call's first message to each peer. Ranks compare greetings to detect that
 * they are making different calls. */
#ifndef SLW_COMM_HOST_GREETING_H
#define SLW_COMM_HOST_GREETING_H

#include "comm/job.h"

/* A greeting is always received into a buffer large enough for any call's, since MPI can overrun a receive
 * buffer that is too small. On the wire it is the fixed fields, the text padded to a multiple of 16 bytes,
 * and then any data that it carries. */
enum { SLW_GREETING_CAPACITY = 512 };

typedef struct slw_greeting {
    uint16_t size;
    uint8_t protocol;
    uint8_t failure; /* If not SLW_OK, this is a notice that the sender has failed, and `text` says why. */
    uint32_t sequence;
    uint64_t digest;
    uint64_t count, total_count;
    uint32_t calls;
    int32_t root;
    uint8_t collective, dtype, op, memory;
    char text[SLW_GREETING_CAPACITY - 44];
} slw_greeting;

/* `sequence` counts the communicator's collectives, so that a call that one rank refused is noticed. */
void slw_greeting_make(slw_greeting *greeting, const slw_job *jobs, size_t job_count, uint32_t sequence);
void slw_greeting_make_notice(slw_greeting *greeting, slw_status failure, const char *text);

/* Returns SLW_ERR_MISMATCH, describing both calls, if they differ. If the peer sent a notice, returns the
 * failure that it reports. */
slw_status slw_greeting_check(const slw_greeting *ours, int self, const void *received, int peer);

#endif
