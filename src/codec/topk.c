/* A sample of the input estimates a threshold that slightly more than k values should reach. One pass
 * collects the candidates that reach it, and a radix selection cuts them down to k. Values are compared by
 * "key": the bits of the magnitude, with all NaNs equal.
 *
 * The sample affects only speed, not the result. If there are too many candidates, they are pruned during the
 * pass; if too few, a second pass runs with no threshold. */
#include "codec/topk.h"

#include <math.h>

#include "core/util.h"

enum { SAMPLE_RUN = 8, MOST_RUNS = 1024, FEWEST_RUNS = 8, RUNS_AHEAD = 16 };
enum { RADIX_BITS = 11, READ_FIRST = 4, BUCKET_STRIDE = 32 };
enum { WINDOW = 8 * SLW_TILE };

typedef struct candidates {
    size_t count, capacity;
    size_t *indices;
    float *values;
    uint32_t *keys; /* Scratch space for find_cut(). */
} candidates;

/* The k-th largest key, and how many of the values with exactly that key are in the top k. */
typedef struct cut {
    uint32_t key;
    size_t ties;
} cut;

static uint32_t key_of(float value)
{
    uint32_t bits = slw_magnitude_bits(value);
    return bits > SLW_INFINITY_BITS ? SLW_INFINITY_BITS + 1 : bits;
}

static unsigned bit_length(uint64_t value)
{
    return 64 - (unsigned)__builtin_clzll(value);
}

/* Many virtual machines turn speculative store bypass off, so that a load waits for the addresses of all
 * stores before it. Several keys are therefore read before any is counted. */
static void count_buckets(const uint32_t *keys, size_t count, uint32_t base, unsigned shift,
                          size_t *histogram)
{
    size_t i = 0;
    for (; i + READ_FIRST <= count; i += READ_FIRST) {
        uint32_t read[READ_FIRST];
        for (size_t n = 0; n < READ_FIRST; n++)
            read[n] = keys[i + n];
        for (size_t n = 0; n < READ_FIRST; n++)
            histogram[(read[n] - base) >> shift]++;
    }
    for (; i < count; i++)
        histogram[(keys[i] - base) >> shift]++;
}

/* Compacts `keys` to those in [low, low + width), and returns their number. Few match, so a vectorized count
 * lets most strides be skipped. */
static size_t keep_bucket(uint32_t *keys, size_t count, uint32_t low, uint32_t width)
{
    size_t kept = 0;
    for (size_t start = 0; start < count; start += BUCKET_STRIDE) {
        size_t end = slw_min(start + BUCKET_STRIDE, count);
        uint32_t inside = 0;
        for (size_t i = start; i < end; i++)
            inside += keys[i] - low < width;
        for (size_t i = start; inside > 0; i++)
            if (keys[i] - low < width) {
                keys[kept++] = keys[i];
                inside--;
            }
    }
    return kept;
}

/* Narrows the keys, in place, to the bucket that holds the k-th largest, until they are all equal. */
static cut find_cut(uint32_t *keys, size_t count, size_t k)
{
    size_t histogram[1 << RADIX_BITS];
    for (;;) {
        int32_t low = INT32_MAX, high = 0;
        for (size_t i = 0; i < count; i++) {
            low = (int32_t)keys[i] < low ? (int32_t)keys[i] : low;
            high = (int32_t)keys[i] > high ? (int32_t)keys[i] : high;
        }
        if (low >= high)
            return (cut){(uint32_t)high, k};
        uint32_t base = (uint32_t)low, range = (uint32_t)(high - low);
        unsigned bits = (unsigned)slw_min(bit_length(count), RADIX_BITS);
        unsigned shift = bit_length(range) > bits ? bit_length(range) - bits : 0;
        uint32_t bucket = range >> shift;
        memset(histogram, 0, (bucket + 1) * sizeof *histogram);
        count_buckets(keys, count, base, shift, histogram);
        while (histogram[bucket] < k)
            k -= histogram[bucket--];
        count = keep_bucket(keys, count, base + (bucket << shift), 1u << shift);
    }
}

/* Keeps the best k candidates in their order, and gives the least key among them. */
static uint32_t keep_best(candidates *found, size_t k)
{
    size_t count = found->count, kept = 0, *indices = found->indices;
    float *values = found->values;
    for (size_t i = 0; i < count; i++)
        found->keys[i] = key_of(values[i]);
    cut at = find_cut(found->keys, count, k);
    for (size_t i = 0; i < count; i++) {
        float value = values[i];
        uint32_t key = key_of(value);
        values[kept] = value;
        indices[kept] = indices[i];
        kept += key > at.key;
        if (key == at.key && at.ties > 0) {
            at.ties--;
            kept++;
        }
    }
    found->count = k;
    return at.key;
}

/* The number of runs of SAMPLE_RUN consecutive values to sample. A larger sample takes longer, but lets the
 * threshold be tighter, so there are fewer surplus candidates. At this size the two costs are about equal. */
static size_t sample_runs(size_t count)
{
    double root = cbrt((double)count);
    return slw_min((size_t)(root * root / 24), MOST_RUNS);
}

/* The variance of the number of sampled keys above `least`. Large gradients come in clusters, so each run
 * counts as one observation, not each value. */
static double variance_of_count(const uint32_t *keys, size_t runs, uint32_t least)
{
    uint32_t squares = 0, total = 0;
    for (size_t run = 0; run < runs; run++) {
        uint32_t reached = 0;
        for (size_t i = 0; i < SAMPLE_RUN; i++)
            reached += keys[run * SAMPLE_RUN + i] > least;
        squares += reached * reached;
        total += reached;
    }
    return squares - (double)total * total / (double)runs;
}

/* Estimates a key that somewhat more than k values reach. `keys` must have room for twice the sample. */
static uint32_t estimate_threshold(slw_sum *sum, size_t start, size_t count, size_t k, uint32_t *keys)
{
    size_t runs = sample_runs(count), size = runs * SAMPLE_RUN;
    double expected = (double)k / (double)count * (double)size;
    if (runs < FEWEST_RUNS)
        return 0;
    size_t stride = count / runs, slots = slw_min(stride / SAMPLE_RUN, UINT32_MAX);
    size_t places[MOST_RUNS];
    uint32_t random = 0;
    for (size_t run = 0; run < runs; run++) {
        /* The offset is random because a fixed stride could sample just one column of a matrix. */
        random = random * 1664525 + 1013904223;
        places[run] = start + run * stride + (random * slots >> 32) * SAMPLE_RUN;
    }
    for (size_t run = 0; run < runs; run++) {
        if (run + RUNS_AHEAD < runs)
            slw_sum_fetch(sum, places[run + RUNS_AHEAD], SAMPLE_RUN);
        const slw_f32 *values = slw_sum_read_quotient(sum, places[run], SAMPLE_RUN);
        for (size_t i = 0; i < SAMPLE_RUN; i++)
            keys[run * SAMPLE_RUN + i] = key_of(values[i]);
    }
    slw_sum_rewind(sum);
    uint32_t likely =
        find_cut(memcpy(keys + size, keys, size * sizeof *keys), size, slw_min((size_t)expected + 1, size))
            .key;
    size_t rank = (size_t)(expected + 3.5 * sqrt(variance_of_count(keys, runs, likely))) + SAMPLE_RUN;
    return rank < size ? find_cut(keys, size, rank).key : 0;
}

/* One core reads memory faster from several distant places at once than sequentially. So while one WINDOW of
 * a tensor is filtered in order, the four quarters of the next are prefetched in parallel. */
static slw_fetch fetch_for(const slw_sum *sum, const slw_f32 *tile, size_t done, size_t count)
{
    size_t within = done % WINDOW;
    if (tile == sum->partial || tile == sum->quotient || done - within + 2 * WINDOW > count)
        return (slw_fetch){SLW_TILE, SLW_TILE / 4};
    return (slw_fetch){WINDOW - within + within / 4, WINDOW / 4};
}

static void collect(slw_sum *sum, size_t start, size_t count, size_t k, uint32_t threshold, candidates *found)
{
    uint32_t offsets[SLW_TILE + SLW_FILTER_SLACK];
    found->count = 0;
    for (size_t done = 0; done < count; done += SLW_TILE) {
        size_t tile = slw_min(count - done, SLW_TILE);
        if (found->count + tile > found->capacity)
            threshold = keep_best(found, k);
        /* Once there are k candidates, a later value that only equals the threshold loses the tie, so it is
         * skipped. This is what keeps mostly-zero input fast. */
        uint32_t least = threshold + (found->count >= k);
        const slw_f32 *values = slw_sum_divide(sum, slw_sum_read_and_store(sum, start + done, tile), tile);
        slw_fetch fetch = fetch_for(sum, values, done, count);
        size_t passed = sum->kernels->filter(values, tile, least, fetch, offsets);
        size_t *indices = found->indices + found->count;
        float *kept = found->values + found->count;
        for (size_t i = 0; i < passed; i++) {
            indices[i] = done + offsets[i];
            kept[i] = values[offsets[i]];
        }
        found->count += passed;
    }
}

/* The room for candidates beyond k is at least a fixed fraction of k, so pruning is rare enough to keep the
 * time linear on any input. */
static size_t capacity_for(size_t count, size_t k)
{
    size_t spare = slw_min(k, k / 8 + (1 << 20)) + 2 * SAMPLE_RUN * MOST_RUNS;
    return slw_min(k + spare, count);
}

size_t slw_topk_memory(size_t count, size_t k)
{
    return capacity_for(count, k) * (sizeof(size_t) + sizeof(float) + sizeof(uint32_t));
}

slw_selection slw_topk_select(slw_sum *sum, size_t start, size_t count, size_t k, void *memory)
{
    candidates found = {.capacity = capacity_for(count, k), .indices = memory};
    found.values = (float *)(found.indices + found.capacity);
    found.keys = (uint32_t *)(found.values + found.capacity);

    slw_sum_mark(sum);
    collect(sum, start, count, k, estimate_threshold(sum, start, count, k, found.keys), &found);
    if (found.count < k) {
        slw_sum_rewind(sum);
        collect(sum, start, count, k, 0, &found);
    }
    if (found.count > k)
        keep_best(&found, k);
    return (slw_selection){found.indices, found.values};
}
