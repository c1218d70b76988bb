/* The codec benchmarks that the CPU and GPU probes share. */
#ifndef SLW_COMM_PROBE_CODECS_H
#define SLW_COMM_PROBE_CODECS_H

#include "codec/combine.h"
#include "codec/list.h"
#include "link/profile.h"

enum { SLW_PROBE_TERMS = 3 };
typedef enum slw_probe_kind {
    SLW_PROBE_ENCODE,
    SLW_PROBE_DECODE,
    SLW_PROBE_SUM,
    SLW_PROBE_KINDS
} slw_probe_kind;

/* Seconds for each value. */
typedef double slw_probe_times[SLW_NAMED_CODECS][SLW_PROBE_KINDS];

/* A combination, and what it points to. */
typedef struct slw_probe_work {
    slw_combination combination;
    slw_term terms[SLW_PROBE_TERMS];
    slw_codec none;
} slw_probe_work;

/* The codec with this id, with the parameters at which profiles record its speed. */
slw_codec slw_probe_codec(size_t id);
void slw_probe_fill(float *values, size_t count);

/* Encoding reads `tensor` and writes `payload`. The other kinds go the other way. */
void slw_probe_work_init(slw_probe_work *work, const slw_codec *codec, slw_probe_kind kind, size_t count,
                         void *tensor, void *payload);

void slw_probe_set_speeds(slw_processor *processor, slw_probe_times times);

#endif
