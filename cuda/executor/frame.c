/* Encodes and decodes frames for tensors on a GPU. Only the payload crosses to the host, which computes the
 * checksum. */
#include <pthread.h>

#include <slimwire/cuda.h>

#include "codec/envelope.h"
#include "codec/frame.h"
#include "core/util.h"
#include "cuda/executor/device_residual.h"
#include "cuda/executor/machine.h"
#include "cuda/kernels/combine.h"

/* One workspace for each device. A call holds its lock until its work is complete. */
enum { MOST_DEVICES = 64 };
static struct workspace {
    pthread_mutex_t lock;
    void *data;
    size_t capacity;
} workspaces[MOST_DEVICES];

typedef struct transfer {
    slw_combination job;
    slw_term term;
    const void *payload_in; /* Only one of these two is set. It is in host memory. */
    void *payload_out;
    size_t payload_size;
    slw_feedback *feedback;
    cudaStream_t stream;
} transfer;

static void make_locks(void)
{
    for (size_t i = 0; i < MOST_DEVICES; i++)
        pthread_mutex_init(&workspaces[i].lock, NULL);
}

static slw_status reserve(struct workspace *workspace, size_t size)
{
    if (size <= workspace->capacity)
        return SLW_OK;
    cudaFree(workspace->data);
    workspace->data = NULL;
    workspace->capacity = 0;
    SLW_TRY(slw_cuda_allocate(size, &workspace->data));
    workspace->capacity = size;
    return SLW_OK;
}

static slw_status run(transfer *t, int device)
{
    bool capturing;
    SLW_TRY(slw_cuda_is_capturing(t->stream, &capturing));
    if (capturing)
        return slw_fail(SLW_ERR_ARG, "a frame is in host memory, so its call cannot be captured in a graph");
    if (t->feedback) {
        SLW_TRY(slw_device_residual_attach(t->feedback, device));
        const slw_device_residual *residual = slw_device_residual_of(t->feedback);
        t->job.residual = residual->values;
        t->job.saved = residual->previous;
        t->job.keep = residual->keep;
    }
    t->job.terms = &t->term;
    size_t offset = slw_round_up(t->payload_size, SLW_CUDA_ALIGNMENT),
           scratch = slw_cuda_combine_scratch_size(&t->job, 1);
    SLW_TRY(reserve(&workspaces[device], offset + scratch));
    char *payload = workspaces[device].data;

    if (t->payload_in) {
        t->term.data = payload;
        SLW_TRY_CUDA(
            cudaMemcpyAsync(payload, t->payload_in, t->payload_size, cudaMemcpyHostToDevice, t->stream),
            "copy a payload to the GPU");
    } else {
        t->job.output = payload;
    }
    if (t->feedback)
        slw_feedback_commit(t->feedback);
    SLW_TRY(slw_cuda_combine(&t->job, 1, payload + offset, scratch, t->stream));
    if (t->payload_out)
        SLW_TRY_CUDA(
            cudaMemcpyAsync(t->payload_out, payload, t->payload_size, cudaMemcpyDeviceToHost, t->stream),
            "copy a payload from the GPU");
    return slw_cuda_status(cudaStreamSynchronize(t->stream), "finish a frame");
}

static slw_status run_near(const void *tensor, transfer *t)
{
    if (t->job.count == 0)
        return SLW_OK;
    int devices, device, previous;
    SLW_TRY(slw_cuda_device_count(&devices));
    SLW_TRY(slw_cuda_locate(tensor, &device));
    if (device == SLW_NO_DEVICE)
        return slw_fail(SLW_ERR_ARG,
                        "the tensor is in host memory: use slw_encode() and slw_decode() for it");
    if (device >= MOST_DEVICES)
        return slw_fail(SLW_ERR_UNSUPPORTED, "the tensor is on GPU %d, but frames work on the first %d",
                        device, MOST_DEVICES);
    SLW_TRY(slw_cuda_enter(device, &previous));
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_locks);
    pthread_mutex_lock(&workspaces[device].lock);
    slw_status status = run(t, device);
    pthread_mutex_unlock(&workspaces[device].lock);
    slw_cuda_leave(device, previous);
    return status;
}

static slw_status write_payload(slw_combination job, size_t payload_size, const slw_call *call)
{
    return run_near(job.terms->data, &(transfer){.job = job,
                                                 .term = *job.terms,
                                                 .payload_out = job.output,
                                                 .payload_size = payload_size,
                                                 .feedback = call->feedback,
                                                 .stream = call->stream});
}

slw_status slw_cuda_encode(const void *src, size_t count, slw_dtype dtype, void *frame, size_t capacity,
                           size_t *size, const slw_call *call)
{
    return slw_frame_encode(write_payload, src, count, dtype, frame, capacity, size, call);
}

slw_status slw_cuda_decode(const void *frame, size_t size, void *dst, size_t count, slw_dtype dtype,
                           void *stream)
{
    slw_codec codec, none = slw_codec_none();
    SLW_TRY(slw_frame_open(frame, size, dst, count, dtype, &codec));
    transfer t = {
        .job = {.count = count, .dtype = dtype, .divisor = 1, .term_count = 1, .codec = &none, .output = dst},
        .term = {.codec = &codec, .weight = 1},
        .payload_in = (const char *)frame + SLW_FRAME_HEADER_SIZE,
        .payload_size = size - SLW_FRAME_HEADER_SIZE - SLW_CRC_SIZE,
        .stream = stream};
    return run_near(dst, &t);
}
