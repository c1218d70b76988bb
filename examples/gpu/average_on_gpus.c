/* Averages a tensor over GPUs with int8 and error feedback: once by a call, and then from a CUDA graph.
 *
 *     mpirun -n 8 average_on_gpus [COUNT] */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <cuda_runtime_api.h>

#include <slimwire/mpi.h>

#include <slimwire/cuda.h>

static void require(int holds, const char *reason)
{
    if (!holds) {
        fprintf(stderr, "average_on_gpus: %s\n", reason);
        MPI_Abort(MPI_COMM_WORLD, 1);
        exit(1);
    }
}

static void slw(slw_status status)
{
    require(status == SLW_OK, slw_last_error());
}

static void cuda(cudaError_t error)
{
    require(error == cudaSuccess, cudaGetErrorString(error));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    size_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : 1 << 24, size = count * sizeof(float);
    require(count > 0 && count <= SIZE_MAX / sizeof(float), "COUNT must be a whole number above 0");

    /* Each rank takes the GPU near it, which becomes its current device. */
    slw_comm *comm;
    slw_cuda_info info = SLW_CUDA_INFO_INIT;
    slw(slw_comm_from_mpi_cuda(MPI_COMM_WORLD, NULL, NULL, &comm));
    slw(slw_comm_get_cuda_info(comm, &info));
    int rank = slw_comm_rank(comm), ranks = slw_comm_ranks(comm);

    float *values = malloc(size);
    require(values != NULL, "out of memory");
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(sin((double)i) * (rank + 1));
    void *gradient, *average;
    cudaStream_t stream;
    cuda(cudaMalloc(&gradient, size));
    cuda(cudaMalloc(&average, size));
    cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    cuda(cudaMemcpyAsync(gradient, values, size, cudaMemcpyHostToDevice, stream));

    slw_feedback *feedback;
    slw_report report = SLW_REPORT_INIT;
    slw(slw_feedback_create(count, NULL, &feedback));
    const slw_call *call =
        SLW_CALL(.codec = "int8", .feedback = feedback, .stream = stream, .report = &report);
    slw(slw_allreduce(gradient, average, count, SLW_FLOAT32, SLW_AVG, comm, call));

    /* That call has allocated all that this shape needs, so it can now be captured. */
    if (info.transport == SLW_CUDA_NCCL) {
        cudaGraph_t graph;
        cudaGraphExec_t step;
        cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        slw(slw_allreduce(gradient, average, count, SLW_FLOAT32, SLW_AVG, comm, call));
        cuda(cudaStreamEndCapture(stream, &graph));
        cuda(cudaGraphInstantiate(&step, graph, 0));
        for (int i = 0; i < 10; i++)
            cuda(cudaGraphLaunch(step, stream));
        slw(slw_comm_synchronize(comm, stream));
        cuda(cudaGraphExecDestroy(step));
        cuda(cudaGraphDestroy(graph));
    }
    slw(slw_comm_synchronize(comm, stream));

    cuda(cudaMemcpy(values, average, size, cudaMemcpyDeviceToHost));
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += pow(values[i] - sin((double)i) * (ranks + 1) / 2, 2);
    if (rank == 0)
        printf("%d ranks, %s: %s by %s sent %llu bytes for a tensor of %zu; RMS error %.4f\n", ranks,
               info.transport == SLW_CUDA_NCCL ? "over NCCL" : "staged through MPI", report.codec,
               report.algorithm, (unsigned long long)report.wire_bytes, size, sqrt(squares / (double)count));

    slw_feedback_destroy(feedback);
    slw_comm_destroy(comm);
    cuda(cudaStreamDestroy(stream));
    cuda(cudaFree(gradient));
    cuda(cudaFree(average));
    free(values);
    MPI_Finalize();
    return 0;
}
