/* One call: what was asked, how it will be done, and its buffers. */
#ifndef SLW_COMM_JOB_H
#define SLW_COMM_JOB_H

#include <slimwire/explain.h>

#include "codec/codec.h"
#include "codec/feedback.h"

typedef struct slw_algorithm slw_algorithm;

typedef enum slw_memory {
    SLW_MEMORY_HOST,
    SLW_MEMORY_DEVICE, /* On GPUs that communicate through NCCL. */
    SLW_MEMORY_STAGED  /* On GPUs, with the payloads sent over the host's transport. */
} slw_memory;

/* Everything that ranks must agree on, except the codec and algorithm. */
typedef struct slw_shape {
    slw_collective collective;
    slw_dtype dtype;
    slw_op op;
    slw_memory memory;
    size_t count;
    int root;   /* The rank that broadcasts or sends. */
    int target; /* The rank that is sent to. */
} slw_shape;

typedef struct slw_choice {
    slw_codec codec;
    slw_codec tensor;  /* Always "none". */
    slw_codec intra;   /* For terms within a node. */
    slw_codec partial; /* For partial sums: `codec`, unless that would round a sum that must be exact. */
    const slw_algorithm *algorithm;
    /* If set, NCCL's own collective does the work, and `algorithm` is only used to estimate its time. */
    bool is_native;
    size_t chunk_bytes; /* The size of message to aim for. */
    int lag;            /* How many chunks each stage runs ahead of the next. */
    double seconds, expected_error;
    size_t wire_bytes; /* Bytes sent by the rank that the cost model simulated. */
    char codec_text[SLW_CODEC_TEXT_CAPACITY];
    uint64_t digest; /* A hash of the shape, and of the fields above that ranks must agree on. */
} slw_choice;

enum { SLW_VOTE_WORDS = 4 };

typedef struct slw_job {
    slw_shape shape;
    slw_choice choice;
    const void *send;
    void *recv;
    size_t stride; /* As `part_stride` in slw_call, but always 0 if there are no gaps. */
    slw_feedback *feedback;
    /* These three are as in slw_combination. They are set while the job runs, if it has feedback and a lossy
     * codec. */
    float *residual, *saved;
    const float *keep;
    void *stream;
    bool via_device; /* Its buffers are on the host, but only the device can reach the peers. */
    slw_report *report;
    /* A send to oneself and its receive merge into one job. This says which half is still missing. */
    enum { SLW_LACKS_NOTHING, SLW_LACKS_SEND, SLW_LACKS_RECV } lacks;
    /* If set, the job is a *vote*: an all-reduce of SLW_VOTE_WORDS words, whose buffers are kept in its
     * request. This function then checks the sums, and an error from it fails the request. */
    slw_status (*judge)(const uint64_t *sums, int ranks);

    /* Set by the pipeline. The tensor is cut into `shards`, and each shard into `chunks` pieces of up to
     * `piece` values. Chunk c is piece c of every shard. Cuts fall on multiples of `granule` values, so that
     * they split no codec block. A granule of 0 means that the codec does not allow chunking. */
    int shards;
    size_t granule, piece, chunks;
    size_t wire_bytes;

    /* Set by the host's queue. */
    slw_request *request;
    bool has_succeeded;
    bool may_be_undone;          /* Its request can still fail, or be abandoned, once it has succeeded. */
    struct slw_job *next_on_way; /* The next send or receive that waits for the same sender and receiver. */
} slw_job;

static inline bool slw_shape_reduces(const slw_shape *shape)
{
    return shape->collective == SLW_ALLREDUCE || shape->collective == SLW_REDUCE_SCATTER;
}

static inline bool slw_choice_is_exact(const slw_choice *choice)
{
    return slw_codec_is_none(&choice->codec) && slw_codec_is_none(&choice->intra);
}

/* The stride between the ranks' parts in the send or receive buffer, or 0 if that buffer is contiguous. */
static inline size_t slw_job_send_stride(const slw_job *job)
{
    return job->shape.collective == SLW_REDUCE_SCATTER ? job->stride : 0;
}

static inline size_t slw_job_recv_stride(const slw_job *job)
{
    return job->shape.collective == SLW_ALLGATHER ? job->stride : 0;
}

static inline bool slw_job_has_residual(const slw_job *job)
{
    return job->feedback && !slw_choice_is_exact(&job->choice);
}

static inline void slw_jobs_release(const slw_job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        slw_feedback_release(jobs[i].feedback);
}

const char *slw_choice_algorithm_name(const slw_choice *choice);

/* The job whose memory kind and stream represent the whole group: the first that is not empty, or else the
 * last. */
static inline const slw_job *slw_jobs_leader(const slw_job *jobs, size_t count)
{
    while (count-- > 1 && jobs->shape.count == 0)
        jobs++;
    return jobs;
}

/* Refuses a bad collective, type, operation or count. */
slw_status slw_shape_check(const slw_shape *shape, int ranks);

/* How many values the call's buffers hold. */
size_t slw_shape_send_count(const slw_shape *shape, int ranks);
size_t slw_shape_recv_count(const slw_shape *shape, int ranks);

uint64_t slw_shape_hash(const slw_shape *shape);

/* Writes a description such as "allreduce (sum) of 1000 float32". */
void slw_shape_describe(const slw_shape *shape, char *text, size_t capacity);

/* Fills in the caller's report, if there is one. */
void slw_choice_report(const slw_choice *choice, size_t wire_bytes, slw_report *report);

#endif
