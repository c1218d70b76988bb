#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "cli/cli.h"
#include "cli/npy.h"
#include "core/util.h"
#include "sample/sampler.h"

static const char usage[] =
    "usage: slimwire sample [OPTION]... LOGITS.npy\n\n"
    "The last axis is the vocabulary. Rows are consecutive positions, and each prints one line.\n"
    "A bad row prints -1 and fails the command.\n\n"
    "  -t, --temperature T     1 by default; 0 is greedy\n"
    "  -k, --top-k K           keep the K likeliest tokens\n"
    "  -p, --top-p P           keep the likeliest tokens that add up to P\n"
    "      --min-p P           keep tokens at least P times as likely as the first\n"
    "      --bias TOKEN=X,...  add to these logits; -inf bans a token\n"
    "      --allow TOKEN,...   allow only these tokens\n"
    "      --history TOKEN,... the tokens that the next three apply to\n"
    "      --repetition-penalty X, --frequency-penalty X, --presence-penalty X\n"
    "  -s, --seed N            64 bits, in decimal or as 0x... (0)\n"
    "      --position N        of the first row (0)\n"
    "      --draw NAME         gumbel (the default), philox or mt19937\n"
    "      --multiprocessors N, --threads-per-multiprocessor N\n"
    "                          of the GPU that philox imitates\n"
    "  -n, --draws N           go through the rows N times, at later positions\n"
    "      --logprobs N        add the N likeliest tokens, as TOKEN:LOGPROB\n"
    "      --probs FILE.npy    write the distributions that were drawn from\n";

enum {
    MIN_P = 256,
    BIAS,
    ALLOW,
    HISTORY,
    REPETITION,
    FREQUENCY,
    PRESENCE,
    POSITION,
    DRAW,
    MULTIPROCESSORS,
    THREADS,
    LOGPROBS,
    PROBS
};

static const struct option long_options[] = {{"temperature", 1, NULL, 't'},
                                             {"top-k", 1, NULL, 'k'},
                                             {"top-p", 1, NULL, 'p'},
                                             {"min-p", 1, NULL, MIN_P},
                                             {"bias", 1, NULL, BIAS},
                                             {"allow", 1, NULL, ALLOW},
                                             {"history", 1, NULL, HISTORY},
                                             {"repetition-penalty", 1, NULL, REPETITION},
                                             {"frequency-penalty", 1, NULL, FREQUENCY},
                                             {"presence-penalty", 1, NULL, PRESENCE},
                                             {"seed", 1, NULL, 's'},
                                             {"position", 1, NULL, POSITION},
                                             {"draw", 1, NULL, DRAW},
                                             {"multiprocessors", 1, NULL, MULTIPROCESSORS},
                                             {"threads-per-multiprocessor", 1, NULL, THREADS},
                                             {"draws", 1, NULL, 'n'},
                                             {"logprobs", 1, NULL, LOGPROBS},
                                             {"probs", 1, NULL, PROBS},
                                             {"help", 0, NULL, 'h'},
                                             {0}};

typedef struct token_list {
    int32_t *tokens;
    float *values;
    size_t count;
} token_list;

typedef struct job {
    slw_sampling settings;
    token_list bias, allow, history;
    int32_t draws, logprobs;
    const char *probs_path;

    tensor logits;
    size_t vocab, rows;
    slw_sampler *sampler;
    slw_sampling *row_settings;
    uint32_t *allowed;
    int32_t *tokens, *top_tokens;
    float *top_logprobs, *probs;
} job;

static slw_status out_of_memory(void)
{
    return slw_fail(SLW_ERR_MEMORY, "out of memory");
}

/* Appends to the list, so the option may be repeated. Items are separated by commas or spaces. */
static slw_status parse_list(const char *option, bool has_values, token_list *list)
{
    size_t room = list->count + strlen(optarg) + 1;
    int32_t *tokens = realloc(list->tokens, room * sizeof *tokens);
    list->tokens = tokens ? tokens : list->tokens;
    float *values = realloc(list->values, room * sizeof *values);
    list->values = values ? values : list->values;
    if (!tokens || !values)
        return out_of_memory();

    for (char *item = optarg, *end; *(item += strspn(item, ", ")); item = end) {
        long token = strtol(item, &end, 10);
        bool good = end != item && token >= 0 && token < SLW_MAX_VOCAB && (!has_values || *end == '=');
        if (good && has_values) {
            const char *value = end + 1;
            values[list->count] = strtof(value, &end);
            good = end != value;
        }
        if (!good || !strchr(", ", *end))
            return slw_fail(SLW_ERR_ARG, "%s has \"%.*s\", but takes items such as %s", option,
                            (int)strcspn(item, ", "), item, has_values ? "7=-2.5" : "7");
        tokens[list->count++] = (int32_t)token;
    }
    return SLW_OK;
}

static slw_status parse_float(const char *option, float *value)
{
    double wide;
    SLW_TRY(cli_parse_real(option, optarg, &wide));
    *value = strtof(optarg, NULL);
    return SLW_OK;
}

static slw_status parse_count(const char *option, long low, int32_t *value)
{
    long wide;
    SLW_TRY(cli_parse_int(option, optarg, low, INT32_MAX, &wide));
    *value = (int32_t)wide;
    return SLW_OK;
}

static slw_status parse_64_bits(const char *option, uint64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoull(optarg, &end, strncasecmp(optarg, "0x", 2) == 0 ? 16 : 10);
    if (errno || *end || !isdigit((unsigned char)*optarg))
        return slw_fail(SLW_ERR_ARG, "%s is \"%s\", but must be a whole number from 0 to 2^64 - 1", option,
                        optarg);
    return SLW_OK;
}

static slw_status parse_draw(slw_draw *draw)
{
    static const char *const names[] = {"gumbel", "philox", "mt19937"};
    for (size_t i = 0; i < SLW_COUNT_OF(names); i++)
        if (strcasecmp(optarg, names[i]) == 0) {
            *draw = (slw_draw)i;
            return SLW_OK;
        }
    return slw_fail(SLW_ERR_ARG, "--draw is \"%s\", but must be gumbel, philox or mt19937", optarg);
}

static slw_status parse_option(job *work, int option, char **argv)
{
    slw_sampling *settings = &work->settings;
    switch (option) {
    case 't':
        return parse_float("--temperature", &settings->temperature);
    case 'k':
        return parse_count("--top-k", 0, &settings->top_k);
    case 'p':
        return parse_float("--top-p", &settings->top_p);
    case MIN_P:
        return parse_float("--min-p", &settings->min_p);
    case BIAS:
        return parse_list("--bias", true, &work->bias);
    case ALLOW:
        return parse_list("--allow", false, &work->allow);
    case HISTORY:
        return parse_list("--history", false, &work->history);
    case REPETITION:
        return parse_float("--repetition-penalty", &settings->repetition_penalty);
    case FREQUENCY:
        return parse_float("--frequency-penalty", &settings->frequency_penalty);
    case PRESENCE:
        return parse_float("--presence-penalty", &settings->presence_penalty);
    case 's':
        return parse_64_bits("--seed", &settings->seed);
    case POSITION:
        return parse_64_bits("--position", &settings->position);
    case DRAW:
        return parse_draw(&settings->draw);
    case MULTIPROCESSORS:
        return parse_count("--multiprocessors", 1, &settings->multiprocessors);
    case THREADS:
        return parse_count("--threads-per-multiprocessor", 1, &settings->threads_per_multiprocessor);
    case 'n':
        return parse_count("--draws", 1, &work->draws);
    case LOGPROBS:
        return parse_count("--logprobs", 0, &work->logprobs);
    case PROBS:
        work->probs_path = optarg;
        return SLW_OK;
    default:
        return cli_bad_option(option, argv);
    }
}

static slw_status load(job *work, const char *path)
{
    SLW_TRY(npy_read(path, &work->logits));
    if (!tensor_is_float(&work->logits))
        return slw_fail(SLW_ERR_FORMAT, "%s holds %s values, but logits are floats", path,
                        work->logits.type->name);
    if (!work->logits.dims || !work->logits.count)
        return slw_fail(SLW_ERR_FORMAT, "%s holds no row of logits", path);
    SLW_TRY(tensor_to_floats(&work->logits, path));
    work->vocab = work->logits.shape[work->logits.dims - 1];
    work->rows = work->logits.count / work->vocab;
    SLW_TRY(slw_sampler_create(work->vocab, &work->sampler));

    work->logprobs = (int32_t)slw_min((size_t)work->logprobs, work->vocab);
    work->row_settings = calloc(work->rows, sizeof *work->row_settings);
    work->allowed = calloc(slw_div_up(work->vocab, 32), sizeof *work->allowed);
    work->tokens = calloc(work->rows, (size_t)work->draws * sizeof *work->tokens);
    work->top_tokens = calloc(work->rows, ((size_t)work->logprobs + 1) * sizeof *work->top_tokens);
    work->top_logprobs = calloc(work->rows, ((size_t)work->logprobs + 1) * sizeof *work->top_logprobs);
    work->probs = calloc(work->probs_path ? work->logits.count : 1, sizeof *work->probs);
    bool complete = work->row_settings && work->allowed && work->tokens && work->top_tokens &&
                    work->top_logprobs && work->probs;
    return complete ? SLW_OK : out_of_memory();
}

static slw_status settle(job *work)
{
    slw_sampling *settings = &work->settings;
    for (size_t i = 0; i < work->allow.count; i++) {
        int32_t token = work->allow.tokens[i];
        SLW_TRY(slw_check_token("a token of --allow", token, work->vocab));
        work->allowed[token / 32] |= 1u << token % 32;
    }
    settings->allowed = work->allow.tokens ? work->allowed : NULL;
    settings->history = work->history.tokens;
    settings->history_count = work->history.count;
    settings->bias_tokens = work->bias.tokens;
    settings->bias_values = work->bias.values;
    settings->bias_count = work->bias.count;
    if (settings->draw == SLW_DRAW_MT19937)
        SLW_TRY(slw_mt19937_create((uint32_t)settings->seed, &settings->generator));
    for (size_t row = 0; row < work->rows; row++)
        SLW_TRY(slw_sampling_read(settings, 0, work->vocab, &work->row_settings[row]));
    return SLW_OK;
}

static void print_row(const job *work, size_t row)
{
    for (size_t draw = 0; draw < (size_t)work->draws; draw++)
        printf("%s%d", draw ? " " : "", work->tokens[draw * work->rows + row]);
    size_t count = (size_t)work->logprobs;
    for (size_t i = row * count; i < (row + 1) * count && work->top_tokens[i] != SLW_NO_TOKEN; i++)
        printf("%c%d:%.6g", i == row * count ? '\t' : ' ', work->top_tokens[i], work->top_logprobs[i]);
    putchar('\n');
}

/* All the sampler calls below fail on the same bad rows, so it is enough to keep the status of one of
 * them. */
static slw_status run(job *work, const char *path)
{
    SLW_TRY(load(work, path));
    SLW_TRY(settle(work));
    const slw_logits *logits = SLW_LOGITS(.data = work->logits.data, .rows = work->rows);
    slw_status status = SLW_OK;
    for (size_t draw = 0; draw < (size_t)work->draws; draw++) {
        for (size_t row = 0; row < work->rows; row++)
            work->row_settings[row].position = work->settings.position + draw * work->rows + row;
        status = slw_sample(work->sampler, logits, work->row_settings, work->tokens + draw * work->rows);
    }
    slw_top_logprobs(work->sampler, logits, work->row_settings, (size_t)work->logprobs, work->top_tokens,
                     work->top_logprobs);
    for (size_t row = 0; row < work->rows; row++)
        print_row(work, row);
    if (work->probs_path) {
        tensor probs = work->logits;
        probs.data = work->probs;
        status = slw_sample_probs(work->sampler, logits, work->row_settings, work->probs);
        SLW_TRY(npy_write(work->probs_path, &probs));
    }
    return status == SLW_OK ? SLW_OK : slw_fail(SLW_ERR_FORMAT, "%s: %s", path, slw_last_error());
}

static slw_status parse_and_run(job *work, int argc, char **argv)
{
    for (int option; (option = getopt_long(argc, argv, ":t:k:p:s:n:h", long_options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            return SLW_OK;
        }
        SLW_TRY(parse_option(work, option, argv));
    }
    if (argc - optind != 1)
        return slw_fail(SLW_ERR_ARG, "sample takes one .npy file of logits, not %d; see --help",
                        argc - optind);
    return run(work, argv[optind]);
}

int cli_sample(int argc, char **argv)
{
    job work = {.settings = SLW_SAMPLING_INIT, .draws = 1};
    int result = cli_finish(parse_and_run(&work, argc, argv));
    void *arrays[] = {work.bias.tokens,    work.bias.values,    work.allow.tokens, work.allow.values,
                      work.history.tokens, work.history.values, work.logits.data,  work.row_settings,
                      work.allowed,        work.tokens,         work.top_tokens,   work.top_logprobs,
                      work.probs};
    for (size_t i = 0; i < SLW_COUNT_OF(arrays); i++)
        free(arrays[i]);
    slw_mt19937_destroy(work.settings.generator);
    slw_sampler_destroy(work.sampler);
    return result;
}
