#ifndef SLW_CODEC_SCRATCH_H
#define SLW_CODEC_SCRATCH_H

#include "core/buffer.h"

/* This thread's scratch, for calls that have no handle to keep it in. It is freed when the thread exits. */
slw_status slw_thread_scratch(slw_buffer **scratch);

#endif
