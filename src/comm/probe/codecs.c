/* Times each codec on all ranks at once, as a collective runs it, and keeps the slowest rank's speeds. */
#include "comm/probe/codecs.h"

#include <math.h>
#include <string.h>

#include "codec/ops.h"
#include "comm/probe/probe.h"
#include "core/hash.h"
#include "core/util.h"
#include "link/units.h"

/* The tensor is larger than a core's private caches. Dense codecs process it a piece at a time, each piece
 * with its own payload, as in a pipeline. */
enum { VALUES = 1 << 20, PIECE = 1 << 15 };

/* The codecs take turns, so that a busy moment does not make one of them seem slow. */
enum { TURNS = 3 };

struct bench {
    slw_buffer input, output, payload, scratch;
};

slw_codec slw_probe_codec(size_t id)
{
    slw_codec codec = slw_codec_of(&slw_codecs[id]);
    if (slw_codec_is_sparse(&codec)) {
        codec.values = &slw_codecs[SLW_CODEC_INT8];
        codec.ratio = 0.01;
    }
    return codec;
}

void slw_probe_fill(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = slw_hash_word(slw_hash_word(0, i), 0);
        values[i] = (float)(int16_t)bits * (float)(int16_t)(bits >> 16) * 0x1p-30f;
    }
}

void slw_probe_work_init(slw_probe_work *work, const slw_codec *codec, slw_probe_kind kind, size_t count,
                         void *tensor, void *payload)
{
    bool encodes = kind == SLW_PROBE_ENCODE;
    work->none = slw_codec_none();
    for (size_t i = 0; i < SLW_PROBE_TERMS; i++)
        work->terms[i] =
            encodes ? (slw_term){&work->none, tensor, 1, true} : (slw_term){codec, payload, 1, false};
    work->combination = (slw_combination){.count = count,
                                          .dtype = SLW_FLOAT32,
                                          .divisor = 1,
                                          .terms = work->terms,
                                          .term_count = kind == SLW_PROBE_SUM ? SLW_PROBE_TERMS : 1,
                                          .codec = encodes ? codec : &work->none,
                                          .output = encodes ? payload : tensor};
}

void slw_probe_set_speeds(slw_processor *processor, slw_probe_times times)
{
    processor->codec_count = SLW_NAMED_CODECS;
    for (size_t i = 0; i < SLW_NAMED_CODECS; i++) {
        /* When the measurement is limited by memory bandwidth, extra terms can appear free. They are not free
         * on data in cache, so charge each at least 1/16 of a decode. */
        double decode = times[i][SLW_PROBE_DECODE];
        double further = fmax((times[i][SLW_PROBE_SUM] - decode) / (SLW_PROBE_TERMS - 1), decode / 16);
        processor->codecs[i] =
            (slw_codec_speed){.encode = slw_round_digits(1 / times[i][SLW_PROBE_ENCODE], 3),
                              .decode = slw_round_digits(1 / decode, 3),
                              .accumulate = slw_round_digits(1 / further, 3)};
        memcpy(processor->codecs[i].name, slw_codecs[i].name, strlen(slw_codecs[i].name));
    }
}

/* Sets `*best` to the time per value of the fastest pass over the tensor. The first pass stops early if
 * `budget` runs out. */
static slw_status time_kind(struct bench *bench, const slw_codec *codec, slw_probe_kind kind, double budget,
                            double *best)
{
    size_t piece = slw_codec_is_sparse(codec) ? VALUES / 2 : PIECE;
    float *tensor = kind == SLW_PROBE_ENCODE ? bench->input.data : bench->output.data;
    size_t stride = slw_round_up(slw_codec_payload_size(codec, piece, SLW_FLOAT32), 64);
    *best = INFINITY;
    double start = slw_now(), now = start;
    while (now - start < budget || isinf(*best)) {
        double pass_start = now;
        size_t done = 0;
        do {
            slw_probe_work work;
            slw_probe_work_init(&work, codec, kind, piece, tensor + done,
                                (char *)bench->payload.data + done / piece * stride);
            SLW_TRY(slw_combine(&work.combination, &bench->scratch));
            done += piece;
            now = slw_now();
        } while (done < VALUES && (now - start < budget || !isinf(*best)));
        *best = fmin(*best, fmax(now - pass_start, 1e-9) / (double)done);
    }
    return SLW_OK;
}

static slw_status time_codecs(struct bench *bench, double seconds, slw_probe_times times)
{
    SLW_TRY(slw_buffer_reserve(&bench->input, VALUES * sizeof(float), 0));
    SLW_TRY(slw_buffer_reserve(&bench->output, VALUES * sizeof(float), 0));
    SLW_TRY(slw_buffer_reserve(&bench->payload, VALUES * sizeof(float), 0));
    memset(bench->payload.data, 0, VALUES * sizeof(float));
    slw_probe_fill(bench->input.data, VALUES);
    double budget = seconds / (TURNS * SLW_NAMED_CODECS * SLW_PROBE_KINDS);
    for (size_t turn = 0; turn < (size_t)TURNS * SLW_NAMED_CODECS; turn++) {
        size_t i = turn % SLW_NAMED_CODECS;
        slw_codec codec = slw_probe_codec(i);
        for (slw_probe_kind kind = 0; kind < SLW_PROBE_KINDS; kind++) {
            double each;
            SLW_TRY(time_kind(bench, &codec, kind, budget, &each));
            times[i][kind] = turn == i ? each : fmin(times[i][kind], each);
        }
    }
    return SLW_OK;
}

slw_status slw_probe_codecs(slw_comm *comm, double seconds, slw_processor *cpu)
{
    struct bench bench = {0};
    slw_probe_times times = {{0}};
    slw_status status = time_codecs(&bench, seconds, times);
    slw_buffer_free(&bench.input);
    slw_buffer_free(&bench.output);
    slw_buffer_free(&bench.payload);
    slw_buffer_free(&bench.scratch);
    SLW_TRY(slw_comm_share_status(comm, status));
    SLW_TRY(slw_allreduce(times, times, sizeof times / sizeof **times, SLW_FLOAT64, SLW_MAX, comm, NULL));
    slw_probe_set_speeds(cpu, times);
    return SLW_OK;
}
