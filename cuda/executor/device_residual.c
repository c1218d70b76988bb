#include "cuda/executor/device_residual.h"

#include <stdlib.h>

#include "core/util.h"
#include "cuda/executor/machine.h"

typedef struct piece {
    void *host, *device;
    size_t size;
} piece;

/* Graphs may use the residual on any stream, so this waits for the whole device before it copies. */
static slw_status transfer(const slw_device_residual *residual, const piece *pieces, size_t count,
                           bool to_device)
{
    int previous;
    SLW_TRY(slw_cuda_enter(residual->device, &previous));
    cudaError_t error = cudaDeviceSynchronize();
    for (const piece *p = pieces; p < pieces + count && error == cudaSuccess; p++)
        if (p->host)
            error = to_device ? cudaMemcpy(p->device, p->host, p->size, cudaMemcpyHostToDevice)
                              : cudaMemcpy(p->host, p->device, p->size, cudaMemcpyDeviceToHost);
    if (error == cudaSuccess)
        error = cudaDeviceSynchronize();
    slw_cuda_leave(residual->device, previous);
    return slw_cuda_status(error, "copy a residual");
}

static slw_status transfer_values(slw_feedback *feedback, float *previous, bool to_device)
{
    const slw_device_residual *residual = slw_device_residual_of(feedback);
    size_t size = feedback->count * sizeof(float);
    piece pieces[] = {{feedback->values, residual->values, size}, {previous, residual->previous, size}};
    return transfer(residual, pieces, SLW_COUNT_OF(pieces), to_device);
}

static slw_status download(slw_feedback *feedback)
{
    if (slw_device_residual_of(feedback)->is_captured)
        slw_feedback_commit(feedback);
    return transfer_values(feedback, feedback->previous, false);
}

static float *saved_values(const slw_feedback *feedback)
{
    return feedback->previous && !feedback->can_roll_back ? feedback->values : feedback->previous;
}

static slw_status upload(slw_feedback *feedback)
{
    return transfer_values(feedback, saved_values(feedback), true);
}

static slw_status upload_keep(slw_feedback *feedback)
{
    const slw_device_residual *residual = slw_device_residual_of(feedback);
    return transfer(residual, &(piece){&feedback->keep, residual->keep, sizeof feedback->keep}, 1, true);
}

static void destroy(void *context)
{
    cudaFree(((slw_device_residual *)context)->values);
    cudaFree(((slw_device_residual *)context)->spare);
    free(context);
}

slw_status slw_device_residual_check(const slw_feedback *feedback, int device)
{
    const slw_device_residual *residual = slw_device_residual_of(feedback);
    if (residual && residual->device != device)
        return slw_fail(SLW_ERR_ARG, "the feedback's residual is on GPU %d, but the call is on GPU %d",
                        residual->device, device);
    return SLW_OK;
}

/* Unlike upload(), this does not wait for the device, which may be waiting for a peer. */
static slw_status fill(const slw_device_residual *residual, const slw_feedback *feedback)
{
    size_t size = feedback->count * sizeof(float);
    SLW_TRY(slw_cuda_fill(residual->values, feedback->values, size));
    if (residual->previous)
        SLW_TRY(slw_cuda_fill(residual->previous, saved_values(feedback), size));
    return slw_cuda_fill(residual->keep, &feedback->keep, sizeof feedback->keep);
}

slw_status slw_device_residual_attach(slw_feedback *feedback, int device)
{
    if (slw_device_residual_of(feedback))
        return slw_device_residual_check(feedback, device);

    size_t padded = slw_round_up(feedback->count, 16 / sizeof(float)), arrays = feedback->previous ? 2 : 1;
    void *memory;
    SLW_TRY(slw_cuda_allocate((arrays * padded + 1) * sizeof(float), &memory));
    slw_device_residual *residual = malloc(sizeof *residual);
    if (!residual) {
        cudaFree(memory);
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the record of a residual on the GPU");
    }
    float *values = memory;
    *residual = (slw_device_residual){device,
                                      padded * sizeof(float),
                                      values,
                                      feedback->previous ? values + padded : NULL,
                                      values + arrays * padded,
                                      NULL,
                                      false};
    slw_status status = fill(residual, feedback);
    if (status == SLW_OK)
        feedback->keeper = (slw_residual_keeper){residual, download, upload, upload_keep, destroy};
    else
        destroy(residual);
    return status;
}
