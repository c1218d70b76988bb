/* A kernel for each fault that check.sh must find. */

__global__ void local_array(const int *indices, float *values)
{
    float table[64];
    for (int i = 0; i < 64; i++)
        table[i] = values[i];
    for (int i = 1; i < indices[0]; i++)
        table[indices[i]] = -table[indices[i - 1]];
    values[0] = table[0];
}

/* Its launch bounds leave 32 registers for 64 live values. */
__global__ void __launch_bounds__(1024, 2) spill(volatile int *values)
{
    int held[64];
#pragma unroll
    for (int i = 0; i < 64; i++)
        held[i] = values[i];
#pragma unroll
    for (int i = 0; i < 64; i++)
        values[i] = held[63 - i];
}

__global__ void dense_narrow(const float *from, float *to)
{
    to[threadIdx.x] = from[threadIdx.x];
}

__global__ void approximate(float *values)
{
    values[0] = __fdividef(values[0], values[1]);
}

__global__ void fusable(float *values)
{
    values[0] *= values[1];
}
