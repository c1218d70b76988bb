#include "comm/oracle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "codec/reference.h"
#include "support/ranks.h"

const char *const oracle_codecs[] = {"none",
                                     "float32",
                                     "float16",
                                     "bfloat16",
                                     "int8",
                                     "int8:block=48",
                                     "int8:block=0",
                                     "int4",
                                     "int4:block=7",
                                     "fp8",
                                     "rot2",
                                     "rot5",
                                     "rot8:row=100",
                                     "sign",
                                     "topk",
                                     "topk_int8:ratio=0.01",
                                     "topk_bfloat16:ratio=0.1,block=100",
                                     NULL};

static const ref_codec meanings[] = {{.id = REF_NONE},
                                     {.id = REF_FLOAT32},
                                     {.id = REF_FLOAT16},
                                     {.id = REF_BFLOAT16},
                                     {REF_INT8, .block = 256},
                                     {REF_INT8, .block = 48},
                                     {REF_INT8, .block = 0},
                                     {REF_INT4, .block = 256},
                                     {REF_INT4, .block = 7},
                                     {REF_FP8, .block = 256},
                                     {.id = REF_ROT2},
                                     {.id = REF_ROT5},
                                     {REF_ROT8, .block = 100},
                                     {REF_SIGN, .block = 256},
                                     {REF_TOPK, REF_FLOAT32, .ratio = 0.5},
                                     {REF_TOPK, REF_INT8, .ratio = 0.01},
                                     {REF_TOPK, REF_BFLOAT16, .block = 100, .ratio = 0.1}};
static const ref_codec *const none = &meanings[0], *const float32 = &meanings[1];

/* Terms over a range of the tensor. A term without a codec is the input of `input_rank`. */
struct sum {
    size_t offset, count;
    int terms, input_rank;
    struct term {
        const double *values;
        const ref_codec *codec;
        int weight;
    } term[2 * ORACLE_MAX_RANKS];
};

struct model {
    const oracle_call *call;
    const ref_codec *codec, *intra, *partial;
    bool has_residuals;
    double *pool[4 * ORACLE_MAX_RANKS];
    int pooled;
};

static const ref_codec *meaning(const char *text)
{
    for (size_t i = 0; oracle_codecs[i]; i++)
        if (strcmp(text ? text : "none", oracle_codecs[i]) == 0)
            return &meanings[i];
    rank_fail("the oracle does not know the codec \"%s\"", text);
}

double oracle_round(double value, slw_dtype dtype)
{
    if (dtype == SLW_FLOAT16 || dtype == SLW_BFLOAT16) {
        int exponent, digits = dtype == SLW_FLOAT16 ? 11 : 8;
        frexp(value, &exponent);
        exponent = dtype == SLW_FLOAT16 && exponent < -13 ? -13 : exponent;
        return ldexp(rint(ldexp(value, digits - exponent)), exponent - digits);
    }
    return dtype == SLW_FLOAT32 ? (float)value : dtype == SLW_FLOAT64 ? value : trunc(value);
}

static void pass_through(const ref_codec *codec, double *values, size_t count)
{
    float *plain = test_alloc(count * sizeof *plain);
    for (size_t i = 0; i < count; i++)
        plain[i] = (float)values[i];
    uint8_t *payload = ref_encode(codec, plain, count);
    float *decoded = ref_decode(codec, payload, count);
    for (size_t i = 0; i < count; i++)
        values[i] = decoded[i];
    free(plain);
    free(payload);
    free(decoded);
}

static void add(struct sum *sum, const double *values, const ref_codec *codec, int weight)
{
    sum->term[sum->terms++] = (struct term){values, codec, weight};
}

static void add_input(const struct model *model, struct sum *sum, int rank)
{
    sum->input_rank = rank;
    add(sum, model->call->inputs[rank] + sum->offset, NULL, 1);
}

static struct sum new_sum(size_t offset, size_t count)
{
    return (struct sum){.offset = offset, .count = count, .input_rank = -1};
}

static double reduce(const struct sum *sum, size_t i, const double *residual, slw_op op, slw_dtype working)
{
    double total = 0;
    for (int t = 0; t < sum->terms; t++) {
        const struct term *term = &sum->term[t];
        double value = oracle_round(term->values[i], working);
        if (!term->codec && residual)
            value = (float)(value + residual[i]);
        value = oracle_round(value * term->weight, working);
        total = t == 0          ? value
                : op == SLW_MAX ? fmax(total, value)
                : op == SLW_MIN ? fmin(total, value)
                                : oracle_round(total + value, working);
    }
    return total;
}

/* What the sum decodes to, once it is divided and encoded. Valid until drain(). */
static const double *finish(struct model *model, const struct sum *sum, int divisor, const ref_codec *codec)
{
    const oracle_call *call = model->call;
    double *residual =
        model->has_residuals && sum->input_rank >= 0 ? call->residuals[sum->input_rank] + sum->offset : NULL;
    bool is_exact = codec == none && !residual;
    for (int t = 0; t < sum->terms; t++)
        is_exact &= !sum->term[t].codec || sum->term[t].codec == none;
    slw_dtype working = is_exact && slw_dtype_size(call->dtype) != 2 ? call->dtype : SLW_FLOAT32;

    double *totals = test_alloc(sum->count * sizeof *totals), *out = test_alloc(sum->count * sizeof *out);
    for (size_t i = 0; i < sum->count; i++) {
        totals[i] = reduce(sum, i, residual, call->op, working);
        out[i] = oracle_round(totals[i] / divisor, working);
        if (codec == none)
            out[i] = oracle_round(out[i], call->dtype);
    }
    if (codec != none && sum->count > 0)
        pass_through(codec, out, sum->count);
    for (size_t i = 0; residual && i < sum->count; i++)
        residual[i] = codec == none ? 0 : (float)(totals[i] - (float)(divisor * out[i]));
    free(totals);
    return model->pool[model->pooled++] = out;
}

static void drain(struct model *model)
{
    while (model->pooled > 0)
        free(model->pool[--model->pooled]);
}

static const double *encode_input(struct model *model, int rank, size_t offset, size_t count,
                                  const ref_codec *codec)
{
    struct sum sum = new_sum(offset, count);
    add_input(model, &sum, rank);
    return finish(model, &sum, 1, codec);
}

/* A rank of -1 is every rank. */
static void store(const struct model *model, int rank, size_t offset, const double *values, size_t count)
{
    const oracle_call *call = model->call;
    for (int r = 0; r < call->ranks; r++)
        for (size_t i = 0; (rank < 0 || r == rank) && i < count; i++)
            call->outputs[r][offset + i] = oracle_round(values[i], call->dtype);
}

static size_t granule_of(const ref_codec *codec)
{
    return codec->id < REF_INT8 ? 1 : codec->id >= REF_ROT2 && !codec->block ? 64 : codec->block;
}

static size_t granule(const struct model *model)
{
    size_t a = granule_of(model->codec);
    size_t b = granule_of(model->intra), both = a;
    if (a == 0 || b == 0)
        return 1;
    while (both % b != 0)
        both += a;
    return both == 1 ? 64 : both;
}

/* Deals the granules out like cards. */
static size_t shard_start(const struct model *model, int shards, int shard)
{
    size_t size = granule(model), start = 0, count = model->call->count;
    for (size_t i = 0; i * size < count; i++)
        start += (int)(i % (size_t)shards) < shard ? size : 0;
    return start < count ? start : count;
}

static int divisor_of(const struct model *model, int ranks, bool is_partial)
{
    return model->call->op == SLW_AVG && (!is_partial || model->codec != none) ? ranks : 1;
}

/* Adds the terms of the ranks on `node` (-1: on any), as `summer` has them. Gives how many they are. */
static int add_ranks(struct model *model, struct sum *sum, int node, int summer, const ref_codec *codec)
{
    int before = sum->terms;
    for (int rank = 0; rank < model->call->ranks; rank++) {
        if (rank == summer)
            add_input(model, sum, rank);
        else if (node < 0 || model->call->node_of[rank] == node)
            add(sum, encode_input(model, rank, sum->offset, sum->count, codec), codec, 1);
    }
    return sum->terms - before;
}

/* The rank of `node` that sums `owner`'s shard, or -1 if there is no such node. */
static int agent(const oracle_call *call, int node, int owner)
{
    int members[ORACLE_MAX_RANKS], size = 0, place = 0;
    for (int rank = 0; rank < call->ranks; rank++) {
        place += rank < owner && call->node_of[rank] == call->node_of[owner];
        if (call->node_of[rank] == node)
            members[size++] = rank;
    }
    return size > 0 ? members[place % size] : -1;
}

static void add_nodes(struct model *model, struct sum *sum, int owner)
{
    const oracle_call *call = model->call;
    add_ranks(model, sum, call->node_of[owner], owner, model->intra);
    for (int node = 0; agent(call, node, owner) >= 0; node++) {
        if (node == call->node_of[owner])
            continue;
        struct sum part = new_sum(sum->offset, sum->count);
        int divisor =
            divisor_of(model, add_ranks(model, &part, node, agent(call, node, owner), model->intra), true);
        add(sum, finish(model, &part, divisor, model->partial), model->partial, divisor);
    }
}

static void reduce_by_owners(struct model *model, bool by_nodes)
{
    const oracle_call *call = model->call;
    bool keeps = call->collective == SLW_REDUCE_SCATTER;
    for (int owner = 0; owner < call->ranks; owner++) {
        size_t start = keeps ? (size_t)owner * call->count : shard_start(model, call->ranks, owner);
        struct sum sum =
            new_sum(start, keeps ? call->count : shard_start(model, call->ranks, owner + 1) - start);
        if (by_nodes)
            add_nodes(model, &sum, owner);
        else
            add_ranks(model, &sum, -1, owner, model->codec);
        store(model, keeps ? owner : -1, keeps ? 0 : start,
              finish(model, &sum, divisor_of(model, call->ranks, false), keeps ? none : model->codec),
              sum.count);
        drain(model);
    }
}

/* The sum over the `span` ranks from `first`, as `first` has it. */
static struct sum subtree(struct model *model, int first, int span) // NOLINT(misc-no-recursion)
{
    int ranks = model->call->ranks;
    struct sum sum = new_sum(0, model->call->count);
    add_input(model, &sum, first);
    for (int stride = 1; stride < span; stride *= 4)
        for (int child = first + stride; child < first + 4 * stride && child < ranks; child += stride) {
            struct sum part = subtree(model, child, stride);
            int divisor = divisor_of(model, child + stride < ranks ? stride : ranks - child, true);
            add(&sum, finish(model, &part, divisor, model->partial), model->partial, divisor);
        }
    return sum;
}

static void reduce_whole(struct model *model, bool by_tree)
{
    const oracle_call *call = model->call;
    struct sum sum = by_tree ? subtree(model, 0, call->ranks) : new_sum(0, call->count);
    if (!by_tree)
        add_ranks(model, &sum, -1, -1, model->codec);
    store(model, -1, 0,
          finish(model, &sum, divisor_of(model, call->ranks, false), by_tree ? model->codec : none),
          call->count);
}

static void copy(struct model *model, int from, size_t offset, int to, size_t to_offset, size_t count)
{
    bool is_kept = model->call->collective == SLW_ALLTOALL && from == to;
    store(model, to, to_offset, encode_input(model, from, offset, count, is_kept ? none : model->codec),
          count);
    drain(model);
}

static void move(struct model *model, bool in_shards)
{
    const oracle_call *call = model->call;
    size_t count = call->count;
    int shards = in_shards && call->ranks > 1 ? call->ranks - 1 : 1;
    if (call->collective == SLW_SENDRECV)
        copy(model, call->root, 0, call->target, 0, count);
    for (int shard = 0; call->collective == SLW_BROADCAST && shard < shards; shard++) {
        size_t start = shard_start(model, shards, shard);
        copy(model, call->root, start, -1, start, shard_start(model, shards, shard + 1) - start);
    }
    for (int from = 0; from < call->ranks; from++) {
        if (call->collective == SLW_ALLGATHER)
            copy(model, from, 0, -1, (size_t)from * count, count);
        for (int to = 0; call->collective == SLW_ALLTOALL && to < call->ranks; to++)
            copy(model, from, (size_t)to * count, to, (size_t)from * count, count);
    }
}

void oracle_run(const oracle_call *call)
{
    bool reduces = call->collective == SLW_ALLREDUCE || call->collective == SLW_REDUCE_SCATTER;
    bool by_nodes = strcmp(call->algorithm, "hierarchical") == 0,
         by_tree = strcmp(call->algorithm, "tree") == 0;
    bool sums = reduces && (call->op == SLW_SUM || call->op == SLW_AVG);
    struct model model = {.call = call,
                          .codec = meaning(call->codec),
                          .intra = sums && by_nodes ? meaning(call->intra_codec) : none};
    model.partial = sums && model.codec == none && slw_dtype_size(call->dtype) == 2 ? float32 : model.codec;
    model.has_residuals = call->residuals[0] && (model.codec != none || model.intra != none);
    if (!reduces)
        move(&model, strcmp(call->algorithm, "twoshot") == 0);
    else if (by_tree || strcmp(call->algorithm, "gather") == 0)
        reduce_whole(&model, by_tree);
    else
        reduce_by_owners(&model, by_nodes);
    drain(&model);
}
