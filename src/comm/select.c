#include "comm/select.h"

#include <math.h>

#include "codec/ops.h"
#include "codec/stream.h"
#include "comm/plan/algorithm.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/hash.h"
#include "core/util.h"
#include "link/profile.h"

/* A more exact codec wins unless it is this much slower than the fastest. */
static const double exactness_is_worth = 1.10;

/* A later algorithm or a smaller chunk must gain this much, so that noise in a profile does not pick it. */
static const double change_must_gain = 1.02;

/* Selecting twice slows training, which only a real saving on the wire makes up for. */
static const double second_selection_must_gain = 1.25;

enum { MAX_LAG = 64, SMALLEST_CHUNK = 4096, DEVICE_CHUNK = 4 << 20 };
enum { MOST_MESSAGES = 4, FEWEST_BATCHES = 16, CACHED_ARENA = 1 << 20 };

/* A wish's text, parsed. */
struct terms {
    slw_codec_list list;
    slw_codec intra;
    const slw_algorithm *named; /* NULL if any may be picked. */
};

static slw_status parse_intra(const slw_wish *wish, slw_codec *intra)
{
    slw_codec_list list;
    SLW_TRY(slw_codec_list_parse(wish->intra_codec, &wish->shape, wish->token_width, &list));
    if (list.count > 1)
        return slw_fail(SLW_ERR_ARG, "intra_codec is \"%.200s\", but must be a single codec",
                        wish->intra_codec);
    *intra = list.codecs[0];
    return SLW_OK;
}

/* A second selection drops values that the first kept, and only a residual brings them back. */
static bool selects_twice(const slw_algorithm *algorithm, slw_collective collective, const slw_codec *codec,
                          const slw_layout *layout)
{
    return slw_codec_is_sparse(codec) && algorithm->plans[collective].outline(layout).roundings > 1;
}

static bool is_cast(const slw_codec *codec)
{
    return slw_codec_is_none(codec) || codec->ops->family == SLW_FAMILY_CAST;
}

/* Such a sum takes so little arithmetic that its time goes with the memory it has in flight, which a price
 * does not show. "gather" sends no more than "twoshot" here, and holds a third as much. */
static bool is_light_sum_of_two(const slw_shape *shape, const slw_codec *codec, const slw_layout *layout)
{
    return layout->ranks == 2 && shape->collective == SLW_ALLREDUCE && shape->memory == SLW_MEMORY_HOST &&
           shape->dtype == SLW_FLOAT32 && (shape->op == SLW_SUM || shape->op == SLW_AVG) && is_cast(codec);
}

/* Whether an algorithm that the caller did not name may be picked. */
static bool is_eligible(const slw_algorithm *algorithm, const slw_wish *wish, const slw_codec *codec,
                        const slw_layout *layout)
{
    slw_collective collective = wish->shape.collective;
    if (!algorithm->plans[collective].build)
        return false;
    if (algorithm == &slw_algorithm_hierarchical && (layout->nodes == 1 || layout->nodes == layout->ranks))
        return false;
    if (algorithm == &slw_algorithm_tree && layout->ranks <= 2)
        return false;
    if (algorithm == &slw_algorithm_twoshot && is_light_sum_of_two(&wish->shape, codec, layout))
        return false;
    return wish->has_feedback || !selects_twice(algorithm, collective, codec, layout);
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
    bool has_partial_sums =
        sums && (algorithm == &slw_algorithm_hierarchical || algorithm == &slw_algorithm_tree);
    if (sums && algorithm == &slw_algorithm_hierarchical)
        choice.intra = *intra;
    if (has_partial_sums && slw_codec_is_none(codec) && slw_dtype_size(shape->dtype) == 2)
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

/* A chunk that holds a slow wire for long saves nothing, and a transport's handshakes queue behind it. */
static double enough_for_link(const slw_link *link)
{
    return fmax(400e-6, link->latency / 16) * link->bandwidth * link->rate;
}

/* Starting the messages of a smaller chunk would take over an eighth of a core, which the program may be
 * using. */
static double enough_for_core(const slw_link *link)
{
    return 8 * link->overhead * link->bandwidth * link->rate;
}

static size_t limit_to_link(size_t chunk, const slw_link *link)
{
    double least = fmax(enough_for_link(link), enough_for_core(link));
    while (chunk / 4 >= SLW_DEFAULT_CHUNK && (double)chunk / 4 >= least)
        chunk /= 4;
    return chunk;
}

/* On a fast network, uncompressed data and casts wait for the CPU's work on each message. Messages that set
 * out together share acknowledgements and cache misses, which a price does not show. Gives how many make a
 * chunk, while its arena stays in a core's cache and the pipeline stays long. */
static size_t messages_in_chunk(const slw_cluster *cluster, const slw_job *job, const slw_link *link)
{
    const slw_codec *codec = &job->choice.codec;
    if (!is_cast(codec))
        return 1;
    slw_outline outline = slw_job_outline(job, cluster->layout);
    size_t shard = slw_codec_payload_size(codec, job->shape.count, job->shape.dtype) / (size_t)outline.shards;
    size_t most = slw_min(CACHED_ARENA / (outline.pieces + outline.intra_pieces), shard / FEWEST_BATCHES);
    most = (size_t)fmin((double)most, enough_for_link(link));
    return slw_max(slw_min(most / cluster->chunk_bytes, MOST_MESSAGES), 1);
}

/* A large output is written beside later encodings, which the last few chunks lack. Where memory is the
 * limit, more chunks make those count for less. */
static bool wants_more_chunks(const slw_shape *shape, const slw_codec *codec, size_t chunk)
{
    return shape->dtype == SLW_FLOAT32 && shape->count * sizeof(float) >= SLW_SMALLEST_STREAM &&
           !slw_codec_is_sparse(codec) && slw_codec_granule(codec) > 1 &&
           slw_codec_payload_size(codec, shape->count, shape->dtype) < 32 * chunk;
}

/* Finds the chunk size and pipeline depth at which the choice is quickest. */
static slw_status tune(const slw_cluster *cluster, const slw_shape *shape, slw_plan *plan, slw_choice *choice)
{
    slw_link_class link_class = slw_cluster_link_class(cluster, shape);
    slw_link link = slw_profile_link_or_default(cluster->profile, link_class);
    size_t largest = link_class == SLW_LINK_INTER_NODE ? cluster->chunk_bytes : cluster->intra_chunk_bytes;
    if (!cluster->chunk_is_fixed)
        largest = shape->memory == SLW_MEMORY_HOST ? limit_to_link(largest, &link) : DEVICE_CHUNK;
    if (!cluster->chunk_is_fixed && link_class == SLW_LINK_INTRA_NODE && shape->memory == SLW_MEMORY_HOST &&
        wants_more_chunks(shape, &choice->codec, largest))
        largest /= 2;

    slw_job job = {.shape = *shape, .choice = *choice};
    size_t messages = 1;
    if (!cluster->chunk_is_fixed && link_class == SLW_LINK_INTER_NODE && shape->memory == SLW_MEMORY_HOST)
        messages = messages_in_chunk(cluster, &job, &link);
    /* On a fast and short link, a lag of 1 keeps the four payloads of "gather" within a core's cache. */
    bool runs_close = is_light_sum_of_two(shape, &choice->codec, cluster->layout) &&
                      (link_class == SLW_LINK_INTRA_NODE ? 4 * largest <= CACHED_ARENA : messages > 1);
    double smallest = fmax(SMALLEST_CHUNK, shape->memory == SLW_MEMORY_HOST ? enough_for_core(&link) : 0);
    slw_choice best = {0};
    for (size_t bytes = messages > 1 ? messages * cluster->chunk_bytes : largest;; bytes /= 4) {
        slw_pipeline pipeline;
        double in_flight = link.latency * link.bandwidth * link.rate / (double)bytes;
        int usual_lag = runs_close && in_flight < 0.5 ? 1 : (int)fmin(2 + in_flight, MAX_LAG);
        SLW_TRY(try_pipeline(cluster, &job, bytes, usual_lag, plan, &pipeline, &best));
        /* Where memory is short, fewer batches in flight leave room for larger messages. */
        bool is_cramped = pipeline.is_cramped;
        for (int lag = 1; is_cramped && lag >= 0; lag--)
            SLW_TRY(try_pipeline(cluster, &job, bytes, lag, plan, &pipeline, &best));
        if (is_cramped || cluster->chunk_is_fixed || messages > 1 || job.granule == 0 ||
            (double)bytes / 4 < smallest)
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

/* Appends a candidate for each algorithm that suits the codec and the budget. Gives the best, or SIZE_MAX. */
static slw_status price_codec(const slw_cluster *cluster, const slw_wish *wish, const slw_codec *codec,
                              const struct terms *terms, slw_plan *plan, slw_candidates *candidates,
                              size_t *best)
{
    slw_choice *choices = candidates->choices;
    size_t first = candidates->count;
    bool is_native = suits_nccl(&wish->shape, codec, &terms->intra, terms->named);
    *best = SIZE_MAX;
    for (const slw_algorithm *const *algorithm = slw_algorithms; *algorithm; algorithm++) {
        if (terms->named ? *algorithm != terms->named
                         : !is_eligible(*algorithm, wish, codec, cluster->layout))
            continue;
        slw_choice *choice = &choices[candidates->count];
        *choice = make_choice(&wish->shape, codec, &terms->intra, *algorithm);
        choice->is_native = is_native;
        choice->expected_error = expected_error(&wish->shape, choice, cluster->layout);
        if (choice->expected_error > terms->list.budget)
            continue;
        SLW_TRY(tune(cluster, &wish->shape, plan, choice));
        bool loses_more = selects_twice(*algorithm, wish->shape.collective, codec, cluster->layout);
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

/* The cluster that codecs and plans are compared on. Its chunk sizes follow from the profile alone, so
 * neither the caller's nor the transport's can change a result. */
static slw_cluster standard_cluster(const slw_cluster *cluster)
{
    slw_cluster standard = {cluster->profile, cluster->layout, SLW_DEFAULT_CHUNK, SLW_DEFAULT_INTRA_CHUNK,
                            false};
    slw_link between = slw_profile_link_or_default(cluster->profile, SLW_LINK_INTER_NODE);
    slw_link within = slw_profile_link_or_default(cluster->profile, SLW_LINK_INTRA_NODE);
    /* A transport whose messages are this costly to start has larger ones. */
    if (enough_for_core(&between) >= 4 * SLW_DEFAULT_CHUNK)
        standard.chunk_bytes *= 4;
    if (enough_for_core(&within) >= 4 * SLW_DEFAULT_INTRA_CHUNK)
        standard.intra_chunk_bytes *= 4;
    return standard;
}

slw_status slw_select(const slw_cluster *cluster, const slw_wish *wish, slw_plan *plan,
                      slw_candidates *candidates)
{
    SLW_DEFAULT_FLOAT_MODE();
    struct terms terms;
    SLW_TRY(slw_codec_list_parse(wish->codec, &wish->shape, wish->token_width, &terms.list));
    SLW_TRY(parse_intra(wish, &terms.intra));
    SLW_TRY(slw_algorithm_find(wish->algorithm, wish->shape.collective, &terms.named));

    slw_cluster standard = standard_cluster(cluster);
    slw_choice *choices = candidates->choices;
    size_t best_of[SLW_NAMED_CODECS], priced = 0;
    candidates->count = candidates->fastest = 0;
    for (size_t i = 0; i < terms.list.count; i++) {
        SLW_TRY(
            price_codec(&standard, wish, &terms.list.codecs[i], &terms, plan, candidates, &best_of[priced]));
        if (best_of[priced] != SIZE_MAX &&
            choices[best_of[priced++]].seconds < choices[candidates->fastest].seconds)
            candidates->fastest = best_of[priced - 1];
    }
    if (priced == 0)
        return slw_fail(SLW_ERR_ARG,
                        "the intra_codec %s alone is expected to err by more than the budget of %g",
                        slw_codec_name(&terms.intra), terms.list.budget);
    candidates->chosen = candidates->fastest;
    for (size_t i = priced; i-- > 0;)
        if (choices[best_of[i]].seconds <= exactness_is_worth * choices[candidates->fastest].seconds)
            candidates->chosen = best_of[i];

    if (cluster->chunk_is_fixed || cluster->chunk_bytes != standard.chunk_bytes ||
        cluster->intra_chunk_bytes != standard.intra_chunk_bytes)
        SLW_TRY(tune(cluster, &wish->shape, plan, &choices[candidates->chosen]));
    for (size_t i = 0; i < candidates->count; i++)
        seal(&wish->shape, &choices[i]);
    return SLW_OK;
}
