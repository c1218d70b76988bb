/* What tests can ask of the emulated CUDA runtime. A breach of CUDA's or NCCL's rules aborts the process. */
#ifndef TESTS_CUDA_EMU_EMU_H
#define TESTS_CUDA_EMU_EMU_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The order of blocks, warps and lanes. Streams that the awaited one does not need run as late as they can
 * under EMU_ASCENDING, and as early as they can under EMU_DESCENDING. The default is EMU_SHUFFLED. */
typedef enum emu_order { EMU_ASCENDING, EMU_DESCENDING, EMU_SHUFFLED, EMU_ORDER_COUNT } emu_order;
void emu_set_order(emu_order order);

/* Totals for the process. */
typedef struct emu_counters {
    uint64_t allocations;      /* Memory, streams and events, made or freed. */
    uint64_t synchronisations; /* Calls that wait for a device or ask how far it is, but for a watchdog's. */
    uint64_t launches;
    uint64_t blocks; /* That have run. */
    /* What kernels have loaded by __ldca(): in all, and counting only the busiest block of each launch. */
    uint64_t loaded_bytes, serial_bytes;
    uint64_t lazy_loads; /* First launches of kernels that were not loaded, which may wait for the device. */
    uint64_t nccl_launches; /* Groups, and operations outside one. */
    uint64_t bytes_to_host, bytes_to_device;
} emu_counters;
emu_counters emu_count(void);

/* The machine starts with 4 devices. */
enum { EMU_NO_DRIVER = -1 };
void emu_set_device_count(int count);

/* Each device starts with 4. */
void emu_set_multiprocessors(int count);

/* Lets `count` more allocations of memory succeed, and fails the next one. */
void emu_fail_allocation_after(int count);

/* Makes the __syncthreads() or __syncwarp() on this line do nothing.
 * `file` is a path's last part, and is kept. */
void emu_remove_barrier(const char *file, int line);

/* From now on ncclSend ends as soon as NCCL has copied its bytes, which leave only in ncclCommDestroy. So
 * they are lost if the process aborts the communicator or exits without destroying it. */
void emu_buffer_sends(void);

/* From now on, NCCL calls that differ between ranks end without an error, as small ones may with NCCL. */
void emu_tolerate_mismatches(void);

/* How long a wait may see no progress before it counts as a hang. */
void emu_set_patience(double seconds);

#ifdef __cplusplus
}
#endif

#endif
