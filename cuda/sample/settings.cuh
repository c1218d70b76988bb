/* A row's settings, copied to shared memory and checked as slw_sampling_read() does. */
#ifndef SLW_CUDA_SAMPLE_SETTINGS_CUH
#define SLW_CUDA_SAMPLE_SETTINGS_CUH

#include "cuda/sample/block.cuh"

/* An slw_sampling as raw words, because a __shared__ variable cannot have default member initialisers. */
struct SharedSettings {
    uint64_t words[sizeof(slw_sampling) / sizeof(uint64_t)];

    __device__ const slw_sampling &get() const
    {
        return *reinterpret_cast<const slw_sampling *>(words);
    }
};

/* The caller may have been built with an older or newer slw_sampling, so the array's stride is its
 * struct_size. Missing fields take their defaults, and unknown ones must be zero. */
SLW_DEVICE slw_fault copy_settings(const slw_sample_call &call, size_t row, SharedSettings &ours)
{
    size_t size = call.settings ? call.settings->struct_size : 0;
    if (call.settings && !slw_is_settings_size(size))
        return slw_fault_of(SLW_BAD_STRUCT_SIZE, size, 0);
    const uint64_t *theirs = reinterpret_cast<const uint64_t *>(call.settings) + row * (size / sizeof size);
    bool has_word = threadIdx.x * sizeof size < min(size, sizeof ours);
    uint64_t word = has_word ? theirs[threadIdx.x] : 0;

    if (threadIdx.x == 0)
        memcpy(ours.words, &call.defaults, sizeof ours.words);
    __syncthreads();
    if (has_word)
        ours.words[threadIdx.x] = word;
    uint64_t unknown = block_find(size, [&](uint64_t byte) {
        return byte >= sizeof ours && reinterpret_cast<const uint8_t *>(theirs)[byte];
    });
    if (call.settings && ours.words[0] != size)
        return slw_fault_of(SLW_BAD_STRUCT_SIZE, ours.words[0], 0);
    return slw_fault_of(unknown == NOWHERE ? SLW_NO_FAULT : SLW_UNKNOWN_FIELD, unknown, 0);
}

/* Copies the settings, and checks all but the items of their arrays. */
SLW_DEVICE slw_fault read_settings(const slw_sample_call &call, size_t row, SharedSettings &ours)
{
    slw_fault fault = copy_settings(call, row, ours);
    if (fault.kind)
        return fault;
    fault = slw_settings_fault(&ours.get());
    bool draws = call.task == SLW_TASK_DRAW || call.task == SLW_TASK_PACK;
    if (draws && (fault.kind == SLW_NO_GENERATOR || (!fault.kind && ours.get().draw == SLW_DRAW_MT19937)))
        return slw_fault_of(SLW_HOST_DRAW, 0, 0);
    return fault;
}

SLW_DEVICE slw_fault check_items(const slw_sampling &settings, uint32_t vocab)
{
    uint64_t bad = block_find(slw_item_count(&settings),
                              [&](uint64_t item) { return slw_item_fault(&settings, item, vocab).kind; });
    return bad == NOWHERE ? slw_fault{} : slw_item_fault(&settings, bad, vocab);
}

/* Per-thread. */
SLW_DEVICE slw_drafted drafted_before(const slw_sample_call &call, uint32_t row)
{
    if (!call.drafts.lengths)
        return {};
    uint32_t request = call.memory.requests[row], first = call.memory.starts[request];
    return slw_drafted_before(&call.drafts, first - request, row - first);
}

#endif
