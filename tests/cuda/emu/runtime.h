/* What the parts of the emulator, and the double of NCCL, share. */
#ifndef TESTS_CUDA_EMU_RUNTIME_H
#define TESTS_CUDA_EMU_RUNTIME_H

#include <functional>
#include <memory>
#include <mutex>

#include <cuda_runtime_api.h>

#include "cuda/emu/emu.h"

namespace emu
{

/* One thread is inside the runtime at a time. It may enter again. */
struct Lock {
    Lock();
    ~Lock();
    Lock(const Lock &) = delete;
};
#define EMU_LOCK emu::Lock lock

/* For a thread that is blocked: lets the others in for a moment. */
void pause();

extern emu_order order;
extern emu_counters counters;
extern double patience;
extern bool buffers_sends, tolerates_mismatches;

[[noreturn]] void breach(const char *format, ...) __attribute__((format(printf, 1, 2)));
uint32_t random_below(uint32_t bound);
int current_device();

/* Keeps `error` for cudaGetLastError(), and returns it. */
cudaError_t fail(cudaError_t error);
cudaError_t check_driver();

/* The owner of memory is a device's number, or one of these. */
enum { PAGEABLE = -2, PINNED = -1 };

/* A range that starts in an allocation must end in it. */
int owner_of(const void *data, size_t size, const char *caller);

/* Makes the memory of one device addressable, or with PAGEABLE, of none. */
void expose_memory(int device);

enum class Progress { none, some, done };

/* Called until it is done. Each run of the work, as when a graph is replayed, uses a fresh copy. */
using Work = std::function<Progress()>;

void enqueue(cudaStream_t stream, const char *name, Work work);

/* For work that mostly waits, and so calls expose_memory() itself when it has something to move. */
void enqueue_polled(cudaStream_t stream, const char *name, Work work);

/* Whether a launch would return at once. If not, this runs what work it can. */
bool has_room(cudaStream_t stream);

int device_of(cudaStream_t stream);
bool is_capturing(cudaStream_t stream);
void forbid_during_capture(const char *caller);
void synchronise(cudaStream_t stream, const char *caller);
void synchronise_device(int device, const char *caller);

} // namespace emu

#endif
