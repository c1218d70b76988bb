#ifndef SLW_CORE_PROCESS_H
#define SLW_CORE_PROCESS_H

/* A number above 0 that changes in a forked child. Unlike getpid(), it costs no system call. */
unsigned slw_process(void);

#endif
