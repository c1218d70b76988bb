#include "comm/job.h"

#include <stdio.h>
#include <string.h>

#include "comm/plan/algorithm.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/options.h"
#include "core/text.h"
#include "core/util.h"

static const char *const names[] = {"allreduce", "reduce_scatter", "allgather",
                                    "alltoall",  "broadcast",      "sendrecv"};

const char *slw_collective_name(slw_collective collective)
{
    return (size_t)collective < SLW_COUNT_OF(names) ? names[collective] : "unknown";
}

slw_status slw_collective_parse(const char *name, slw_collective *collective)
{
    SLW_REQUIRE(name);
    SLW_REQUIRE(collective);
    for (size_t i = 0; i < SLW_COUNT_OF(names); i++)
        if (slw_is_name(name, names[i])) {
            *collective = (slw_collective)i;
            return SLW_OK;
        }
    return slw_fail(SLW_ERR_ARG,
                    "unknown collective \"%s\"; the collectives are allreduce, reduce_scatter, allgather, "
                    "alltoall, broadcast and sendrecv",
                    name);
}

size_t slw_shape_send_count(const slw_shape *shape, int ranks)
{
    bool per_rank = shape->collective == SLW_REDUCE_SCATTER || shape->collective == SLW_ALLTOALL;
    return shape->count * (per_rank ? (size_t)ranks : 1);
}

size_t slw_shape_recv_count(const slw_shape *shape, int ranks)
{
    bool per_rank = shape->collective == SLW_ALLGATHER || shape->collective == SLW_ALLTOALL;
    return shape->count * (per_rank ? (size_t)ranks : 1);
}

slw_status slw_shape_check(const slw_shape *shape, int ranks)
{
    if ((size_t)shape->collective >= SLW_COUNT_OF(names))
        return slw_fail(SLW_ERR_ARG, "collective %d is not an slw_collective", (int)shape->collective);
    if ((unsigned)shape->op > SLW_MIN)
        return slw_fail(SLW_ERR_ARG, "operation %d is not an slw_op", (int)shape->op);
    SLW_TRY(slw_check_shape(shape->count, shape->dtype));
    bool per_rank = shape->collective != SLW_ALLREDUCE && shape->collective < SLW_BROADCAST;
    if (per_rank && shape->count > SLW_MAX_COUNT / (size_t)ranks)
        return slw_fail(SLW_ERR_ARG, "%zu values for each of %d ranks are more than 2^48", shape->count,
                        ranks);
    return SLW_OK;
}

void slw_shape_describe(const slw_shape *shape, char *text, size_t capacity)
{
    char detail[48] = "";
    if (slw_shape_reduces(shape))
        snprintf(detail, sizeof detail, " (%s)", slw_op_name(shape->op));
    else if (shape->collective == SLW_BROADCAST)
        snprintf(detail, sizeof detail, " from rank %d", shape->root);
    else if (shape->collective == SLW_SENDRECV)
        snprintf(detail, sizeof detail, " from rank %d to rank %d", shape->root, shape->target);
    snprintf(text, capacity, "%s%s of %zu %s%s", slw_collective_name(shape->collective), detail, shape->count,
             slw_dtype_name(shape->dtype), shape->memory == SLW_MEMORY_HOST ? "" : " on the GPU");
}

const char *slw_choice_algorithm_name(const slw_choice *choice)
{
    return choice->is_native ? "nccl" : choice->algorithm->name;
}

void slw_choice_report(const slw_choice *choice, size_t wire_bytes, slw_report *report)
{
    if (!report)
        return;
    slw_report full = {.wire_bytes = wire_bytes,
                       .chunk_bytes = choice->chunk_bytes,
                       .predicted_seconds = choice->seconds,
                       .expected_error = choice->expected_error};
    /* Leave out any label that slw_job_label() has appended after a space. */
    memcpy(full.codec, choice->codec_text, strcspn(choice->codec_text, " "));
    memcpy(full.algorithm, slw_choice_algorithm_name(choice), strlen(slw_choice_algorithm_name(choice)));
    slw_options_write(report, &full, sizeof full);
}

uint64_t slw_shape_hash(const slw_shape *shape)
{
    uint64_t kinds = (uint64_t)shape->collective | shape->dtype << 8 | shape->op << 16 | shape->memory << 24;
    uint64_t ranks = (uint64_t)shape->root << 32 | (uint32_t)shape->target;
    return slw_hash_word(slw_hash_word(slw_hash_word(0, kinds), shape->count), ranks);
}
