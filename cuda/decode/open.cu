/* The first kernel of a call. It hashes the settings and drafts so that ranks can compare them, which the
 * host cannot do because they are in GPU memory. A digest is a sum of hashes, so threads can add to it in any
 * order. */
#include "cuda/decode/step.cuh"

/* Every thread of the block must call it, and each gets the total. */
static __device__ __forceinline__ uint64_t block_sum(uint64_t own)
{
    __shared__ unsigned long long total;
    if (threadIdx.x == 0)
        total = 0;
    __syncthreads();
    if (own)
        atomicAdd(&total, (unsigned long long)own);
    __syncthreads();
    uint64_t sum = total;
    __syncthreads();
    return sum;
}

/* This thread's share of the digest of `count` 32-bit words. `array` tells one array from another. */
static __device__ __forceinline__ uint64_t digest_words(uint64_t array, const void *words, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = threadIdx.x; i < count; i += STEP_THREADS)
        sum += slw_digest_word(array << 56 | i, static_cast<const uint32_t *>(words)[i]);
    return sum;
}

/* The caller's slw_sampling may be of an older or newer version, so the array's stride is its `struct_size`.
 * An unreadable row gets the defaults here, and the sampler reports it. */
static __device__ __forceinline__ slw_sampling read_settings(const slw_gpu_step &step, uint32_t row)
{
    constexpr size_t WORDS = sizeof(slw_sampling) / sizeof(uint64_t);
    size_t size = step.batch.settings->struct_size;
    size_t given = slw_is_settings_size(size) ? size / sizeof(uint64_t) : 0;
    const uint64_t *theirs = reinterpret_cast<const uint64_t *>(step.batch.settings) + row * given;
    bool is_readable = given > 0 && theirs[0] == size;
    uint64_t words[WORDS];
    memcpy(words, &step.defaults, sizeof words);
#pragma unroll
    for (size_t i = 0; i < WORDS; i++)
        if (is_readable && i < given)
            words[i] = theirs[i];
    slw_sampling settings;
    memcpy(static_cast<void *>(&settings), words, sizeof words);
    settings.struct_size = is_readable;
    return settings;
}

static __device__ __forceinline__ uint64_t digest_numbers(const slw_sampling &settings)
{
    constexpr size_t WORDS = offsetof(slw_sampling, history) / sizeof(uint64_t);
    uint64_t words[WORDS], digest = slw_settings_fault(&settings).kind;
    memcpy(words, &settings, sizeof words);
#pragma unroll
    for (size_t i = 0; i < WORDS; i++)
        digest = slw_digest_word(digest, words[i]);
    digest = slw_digest_word(digest, (uint32_t)settings.multiprocessors);
    return slw_digest_word(digest, (uint32_t)settings.threads_per_multiprocessor);
}

static __device__ __forceinline__ uint64_t digest_row(const slw_gpu_step &step, uint32_t row)
{
    slw_sampling settings = read_settings(step, row);
    uint64_t own = threadIdx.x == 0 ? digest_numbers(settings) : 0;
    if (slw_settings_fault(&settings).kind)
        return block_sum(own);
    own += digest_words(1, settings.history, settings.history_count);
    own += digest_words(2, settings.bias_tokens, settings.bias_count);
    own += digest_words(3, settings.bias_values, settings.bias_count);
    uint32_t words = step.vocab / 32, bits = step.vocab % 32;
    if (settings.allowed)
        own += digest_words(4, settings.allowed, words);
    if (settings.allowed && bits && threadIdx.x == 0)
        own += slw_digest_word(5, settings.allowed[words] & ((1u << bits) - 1));
    return block_sum(own);
}

static __device__ __forceinline__ uint64_t digest_tokens(const slw_gpu_step &step)
{
    const slw_drafts &drafts = step.drafts;
    size_t rows = step.batch.logits.rows;
    if (step.batch.tokens)
        return block_sum(digest_words(1, step.batch.tokens, rows));
    uint64_t own = 0;
    for (size_t request = threadIdx.x; request < drafts.requests; request += STEP_THREADS)
        own += (uint32_t)drafts.lengths[request];
    /* If the lengths do not add up to the rows, the size of `tokens` is unknown, so it is not read. The
     * sampler reports the error. */
    uint64_t drafted = block_sum(own);
    return block_sum(digest_words(1, drafts.lengths, drafts.requests) +
                     digest_words(2, drafts.tokens, drafted + drafts.requests == rows ? drafted : 0));
}

/* A thread block for each row, and a last one for the envelope. */
static __global__ void __launch_bounds__(STEP_THREADS, 1) open_step(const slw_gpu_step step)
{
    uint32_t row = blockIdx.x;
    bool is_sound = step.status == SLW_OK, leads = threadIdx.x == 0;
    if (row < step.batch.logits.rows && step.default_settings && leads) {
        slw_sampling &settings = step.default_settings[row] = step.defaults;
        settings.seed = slw_default_seed(step.seed, *step.draw_count);
        settings.position = row;
    }
    if (!step.shards.travels)
        return;
    if (row < step.batch.logits.rows) {
        uint64_t digest = is_sound && step.batch.settings ? digest_row(step, row) : 0;
        if (leads)
            words_of(step.shards, step.rank)[row] = (uint32_t)digest;
    } else {
        uint64_t digest = step.shards_digest + (is_sound ? digest_tokens(step) : 0);
        if (leads)
            *envelope_of(step.shards, step.rank) = {digest, step.status, 0, {}};
    }
}

cudaError_t slw_launch_open(const slw_gpu_step *step, cudaStream_t stream)
{
    return launch_grid(open_step, step, dim3((uint32_t)step->batch.logits.rows + 1), stream);
}

cudaError_t slw_load_open(void)
{
    return load_kernels(open_step);
}
