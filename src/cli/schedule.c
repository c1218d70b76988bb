/* `slimwire schedule`: from a cost table and confidences, prints how many draft tokens to verify for each
 * request, and the expected speed. */
#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/confidences.h"
#include "core/error.h"
#include "core/json.h"

static const char help[] =
    "usage: slimwire schedule [OPTION]... CONFIDENCES\n\n"
    "Chooses how many draft tokens of each request to verify. CONFIDENCES is a .npy array, text with one\n"
    "request to a line, or - for standard input.\n\n"
    "  --table FILE          a cost table, as SGLang or slimwire writes it (the default curve)\n"
    "  --policy NAME         predictive (the default), prefix, lagged, search, fixed or threshold\n"
    "  --previous FILE       for lagged: the confidences of the step before\n"
    "  --budget N            share out N draft tokens, in place of a policy\n"
    "  --max-draft N         the most draft tokens of a request (all; 7 for threshold)\n"
    "  --min-survival P      ignore tokens less likely than this (1e-6)\n"
    "  --threshold P         for threshold: the least confidence (0.1)\n"
    "  --max-batch-tokens N  cap the step's tokens; \"table\" holds any policy to the table's limit\n"
    "  --json                print JSON\n\n"
    "To add the link's price for each verified token's activations:\n"
    "  --profile FILE        the link profile\n"
    "  --width N             values of a token in one transfer\n"
    "  -d, --datatype TYPE   their type (float32)\n"
    "  -c, --codec CODEC     their codec (none)\n"
    "  --collective NAME     sendrecv, allgather, allreduce and so on (sendrecv)\n"
    "  --transfers N         transfers in a step (1)\n"
    "  --nodes N             nodes in the job (2)\n"
    "  --per-node N          ranks on each node (1)\n";

struct command {
    const char *confidences_path, *previous_path, *table_path, *profile_path;
    slw_scheduler_options options;
    slw_query query;
    long budget, transfers;
    bool has_policy, has_threshold, has_link_option, cap_from_table, json, help;

    slw_confidences confidences, previous;
    slw_cost_table *table;
    slw_profile *profile;
    slw_scheduler *scheduler;
    int32_t *lengths;
};

enum {
    TABLE = 256,
    POLICY,
    PREVIOUS,
    BUDGET,
    MAX_DRAFT,
    MIN_SURVIVAL,
    THRESHOLD,
    CAP,
    JSON,
    PROFILE,
    WIDTH,
    COLLECTIVE,
    TRANSFERS,
    NODES,
    RANKS_PER_NODE
};

static slw_status parse_chance(const char *option, double *value)
{
    SLW_TRY(cli_parse_real(option, optarg, value));
    if (*value < 0 || *value > 1)
        return slw_fail(SLW_ERR_ARG, "%s is %s, but must be from 0 to 1", option, optarg);
    if (*value == 0)
        *value = SLW_SCHEDULER_ZERO;
    return SLW_OK;
}

static slw_status parse_link_option(struct command *command, int option)
{
    slw_query *query = &command->query;
    long number;
    command->has_link_option = true;
    switch (option) {
    case PROFILE:
        command->profile_path = optarg;
        return SLW_OK;
    case WIDTH:
        SLW_TRY(cli_parse_int("--width", optarg, 1, INT32_MAX, &number));
        query->count = (size_t)number;
        return SLW_OK;
    case 'd':
        return slw_dtype_parse(optarg, &query->dtype);
    case 'c':
        query->codec = optarg;
        return SLW_OK;
    case COLLECTIVE:
        return slw_collective_parse(optarg, &query->collective);
    case TRANSFERS:
        return cli_parse_int("--transfers", optarg, 1, INT32_MAX, &command->transfers);
    default:
        SLW_TRY(cli_parse_int(option == NODES ? "--nodes" : "--per-node", optarg, 1, 1 << 20, &number));
        *(option == NODES ? &query->nodes : &query->ranks_per_node) = (int)number;
        return SLW_OK;
    }
}

static slw_status parse_option(struct command *command, int option, char **argv)
{
    slw_scheduler_options *options = &command->options;
    long number = 0;
    switch (option) {
    case TABLE:
        command->table_path = optarg;
        return SLW_OK;
    case POLICY:
        command->has_policy = true;
        return slw_policy_parse(optarg, &options->policy);
    case PREVIOUS:
        command->previous_path = optarg;
        return SLW_OK;
    case BUDGET:
        return cli_parse_int("--budget", optarg, 0, INT32_MAX, &command->budget);
    case MAX_DRAFT:
        SLW_TRY(cli_parse_int("--max-draft", optarg, 0, INT32_MAX, &number));
        options->max_draft = number ? (int32_t)number : SLW_SCHEDULER_ZERO;
        return SLW_OK;
    case MIN_SURVIVAL:
        return parse_chance("--min-survival", &options->min_survival);
    case THRESHOLD:
        command->has_threshold = true;
        return parse_chance("--threshold", &options->threshold);
    case CAP:
        command->cap_from_table = strcmp(optarg, "table") == 0;
        if (!command->cap_from_table)
            SLW_TRY(cli_parse_int("--max-batch-tokens", optarg, 1, INT32_MAX, &number));
        options->max_batch_tokens = number;
        return SLW_OK;
    case JSON:
    case 'h':
        *(option == JSON ? &command->json : &command->help) = true;
        return SLW_OK;
    default:
        return option >= PROFILE || option == 'c' || option == 'd' ? parse_link_option(command, option)
                                                                   : cli_bad_option(option, argv);
    }
}

static slw_status parse_arguments(struct command *command, int argc, char **argv)
{
    static const struct option options[] = {
        {"table", 1, NULL, TABLE},
        {"policy", 1, NULL, POLICY},
        {"previous", 1, NULL, PREVIOUS},
        {"budget", 1, NULL, BUDGET},
        {"max-draft", 1, NULL, MAX_DRAFT},
        {"min-survival", 1, NULL, MIN_SURVIVAL},
        {"threshold", 1, NULL, THRESHOLD},
        {"max-batch-tokens", 1, NULL, CAP},
        {"json", 0, NULL, JSON},
        {"profile", 1, NULL, PROFILE},
        {"width", 1, NULL, WIDTH},
        {"datatype", 1, NULL, 'd'},
        {"codec", 1, NULL, 'c'},
        {"collective", 1, NULL, COLLECTIVE},
        {"transfers", 1, NULL, TRANSFERS},
        {"nodes", 1, NULL, NODES},
        {"per-node", 1, NULL, RANKS_PER_NODE},
        {"help", 0, NULL, 'h'},
        {0},
    };
    for (int option; !command->help && (option = getopt_long(argc, argv, ":c:d:h", options, NULL)) != -1;)
        SLW_TRY(parse_option(command, option, argv));
    if (command->help)
        return SLW_OK;
    if (argc - optind != 1)
        return slw_fail(SLW_ERR_ARG, "give one file of confidences, not %d; see --help", argc - optind);
    command->confidences_path = argv[optind];
    slw_policy policy = command->options.policy;
    if (command->has_link_option && !(command->profile_path && command->query.count))
        return slw_fail(SLW_ERR_ARG, "pricing the link needs both --profile and --width");
    if ((policy == SLW_POLICY_LAGGED) != (command->previous_path != NULL))
        return slw_fail(SLW_ERR_ARG, "--policy lagged and --previous go together");
    if (command->has_threshold && policy != SLW_POLICY_THRESHOLD)
        return slw_fail(SLW_ERR_ARG, "--threshold needs --policy threshold");
    if (command->has_policy && command->budget >= 0)
        return slw_fail(SLW_ERR_ARG, "give --policy or --budget, not both");
    return SLW_OK;
}

static slw_status make_scheduler(struct command *command)
{
    if (command->table_path)
        SLW_TRY(slw_cost_table_load(command->table_path, &command->table));
    command->options.table = command->table;
    if (command->cap_from_table) {
        if (!command->table || slw_cost_table_kind(command->table) != SLW_COST_FLOOR)
            return slw_fail(SLW_ERR_ARG, "only a floor table has a max_batch_tokens; give a number");
        command->options.max_batch_tokens = slw_cost_table_max_batch_tokens(command->table);
    }
    SLW_TRY(slw_scheduler_create(&command->options, &command->scheduler));
    if (!command->profile_path)
        return SLW_OK;
    SLW_TRY(slw_profile_load(command->profile_path, &command->profile));
    return slw_scheduler_add_transfer(command->scheduler, command->profile, &command->query,
                                      (int)command->transfers);
}

static slw_status schedule_file(struct command *command, const char *path, slw_confidences *confidences,
                                slw_forecast *forecast)
{
    SLW_TRY(confidences_read(path, confidences));
    free(command->lengths);
    command->lengths = calloc(confidences->requests + 1, sizeof *command->lengths);
    if (!command->lengths)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu lengths", confidences->requests);
    slw_status status = command->budget >= 0
                            ? slw_schedule_share(command->scheduler, confidences, (size_t)command->budget,
                                                 command->lengths, forecast)
                            : slw_schedule(command->scheduler, confidences, command->lengths, forecast);
    if (status == SLW_ERR_ARG)
        return slw_fail(SLW_ERR_FORMAT, "%s: %s", strcmp(path, "-") ? path : "the input", slw_last_error());
    return status;
}

static slw_status print_json(const struct command *command, const slw_forecast *forecast, double plain)
{
    json_t *lengths = json_array();
    for (size_t r = 0; r < command->confidences.requests; r++)
        if (json_array_append_new(lengths, json_integer(command->lengths[r])) != 0) {
            json_decref(lengths);
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate memory for JSON text");
        }
    char *text;
    SLW_TRY(slw_json_format(json_pack("{si so sI sf sf sf sf sf}", "version", 1, "lengths", lengths, "budget",
                                      (json_int_t)forecast->budget, "tokens", forecast->tokens,
                                      "step_seconds", forecast->step_seconds, "link_seconds",
                                      forecast->link_seconds, "tokens_per_sec", forecast->tokens_per_sec,
                                      "tokens_per_sec_without_drafts", plain),
                            &text));
    fputs(text, stdout);
    free(text);
    return SLW_OK;
}

static void print_text(const struct command *command, const slw_forecast *forecast, double plain)
{
    fputs("lengths     ", stdout);
    for (size_t r = 0; r < command->confidences.requests; r++)
        printf(" %d", command->lengths[r]);
    printf("\ndraft tokens %zu\ntokens/step  %.2f expected\nstep         %.3f ms", forecast->budget,
           forecast->tokens, 1e3 * forecast->step_seconds);
    if (command->profile)
        printf(", %.3f of them on the link", 1e3 * forecast->link_seconds);
    printf("\ntokens/s     %.1f expected, against %.1f without drafts\n", forecast->tokens_per_sec, plain);
}

static slw_status run(struct command *command)
{
    SLW_TRY(make_scheduler(command));
    slw_forecast forecast = SLW_FORECAST_INIT, plain = SLW_FORECAST_INIT;
    if (command->previous_path)
        SLW_TRY(schedule_file(command, command->previous_path, &command->previous, NULL));
    SLW_TRY(schedule_file(command, command->confidences_path, &command->confidences, &forecast));

    int32_t *zeros = calloc(command->confidences.requests + 1, sizeof *zeros);
    slw_status status = zeros
                            ? slw_schedule_share(command->scheduler, &command->confidences, 0, zeros, &plain)
                            : slw_fail(SLW_ERR_MEMORY, "cannot allocate the lengths");
    free(zeros);
    SLW_TRY(status);
    if (command->json)
        return print_json(command, &forecast, plain.tokens_per_sec);
    print_text(command, &forecast, plain.tokens_per_sec);
    return SLW_OK;
}

int cli_schedule(int argc, char **argv)
{
    struct command command = {
        .options = *SLW_SCHEDULER_OPTIONS(.policy = SLW_POLICY_PREDICTIVE),
        .query = *SLW_QUERY(.collective = SLW_SENDRECV, .nodes = 2),
        .budget = -1,
        .transfers = 1,
    };
    slw_status status = parse_arguments(&command, argc, argv);
    if (command.help)
        fputs(help, stdout);
    else if (status == SLW_OK)
        status = run(&command);
    confidences_free(&command.confidences);
    confidences_free(&command.previous);
    slw_cost_table_destroy(command.table);
    slw_profile_destroy(command.profile);
    slw_scheduler_destroy(command.scheduler);
    free(command.lengths);
    return cli_finish(status);
}
