/* Times each codec on all ranks at once, as a collective runs it, and keeps the slowest rank's speeds. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "comm/probe/probe.h"
#include "core/hash.h"
#include "core/util.h"
#include "link/units.h"

static const char *const codecs[] = {"none", "float32", "float16", "bfloat16",
                                     "int8", "int4",    "sign",    "topk_int8:ratio=0.01"};

/* The tensor outgrows a core's own caches. Dense codecs take it a piece at a time. */
enum { CODECS = SLW_COUNT_OF(codecs), VALUES = 1 << 20, PIECE = 1 << 15, TERMS = 3 };
enum { ENCODE, DECODE, SUM, KINDS };

struct bench {
    slw_buffer input, output, payload, scratch;
};

/* The least time for each value over passes through the tensor, or through as much as `budget` allows. */
static slw_status time_kind(struct bench *bench, const slw_codec *codec, int kind, double budget,
                            double *best)
{
    slw_codec none = slw_codec_none();
    size_t piece = slw_codec_is_sparse(codec) ? VALUES / 2 : PIECE;
    slw_term terms[TERMS];
    for (size_t i = 0; i < TERMS; i++)
        terms[i] = (slw_term){codec, bench->payload.data, 1, false};
    *best = INFINITY;
    double start = slw_now(), now = start;
    while (now - start < budget || isinf(*best)) {
        double pass_start = now;
        size_t done = 0;
        do {
            if (kind == ENCODE)
                terms[0] = (slw_term){&none, (float *)bench->input.data + done, 1, true};
            slw_combination combination = {.count = piece,
                                           .dtype = SLW_FLOAT32,
                                           .divisor = 1,
                                           .terms = terms,
                                           .term_count = kind == SUM ? TERMS : 1,
                                           .codec = kind == ENCODE ? codec : &none,
                                           .output = kind == ENCODE ? bench->payload.data
                                                                    : (float *)bench->output.data + done};
            SLW_TRY(slw_combine(&combination, &bench->scratch));
            done += piece;
            now = slw_now();
        } while (done < VALUES && (now - start < budget || !isinf(*best)));
        *best = fmin(*best, fmax(now - pass_start, 1e-9) / (double)done);
    }
    return SLW_OK;
}

static slw_status time_codecs(struct bench *bench, double seconds, double times[CODECS][KINDS])
{
    SLW_TRY(slw_buffer_reserve(&bench->input, VALUES * sizeof(float), 0));
    SLW_TRY(slw_buffer_reserve(&bench->output, VALUES * sizeof(float), 0));
    SLW_TRY(slw_buffer_reserve(&bench->payload, PIECE * sizeof(float), 0));
    for (size_t i = 0; i < VALUES; i++) {
        uint64_t bits = slw_hash_word(slw_hash_word(0, i), 0);
        ((float *)bench->input.data)[i] = (float)(int16_t)bits * (float)(int16_t)(bits >> 16) * 0x1p-30f;
    }
    for (size_t i = 0; i < CODECS; i++) {
        slw_codec codec;
        SLW_TRY(slw_codec_parse(codecs[i], strlen(codecs[i]), &codec));
        for (int kind = 0; kind < KINDS; kind++)
            SLW_TRY(time_kind(bench, &codec, kind, seconds / (CODECS * KINDS), &times[i][kind]));
    }
    return SLW_OK;
}

slw_status slw_probe_codecs(slw_comm *comm, double seconds, slw_processor *cpu)
{
    struct bench bench = {0};
    double times[CODECS][KINDS] = {{0}};
    slw_status status = time_codecs(&bench, seconds, times);
    slw_buffer_free(&bench.input);
    slw_buffer_free(&bench.output);
    slw_buffer_free(&bench.payload);
    slw_buffer_free(&bench.scratch);
    SLW_TRY(slw_comm_share_status(comm, status));
    SLW_TRY(slw_allreduce(times, times, CODECS * KINDS, SLW_FLOAT64, SLW_MAX, comm, NULL));

    cpu->codec_count = CODECS;
    for (size_t i = 0; i < CODECS; i++) {
        /* Where memory sets the pace, further terms can seem free; they are not, once it no longer does. */
        double further = fmax((times[i][SUM] - times[i][DECODE]) / (TERMS - 1), times[i][DECODE] / 16);
        cpu->codecs[i] = (slw_codec_speed){.encode = slw_round_digits(1 / times[i][ENCODE], 3),
                                           .decode = slw_round_digits(1 / times[i][DECODE], 3),
                                           .accumulate = slw_round_digits(1 / further, 3)};
        memcpy(cpu->codecs[i].name, codecs[i], strcspn(codecs[i], "_"));
    }
    return SLW_OK;
}
