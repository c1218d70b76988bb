/* What a running kernel asks of the emulator. */
#ifndef TESTS_CUDA_EMU_KERNEL_H
#define TESTS_CUDA_EMU_KERNEL_H

#include <stdint.h>

#include <driver_types.h>
#include <vector_types.h>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emu
{

extern unsigned lane;

enum class WarpOp { sync, shuffle, ballot, match, add, min, max, bit_and, bit_or, bit_xor };

/* Waits for the lanes in `mask`. A shuffle gives the value of the lane `source`. */
int64_t warp_collective(WarpOp op, unsigned mask, int64_t value, unsigned source = 0);

/* Waits for the block's threads, which must all be at one line. Counts the true and the false votes. */
struct Votes {
    unsigned yes, no;
};
Votes barrier(bool vote, int line);

/* For emu_counters.serial_bytes. The address must be aligned to the size. */
void count_load(const void *address, size_t size);

/* See emu_remove_barrier(). */
bool is_removed(const char *file, int line);

/* Takes over `closure`, which holds the arguments. */
cudaError_t launch(const cudaLaunchConfig_t *config, const void *kernel, void (*run)(const void *closure),
                   const void *closure, void (*destroy)(const void *closure));
void check_argument(const void *pointer);

} // namespace emu

#endif
