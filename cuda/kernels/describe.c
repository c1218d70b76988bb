#include "cuda/kernels/describe.h"

#include "codec/layout.h"
#include "core/dtype.h"
#include "core/util.h"

_Static_assert(SLW_KEPT_BLOCK - SLW_SPARSE_VALUE_BLOCK == 0, "the kernels assume the format's block");

enum {
    /* The longest spans that one warp, and one thread block, select from. A longer span is split among thread
     * blocks, which share histograms in global memory. */
    WARP_SPAN = 1024,
    BLOCK_SPAN = 8 * SLW_KERNEL_TILE,
    /* Every segment sums the counts of those before it, so there must not be too many. */
    MAX_SEGMENTS = 2048,
    MIN_SEGMENT = 4 * SLW_KERNEL_TILE
};

static void *take(slw_arena *arena, size_t count, size_t size)
{
    uintptr_t start = arena->next;
    arena->next += slw_round_up(count * size, 16);
    return (void *)start; // NOLINT(performance-no-int-to-ptr): a measuring walk has no memory to point into.
}

static slw_kernel_job start_job(const slw_walk *walk, size_t count)
{
    slw_kernel_job job = {.count = count, .terms_at = walk->terms_at};
    for (int stage = 0; stage < SLW_STAGES; stage++)
        job.first[stage] = (uint32_t)walk->blocks[stage];
    return job;
}

static void finish_job(slw_walk *walk, const slw_kernel_job *job)
{
    walk->job_count++;
    if (walk->take_job)
        walk->take_job(walk->context, job, sizeof *job);
}

static uint8_t log2_up(size_t value)
{
    uint8_t shift = 0;
    while ((size_t)1 << shift < value)
        shift++;
    return shift;
}

static slw_dense_view dense_array(const slw_codec *codec, const slw_combination *combination,
                                  const void *data)
{
    const slw_codec_ops *ops = slw_codec_dense_ops(codec, combination->dtype);
    slw_dense_view array = {.data = (uint8_t *)data, .form = (uint8_t)ops->id, .block = SLW_KERNEL_TILE};
    if (ops->family != SLW_FAMILY_CAST) {
        slw_dense_layout layout = slw_dense_layout_of(ops, codec->block, combination->count);
        array.scales = array.data + layout.scales;
        array.block = layout.block;
    }
    return array;
}

static slw_dense_view dense_term(const slw_term *term, const slw_combination *combination)
{
    slw_dense_view array = dense_array(term->codec, combination, term->data);
    /* If there is only one block, give it a power-of-two length, so that kernels shift instead
     * of dividing. */
    if (array.block >= combination->count)
        array.block = SLW_MAX_COUNT;
    uint8_t shift = log2_up(array.block);
    array.block_shift = (size_t)1 << shift == array.block ? shift : 0;
    const slw_codec_ops *ops = slw_codec_dense_ops(term->codec, combination->dtype);
    array.is_regular = ops->bits < 64 && array.block % SLW_RUN == 0 &&
                       (uintptr_t)array.data % (ops->bits == 16 ? 2 : 4) == 0;
    return array;
}

static slw_span span_of(const slw_codec *codec, size_t count)
{
    slw_span_layout layout = slw_span_layout_of(codec, count);
    return (slw_span){.count = count,
                      .kept = layout.k,
                      .scales_at = codec->values->scale ? layout.values.scales : layout.low,
                      .low_at = layout.low,
                      .high_at = layout.high,
                      .size = layout.size,
                      .low_bits = (uint8_t)layout.low_bits,
                      .is_bitmap = layout.is_bitmap};
}

static slw_sparse sparse_of(const slw_codec *codec, size_t count, const void *payload)
{
    size_t length = slw_span_length(codec, count), spans = slw_div_up(count, length);
    return (slw_sparse){.payload = (uint8_t *)payload,
                        .span_count = spans,
                        .full = span_of(codec, length),
                        .last = span_of(codec, count - (spans - 1) * length),
                        .form = (uint8_t)codec->values->id};
}

static size_t kept_in_all(const slw_sparse *sparse)
{
    return (sparse->span_count - 1) * sparse->full.kept + sparse->last.kept;
}

/* Cuts each span's `length` into segments that are multiples of `step`. @return the segments of all spans. */
static size_t cut_spans(slw_sparse *sparse, size_t length, size_t least, size_t step)
{
    sparse->segment_length = slw_round_up(slw_max(slw_div_up(length, MAX_SEGMENTS), least), step);
    sparse->segment_count = (uint32_t)slw_div_up(length, sparse->segment_length);
    return sparse->span_count * sparse->segment_count;
}

static slw_dense_view expand_term(slw_walk *walk, const slw_term *term, size_t count)
{
    slw_kernel_job job = start_job(walk, count);
    slw_sparse *sparse = &job.sparse;
    *sparse = sparse_of(term->codec, count, term->data);
    job.output = (slw_dense_view){.data = take(&walk->cleared, slw_div_up(count, 64), sizeof(slw_presence)),
                                  .scales = take(&walk->rest, kept_in_all(sparse), sizeof(float)),
                                  .form = SLW_FORM_EXPANDED,
                                  .is_regular = true};

    size_t words =
        slw_max(sparse->full.size - sparse->full.high_at, sparse->last.size - sparse->last.high_at) / 4;
    size_t segments = cut_spans(sparse, words, SLW_WARP, SLW_WARP);
    if (sparse->segment_count > 1) {
        job.ones = take(&walk->rest, segments, sizeof *job.ones);
        walk->blocks[SLW_STAGE_COUNT_INDICES] += slw_div_up(segments, SLW_WARPS);
    }
    walk->blocks[SLW_STAGE_EXPAND] += slw_div_up(segments, SLW_WARPS);
    finish_job(walk, &job);
    return job.output;
}

static void plan_dense(slw_walk *walk, slw_kernel_job *job, bool needs_units)
{
    size_t block = job->output.block, blocks = slw_div_up(job->count, block);
    job->lanes_shift = log2_up(slw_div_up(slw_min(block, SLW_KERNEL_TILE), SLW_RUN));
    job->tiles_per_block = (uint32_t)slw_div_up(block, SLW_KERNEL_TILE);
    size_t tiles = slw_div_up(blocks << job->lanes_shift, SLW_THREADS) * slw_div_up(block, SLW_KERNEL_TILE);
    walk->blocks[SLW_STAGE_DENSE] += tiles;
    if (block <= SLW_KERNEL_TILE)
        return;
    job->measures = take(&walk->cleared, blocks, sizeof *job->measures);
    job->first_read = SLW_STAGE_PEAK;
    walk->blocks[SLW_STAGE_PEAK] += tiles;
    if (needs_units)
        walk->blocks[SLW_STAGE_MAGNITUDE] += tiles;
}

static void plan_rotated(slw_walk *walk, const slw_kernel_job *job)
{
    size_t row = job->output.block, blocks = slw_div_up(job->count, row) * slw_div_up(row, SLW_ROT_BLOCK);
    walk->blocks[SLW_STAGE_DENSE] += slw_div_up(blocks, SLW_KERNEL_TILE / SLW_ROT_BLOCK);
}

static void plan_selection(slw_walk *walk, slw_kernel_job *job)
{
    slw_sparse *sparse = &job->sparse;
    size_t spans = sparse->span_count, length = sparse->full.count;
    job->candidate_sums = take(&walk->rest, job->count, sizeof *job->candidate_sums);
    job->kept_sums = take(&walk->rest, kept_in_all(sparse), sizeof *job->kept_sums);
    job->kept_indices = take(&walk->rest, kept_in_all(sparse), sizeof *job->kept_indices);
    size_t packers = spans * slw_div_up(sparse->full.kept, SLW_KEPT_BLOCK) * SLW_KEPT_LANES;
    walk->blocks[SLW_STAGE_PACK] += slw_div_up(packers, SLW_THREADS);

    if (length <= BLOCK_SPAN) {
        job->output = (slw_dense_view){
            .data = (uint8_t *)job->candidate_sums, .block = SLW_KERNEL_TILE, .form = SLW_FORM_SUMS};
        plan_dense(walk, job, false);
        if (length <= WARP_SPAN)
            walk->blocks[SLW_STAGE_SELECT_IN_WARP] += slw_div_up(spans, SLW_WARPS);
        else
            walk->blocks[SLW_STAGE_SELECT_IN_BLOCK] += spans;
        return;
    }
    job->first_read = SLW_STAGE_HISTOGRAM;
    size_t segments = cut_spans(sparse, length, MIN_SEGMENT, SLW_KERNEL_TILE);
    job->candidate_offsets = take(&walk->rest, job->count, sizeof *job->candidate_offsets);
    job->segments = take(&walk->rest, segments, sizeof *job->segments);
    job->levels = take(&walk->cleared, spans * SLW_RADIX_LEVELS, sizeof *job->levels);
    for (int stage = SLW_STAGE_HISTOGRAM; stage <= SLW_STAGE_KEEP; stage++)
        walk->blocks[stage] += segments;
}

static bool is_copy(const slw_combination *combination)
{
    return combination->term_count == 1 && combination->divisor == 1;
}

/* Exact sums in fp32 are left to the dense stage. */
static bool needs_exact_stage(const slw_combination *combination)
{
    if (combination->term_count == 0 || combination->residual || !slw_codec_is_none(combination->codec))
        return false;
    for (size_t i = 0; i < combination->term_count; i++)
        if (!slw_codec_is_none(combination->terms[i].codec))
            return false;
    return is_copy(combination) || combination->op == SLW_MAX || combination->op == SLW_MIN ||
           combination->dtype == SLW_FLOAT64 || !slw_dtype_is_float(combination->dtype);
}

static void plan_exact(slw_walk *walk, slw_kernel_job *job, const slw_combination *combination)
{
    job->output.data = combination->output;
    job->dtype = (uint8_t)combination->dtype;
    job->op = (uint8_t)combination->op;
    job->whole_divisor = combination->divisor;
    job->is_copy = is_copy(combination);
    if (job->is_copy)
        job->count *= slw_dtype_size(combination->dtype);
    walk->blocks[SLW_STAGE_EXACT] += slw_div_up(job->count, job->is_copy ? SLW_COPY_TILE : SLW_KERNEL_TILE);
}

/* Whether a term meets the conditions of `has_alike_terms`. `form` is that of the earlier terms other than
 * the input, or UINT8_MAX if there are none. */
static bool is_alike(const slw_kernel_term *term, uint8_t form)
{
    const slw_dense_view *array = &term->array;
    if (!array->is_regular || term->is_input)
        return array->is_regular;
    bool is_plain = array->form < SLW_CODEC_ID_COUNT && slw_codecs[array->form].family != SLW_FAMILY_ROTATED;
    return is_plain && array->block_shift > 0 && (uintptr_t)array->data % 16 == 0 &&
           (form == UINT8_MAX || form == array->form);
}

/* @return the job's `has_alike_terms`. */
static bool describe_terms(slw_walk *walk, const slw_combination *combination, bool is_exact)
{
    bool are_alike = combination->term_count > 1;
    uint8_t form = UINT8_MAX;
    for (size_t i = 0; i < combination->term_count; i++) {
        const slw_term *from = &combination->terms[i];
        slw_kernel_term term = {.weight = from->weight, .is_input = from->is_input};
        if (is_exact)
            term.array.data = (uint8_t *)from->data;
        else if (slw_codec_is_sparse(from->codec))
            term.array = expand_term(walk, from, combination->count);
        else
            term.array = dense_term(from, combination);
        are_alike = are_alike && is_alike(&term, form);
        form = term.is_input ? form : term.array.form;
        walk->terms_at += sizeof term;
        if (walk->take_term)
            walk->take_term(walk->context, &term, sizeof term);
    }
    return are_alike;
}

static void describe(slw_walk *walk, const slw_combination *combination)
{
    bool is_exact = needs_exact_stage(combination);
    uint64_t terms_at = walk->terms_at;
    bool are_alike = describe_terms(walk, combination, is_exact);

    slw_kernel_job job = start_job(walk, combination->count);
    job.terms_at = terms_at;
    job.term_count = job.input_term = (uint32_t)combination->term_count;
    job.has_alike_terms = are_alike;
    job.divisor = (float)combination->divisor;
    job.reciprocal = combination->divisor & (combination->divisor - 1) ? 0 : 1 / job.divisor;
    job.residual = (uint8_t *)combination->residual;
    for (size_t i = 0; i < combination->term_count; i++)
        if (combination->terms[i].is_input) {
            job.input_term = (uint32_t)i;
            job.saved = (uint8_t *)combination->saved;
            job.keep = combination->keep;
        }
    job.first_read = SLW_STAGE_DENSE;
    job.has_rounding_error = !slw_codec_is_none(combination->codec);
    if (is_exact) {
        plan_exact(walk, &job, combination);
    } else if (slw_codec_is_sparse(combination->codec)) {
        job.sparse = sparse_of(combination->codec, combination->count, combination->output);
        plan_selection(walk, &job);
    } else {
        job.output = dense_array(combination->codec, combination, combination->output);
        if (combination->codec->ops->family == SLW_FAMILY_ROTATED)
            plan_rotated(walk, &job);
        else
            plan_dense(walk, &job, combination->codec->ops->needs_units);
    }
    finish_job(walk, &job);
}

void slw_cuda_describe(slw_walk *walk, const slw_combination *batch, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (batch[i].count > 0)
            describe(walk, &batch[i]);
}
