#include "comm/select.h"

#include <math.h>

#include "comm/plan/algorithm.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/hash.h"
#include "core/util.h"
#include "link/profile.h"

/* A more exact codec wins unless it is this much slower than the fastest. */
static const double exactness_is_worth = 1.10;

/* A more complex algorithm or a smaller chunk must be faster by this factor, so that noise in a profile does
 * not decide the choice. */
static const double change_must_gain = 1.02;

/* A plan that applies top-k twice drops more values and slows the convergence of training, so it must be
 * faster by this factor. */
static const double second_selection_must_gain = 1.25;

enum { SMALLEST_CHUNK = 4096, DEVICE_CHUNK = 4 << 20, NCCL_CHUNK = 16 << 20 };

/* Over NCCL, a batch holds at least this many bytes of a tensor. Prices alone would favour small batches too
 * much: they assume an idle machine, and ignore that each launch takes host and GPU time from the
 * application. */
enum { LEAST_NCCL_BATCH = 4 << 20 };

/* The minimum bytes in flight to each peer: the bandwidth-delay product of 200 Mbit/s at 80 ms. */
enum { LEAST_IN_FLIGHT = 2 << 20 };

/* Above 4 Gbit/s the CPU is the bottleneck, and extra batches in flight only pollute its cache, so
 * LEAST_IN_FLIGHT does not apply. */
static const double fast_link = 5e8;

/* A call's codec and algorithm strings, parsed. */
struct terms {
    slw_codec_list list;
    slw_codec intra;
    const slw_algorithm *named; /* NULL if any may be picked. */
};

static slw_status parse_intra(const slw_call_spec *spec, slw_codec *intra)
{
    slw_codec_list list;
    SLW_TRY(slw_codec_list_parse(spec->intra_codec, &spec->shape, spec->token_width, &list));
    if (list.count > 1)
        return slw_fail(SLW_ERR_ARG, "intra_codec is \"%.200s\", but must be a single codec",
                        spec->intra_codec);
    *intra = list.codecs[0];
    return SLW_OK;
}

/* Whether the plan applies top-k more than once. The second selection drops values that the first kept, and
 * only error feedback recovers them. */
static bool selects_twice(const slw_algorithm *algorithm, slw_collective collective, const slw_codec *codec,
                          const slw_layout *layout)
{
    return slw_codec_is_sparse(codec) && algorithm->plans[collective].outline(layout).roundings > 1;
}

/* Whether an algorithm that the caller did not name may be picked. */
static bool is_eligible(const slw_algorithm *algorithm, const slw_call_spec *spec, const slw_codec *codec,
                        const slw_layout *layout)
{
    slw_collective collective = spec->shape.collective;
    if (!algorithm->plans[collective].build || layout->ranks < algorithm->fewest_ranks)
        return false;
    if (algorithm->has_levels && (layout->nodes == 1 || layout->nodes == layout->ranks))
        return false;
    return spec->has_feedback || !selects_twice(algorithm, collective, codec, layout);
}

static bool suits_nccl(const slw_shape *shape, const slw_codec *codec, const slw_codec *intra,
                       const slw_algorithm *named)
{
    if (shape->memory != SLW_MEMORY_DEVICE || !slw_codec_is_none(codec))
        return false;
    if (shape->collective == SLW_SENDRECV)
        return shape->root != shape->target;
    /* NCCL's maximum and minimum may hide a NaN. */
    bool is_extreme = shape->op == SLW_MAX || shape->op == SLW_MIN;
    return !named && slw_codec_is_none(intra) && !(is_extreme && slw_dtype_is_float(shape->dtype));
}

static slw_choice make_choice(const slw_shape *shape, const slw_codec *codec, const slw_codec *intra,
                              const slw_algorithm *algorithm)
{
    slw_choice choice = {.codec = *codec,
                         .tensor = slw_codec_none(),
                         .intra = slw_codec_none(),
                         .partial = *codec,
                         .algorithm = algorithm};
    bool sums = slw_shape_reduces(shape) && (shape->op == SLW_SUM || shape->op == SLW_AVG);
    if (sums && algorithm->has_levels)
        choice.intra = *intra;
    if (sums && algorithm->has_partial_sums && slw_codec_is_none(codec) && slw_dtype_size(shape->dtype) == 2)
        choice.partial = slw_codec_float32();
    return choice;
}

/* The errors of separate encodings are independent, so their squares add. */
static double expected_error(const slw_shape *shape, const slw_choice *choice, const slw_layout *layout)
{
    int roundings = choice->algorithm->plans[shape->collective].outline(layout).roundings;
    double each = slw_codec_expected_error(&choice->codec, shape->count, shape->dtype);
    double within = slw_codec_expected_error(&choice->intra, shape->count, shape->dtype);
    double squares = within * within;
    for (int i = 0; i < roundings; i++)
        squares += (1 + squares) * each * each;
    return sqrt(squares);
}

static slw_status try_pipeline(const slw_cluster *cluster, slw_job *job, size_t chunk_bytes, int lag,
                               slw_plan *plan, slw_pipeline *pipeline, slw_choice *best)
{
    job->choice.chunk_bytes = chunk_bytes;
    job->choice.lag = lag;
    SLW_TRY(slw_price(cluster, job, plan, pipeline));
    if (!best->algorithm || job->choice.seconds * change_must_gain < best->seconds)
        *best = job->choice;
    return SLW_OK;
}

/* The lag, in batches, that keeps the link busy. Between nodes it errs on the high side, so that little is
 * lost if the profile underestimates the link's latency or bandwidth. */
static int lag_for(const slw_cluster *cluster, const slw_job *job, slw_link_class link_class, size_t chunk)
{
    slw_link link = slw_profile_link_or_default(cluster->profile, link_class);
    double speed = link.bandwidth * link.rate, on_wire = link.latency * speed;
    double lag = 2 + on_wire / (double)chunk;
    if (link_class == SLW_LINK_INTER_NODE && job->shape.memory != SLW_MEMORY_DEVICE) {
        double ample = 2 + fmax(2 * on_wire, speed < fast_link ? LEAST_IN_FLIGHT : 0) / (double)chunk;
        lag = fmax(lag, fmin(ample, (double)slw_pipeline_roomy_lag(job, cluster->layout, chunk)));
    }
    return (int)fmin(lag, SLW_MAX_LAG);
}

/* The bytes of the larger of the call's buffers. */
static size_t tensor_bytes(const slw_shape *shape, const slw_layout *layout)
{
    size_t count =
        slw_max(slw_shape_send_count(shape, layout->ranks), slw_shape_recv_count(shape, layout->ranks));
    return count * slw_dtype_size(shape->dtype);
}

/* NCCL groups run one after another on a stream, so a lag above 1 would overlap nothing more. */
static slw_status tune_for_nccl(const slw_cluster *cluster, slw_job *job, size_t largest, slw_plan *plan,
                                slw_choice *best)
{
    size_t most_batches = slw_max(tensor_bytes(&job->shape, cluster->layout) / LEAST_NCCL_BATCH, 1);
    slw_pipeline pipeline;
    job->choice.chunk_bytes = largest;
    job->choice.lag = 1;
    slw_pipeline_init(&pipeline, job, 1, cluster->layout);
    /* With a lag of 0, a single batch gets the whole arena budget. */
    if (pipeline.is_cramped) {
        SLW_TRY(try_pipeline(cluster, job, largest, 0, plan, &pipeline, best));
        if (pipeline.batches == 1 && most_batches == 1)
            return SLW_OK;
    }
    SLW_TRY(try_pipeline(cluster, job, largest, 1, plan, &pipeline, best));
    for (size_t bytes = largest / 2; !cluster->chunk_is_fixed && bytes >= SMALLEST_CHUNK; bytes /= 2) {
        size_t batches = pipeline.batches;
        job->choice.chunk_bytes = bytes;
        slw_pipeline_init(&pipeline, job, 1, cluster->layout);
        if (pipeline.batches > most_batches)
            break;
        if (pipeline.batches > batches)
            SLW_TRY(try_pipeline(cluster, job, bytes, 1, plan, &pipeline, best));
    }
    return SLW_OK;
}

/* Finds the chunk size and pipeline depth at which the choice is quickest. */
static slw_status tune(const slw_cluster *cluster, const slw_shape *shape, slw_plan *plan, slw_choice *choice)
{
    slw_link_class link_class = slw_cluster_link_class(cluster, shape);
    size_t largest = link_class == SLW_LINK_INTER_NODE ? cluster->chunk_bytes : cluster->intra_chunk_bytes;
    if (!cluster->chunk_is_fixed && shape->memory != SLW_MEMORY_HOST)
        largest = DEVICE_CHUNK;

    slw_job job = {.shape = *shape, .choice = *choice};
    slw_choice best = {0};
    if (shape->memory == SLW_MEMORY_DEVICE && !choice->is_native) {
        SLW_TRY(tune_for_nccl(cluster, &job, cluster->chunk_is_fixed ? largest : NCCL_CHUNK, plan, &best));
        *choice = best;
        return SLW_OK;
    }
    for (size_t bytes = largest;; bytes /= 4) {
        slw_pipeline pipeline;
        int lag = lag_for(cluster, &job, link_class, bytes);
        SLW_TRY(try_pipeline(cluster, &job, bytes, lag, plan, &pipeline, &best));
        /* Where memory is short, fewer batches in flight leave room for larger messages. */
        bool is_cramped = pipeline.is_cramped;
        for (lag = 1; is_cramped && lag >= 0; lag--)
            SLW_TRY(try_pipeline(cluster, &job, bytes, lag, plan, &pipeline, &best));
        if (is_cramped || cluster->chunk_is_fixed || job.granule == 0 || bytes / 4 < SMALLEST_CHUNK)
            break;
    }
    *choice = best;
    return SLW_OK;
}

static void seal(const slw_shape *shape, slw_choice *choice)
{
    char intra[SLW_CODEC_TEXT_CAPACITY];
    slw_codec_format(&choice->codec, choice->codec_text);
    slw_codec_format(&choice->intra, intra);
    uint64_t digest = slw_hash_text(slw_hash_text(slw_shape_hash(shape), choice->codec_text), intra);
    digest = slw_hash_word(slw_hash_word(digest, choice->chunk_bytes), (uint64_t)choice->lag);
    choice->digest = slw_hash_text(digest, slw_choice_algorithm_name(choice));
}

/* Appends a candidate for each algorithm that suits the codec and the error budget. Sets `*best` to the index
 * of the best, or to SIZE_MAX if there is none. */
static slw_status price_codec(const slw_cluster *cluster, const slw_call_spec *spec, const slw_codec *codec,
                              const struct terms *terms, slw_plan *plan, slw_candidates *candidates,
                              size_t *best)
{
    slw_choice *choices = candidates->choices;
    size_t first = candidates->count;
    bool is_native = suits_nccl(&spec->shape, codec, &terms->intra, terms->named);
    *best = SIZE_MAX;
    for (const slw_algorithm *const *algorithm = slw_algorithms; *algorithm; algorithm++) {
        if (terms->named ? *algorithm != terms->named
                         : !is_eligible(*algorithm, spec, codec, cluster->layout))
            continue;
        slw_choice *choice = &choices[candidates->count];
        *choice = make_choice(&spec->shape, codec, &terms->intra, *algorithm);
        choice->is_native = is_native;
        choice->expected_error = expected_error(&spec->shape, choice, cluster->layout);
        if (choice->expected_error > terms->list.budget)
            continue;
        SLW_TRY(tune(cluster, &spec->shape, plan, choice));
        bool loses_more = selects_twice(*algorithm, spec->shape.collective, codec, cluster->layout);
        double must_gain = loses_more ? second_selection_must_gain : change_must_gain;
        if (*best == SIZE_MAX || choice->seconds * must_gain < choices[*best].seconds)
            *best = candidates->count;
        candidates->count++;
    }
    if (is_native) {
        choices[first] = choices[*best];
        *best = first;
        candidates->count = first + 1;
    }
    return SLW_OK;
}

/* Corrections to the model's prices at one call's size, from the probe's timings of whole calls. */
struct correction {
    double nccl, planned; /* Multiply the prices of NCCL's own call and of our plans. */
    bool nccl_won;
};

/* The probe times only all-reduces. Any call that crosses the same class of link gets the correction of an
 * all-reduce of the same size. */
static slw_status find_correction(const slw_cluster *cluster, const slw_shape *shape, slw_plan *plan,
                                  slw_candidates *scratch, struct correction *correction)
{
    const slw_layout *layout = cluster->layout;
    slw_call_spec timed = {.shape = {SLW_ALLREDUCE, SLW_FLOAT32, .memory = SLW_MEMORY_DEVICE}};
    slw_timing timing;
    *correction = (struct correction){1, 1, false};
    if (shape->memory != SLW_MEMORY_DEVICE ||
        slw_cluster_link_class(cluster, shape) != slw_cluster_link_class(cluster, &timed.shape) ||
        !slw_profile_timing(cluster->profile, layout->ranks, layout->nodes,
                            (double)tensor_bytes(shape, layout), &timing))
        return SLW_OK;

    timed.shape.count = (size_t)timing.bytes / sizeof(float);
    struct terms terms = {.intra = slw_codec_none()};
    SLW_TRY(slw_codec_list_parse("none/" SLW_TIMED_CODEC, &timed.shape, 0, &terms.list));
    size_t best[2];
    scratch->count = 0;
    for (size_t i = 0; i < SLW_COUNT_OF(best); i++)
        SLW_TRY(price_codec(cluster, &timed, &terms.list.codecs[i], &terms, plan, scratch, &best[i]));
    correction->nccl = timing.nccl / scratch->choices[best[0]].seconds;
    /* A timing may raise a plan's price, but never lowers it below the modelled time on the profile's
     * links. */
    correction->planned = fmax(timing.compressed / scratch->choices[best[1]].seconds, 1);
    correction->nccl_won = slw_nccl_wins(&timing);
    return SLW_OK;
}

bool slw_nccl_wins(const slw_timing *timing)
{
    return timing->nccl <= exactness_is_worth * timing->compressed;
}

static void correct(const struct correction *correction, slw_choice *choice)
{
    choice->seconds *= choice->is_native ? correction->nccl : correction->planned;
}

/* The chunk size at which candidates are compared. If a message's fixed overhead is at least half the wire
 * time of the `usual` chunk, the transport is assumed to prefer larger messages. */
static size_t standard_chunk(const slw_profile *profile, slw_link_class link_class, size_t usual)
{
    slw_link link = slw_profile_link_or_default(profile, link_class);
    return link.overhead * link.bandwidth * link.rate >= (double)usual / 2 ? 4 * usual : usual;
}

slw_status slw_select(const slw_cluster *cluster, const slw_call_spec *spec, slw_plan *plan,
                      slw_candidates *candidates)
{
    SLW_DEFAULT_FLOAT_MODE();
    struct terms terms;
    SLW_TRY(slw_codec_list_parse(spec->codec, &spec->shape, spec->token_width, &terms.list));
    SLW_TRY(parse_intra(spec, &terms.intra));
    SLW_TRY(slw_algorithm_find(spec->algorithm, spec->shape.collective, &terms.named));

    /* Codecs and plans are compared at chunk sizes that depend only on the profile, so that a chunk size set
     * by the caller or the transport cannot change a call's numerical result. */
    slw_cluster standard = {cluster->profile, cluster->layout,
                            standard_chunk(cluster->profile, SLW_LINK_INTER_NODE, SLW_DEFAULT_CHUNK),
                            standard_chunk(cluster->profile, SLW_LINK_INTRA_NODE, SLW_DEFAULT_INTRA_CHUNK),
                            false};
    struct correction correction;
    SLW_TRY(find_correction(&standard, &spec->shape, plan, candidates, &correction));
    slw_choice *choices = candidates->choices;
    size_t best_of[SLW_NAMED_CODECS], priced = 0;
    candidates->count = candidates->fastest = 0;
    for (size_t i = 0; i < terms.list.count; i++) {
        size_t first = candidates->count;
        SLW_TRY(
            price_codec(&standard, spec, &terms.list.codecs[i], &terms, plan, candidates, &best_of[priced]));
        for (size_t j = first; j < candidates->count; j++)
            correct(&correction, &choices[j]);
        if (best_of[priced] == SIZE_MAX)
            continue;
        if (choices[best_of[priced]].seconds < choices[candidates->fastest].seconds)
            candidates->fastest = best_of[priced];
        priced++;
    }
    if (priced == 0)
        return slw_fail(SLW_ERR_ARG,
                        "the intra_codec %s alone is expected to err by more than the budget of %g",
                        slw_codec_name(&terms.intra), terms.list.budget);
    candidates->chosen = candidates->fastest;
    for (size_t i = priced; i-- > 0;)
        if (choices[best_of[i]].seconds <= exactness_is_worth * choices[candidates->fastest].seconds)
            candidates->chosen = best_of[i];
    candidates->follows_timing = false;
    for (size_t i = 0; i < priced && correction.nccl_won; i++)
        if (choices[best_of[i]].is_native && !choices[candidates->chosen].is_native) {
            candidates->chosen = best_of[i];
            candidates->follows_timing = true;
        }

    if (cluster->chunk_is_fixed || cluster->chunk_bytes != standard.chunk_bytes ||
        cluster->intra_chunk_bytes != standard.intra_chunk_bytes) {
        SLW_TRY(tune(cluster, &spec->shape, plan, &choices[candidates->chosen]));
        correct(&correction, &choices[candidates->chosen]);
    }
    for (size_t i = 0; i < candidates->count; i++)
        seal(&spec->shape, &choices[i]);
    return SLW_OK;
}
