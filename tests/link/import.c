/* The tables here and in data/ have the layouts of the real tools, with times worked out from known links. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/file.h"
#include "core/util.h"
#include "link/profile.h"
#include "support/test.h"

#define DATA TEST_SOURCE_DIR "/link/data/"

#define RANK(rank, host) "#  Rank  " #rank " Group  0 Pid 7 on " host " device  0 [0x07] NVIDIA A100\n"
#define TWO_NODES RANK(0, "a") RANK(1, "b")
#define FOUR_NODES TWO_NODES RANK(2, "c") RANK(3, "d")
#define HEADING "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
/* All-reduce on four ranks over 100 Mbit/s. */
#define SLOW_ROW "10000000 2500000 float sum -1 1200000 0.01 0.01 0 1200000 0.01 0.01 0\n"
#define OSU(title) "# OSU MPI " title " Test v7.5\n# Size  Figure\n"

typedef struct link_case {
    const char *name, *text, *given;
    slw_link_class link_class;
    double bandwidth, latency;
} link_case;

static void check_link(const slw_profile *profile, const link_case *want)
{
    slw_link got = profile->links[want->link_class];
    if (!(fabs(got.bandwidth / want->bandwidth - 1) <= 2e-3 &&
          fabs(got.latency / want->latency - 1) <= 2e-3 && got.rate == 1))
        test_fail("%s: got %g B/s and %g s", want->name, got.bandwidth, got.latency);
}

static void saved_runs_give_their_links(void **state)
{
    (void)state;
    static const link_case cases[] = {
        {"nccl-tests of 2025", DATA "nccl-2025-two-nodes.txt", NULL, SLW_LINK_INTER_NODE, 45e9, 12e-6},
        {"nccl-tests of 2019", DATA "nccl-2019-one-node.txt", NULL, SLW_LINK_DEVICE_DEVICE, 120e9, 9e-6},
        {"osu_latency alone", DATA "osu-7-latency.txt", "intra_node", SLW_LINK_INTRA_NODE, 10e9, 2e-6},
    };
    slw_profile profile;
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_profile_init(&profile);
        assert_ok(slw_profile_import_files(&profile, &cases[i].text, 1, cases[i].given));
        check_link(&profile, &cases[i]);
    }
    static const char *const pair[] = {DATA "osu-7-latency.txt", DATA "osu-5-bw.txt",
                                       DATA "osu-7-latency.txt"};
    for (int first = 0; first < 2; first++) {
        assert_ok(slw_profile_import_files(&profile, pair + first, 2, "inter_node"));
        check_link(&profile, &(link_case){"osu_bw outranks osu_latency", .link_class = SLW_LINK_INTER_NODE,
                                          12e9, 2e-6});
    }
    assert_true(profile.links[SLW_LINK_INTRA_NODE].bandwidth == 10e9);
}

static void other_layouts_give_their_links(void **state)
{
    (void)state;
    static const link_case cases[] = {
        {"nccl-tests of 2017, in milliseconds",
         "#   Rank  0 on a device  0 [0x05] K80\n#   Rank  1 on a device  1 [0x06] K80\n"
         "#  bytes  N  type  op  time  algbw  busbw  res  time  algbw  busbw  res\n"
         "4 1 float sum 0.020 0.00 0.00 \tN/A 0.020 0.00 0.00 \tN/A\n"
         "8000000 2000000 float sum 1.020 7.84 7.84 \tN/A 1.020 7.84 7.84 \tN/A\n",
         NULL, SLW_LINK_DEVICE_DEVICE, 8e9, 10e-6},
        {"a slow link, by the last line", FOUR_NODES HEADING SLOW_ROW "# Avg bus bandwidth    : 0.0125\n",
         NULL, SLW_LINK_INTER_NODE, 12.5e6, 30e-6},
        {"a slow link, by the program",
         "# Collective test starting: all_reduce_perf_mpi\n" FOUR_NODES HEADING SLOW_ROW, NULL,
         SLW_LINK_INTER_NODE, 12.5e6, 30e-6},
        {"a ring of four nodes, with a row that NCCL's log broke",
         FOUR_NODES HEADING "64 4 float none -1 30.00 0.00 0.00 0 30.00 0.00 0.00 0\n"
                            "4000000 250000 float none -1 1030.0 3.88 2.91 0 1030.0 3.88 2.91 0\n"
                            "8000000 500000 float none -1a:7:9 [0] NCCL INFO Launch mode Parallel\n",
         NULL, SLW_LINK_INTER_NODE, 3e9, 10e-6},
        {"sendrecv",
         TWO_NODES HEADING "8 2 float sum -1 10.00 0.00 0.00 0 10.00 0.00 0.00 N/A\n"
                           "4000000 1000000 float sum -1 1010.0 3.96 3.96 0 1010.0 3.96 3.96 N/A\n",
         NULL, SLW_LINK_INTER_NODE, 4e9, 10e-6},
        {"a time of ten seconds or more has two digits",
         "# Collective test starting: all_reduce_perf\n" TWO_NODES HEADING
         "67108864 16777216 float sum -1 5368709 0.01 0.01 0 5368709 0.01 0.01 0\n"
         "134217728 33554432 float sum -1 1.1e+07 0.01 0.01 0 1.1e+07 0.01 0.01 0\n",
         NULL, SLW_LINK_INTER_NODE, 12.5e6, 30e-6},
        {"eight ranks, of which only some are listed",
         "# Collective test starting: all_reduce_perf\n" RANK(0, "a") RANK(3, "a") RANK(4, "b") RANK(7, "b")
             HEADING "4000000 1000000 float sum -1 1000.0 4.00 7.00 0 1000.0 4.00 7.00 0\n",
         NULL, SLW_LINK_INTER_NODE, 7e9, 30e-6},
        {"a log that also holds alltoall_perf",
         "# Collective test starting: alltoall_perf\n" FOUR_NODES HEADING
         "4000000 250000 float none -1 1000.0 4.00 3.00 0 1000.0 4.00 3.00 N/A\n"
         "# Collective test starting: all_reduce_perf\n" FOUR_NODES HEADING SLOW_ROW,
         NULL, SLW_LINK_INTER_NODE, 12.5e6, 30e-6},
        {"a log that goes on with ib_write_lat",
         "# Collective test starting: all_reduce_perf\n" FOUR_NODES HEADING SLOW_ROW
         " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec]\n"
         " 2 1000 1.10 5.00 1.20 1.21 0.03 1.30 5.00\n",
         NULL, SLW_LINK_INTER_NODE, 12.5e6, 30e-6},
        {"tags in the middle of a row, and a line without one",
         "[1,0]<stdout>:" RANK(0, "a") "[1,0]<stdout>:" RANK(
             1, "b") "[1,0]<stdout>:" HEADING
                     "[1,0]<stdout>: 8 2 float sum -1[1,0]<stdout>: 20.00 0.00 0.00 0\n"
                     "4000000 1000000 float sum -1 1020.0 3.92 3.92 0\n",
         NULL, SLW_LINK_INTER_NODE, 4e9, 10e-6},
        {"osu_bibw counts both directions", OSU("Bi-Directional Bandwidth") "4194304 5000.00 Pass\n",
         "inter_node", SLW_LINK_INTER_NODE, 2.5e9, 30e-6},
        {"osu_mbw_mr between nodes",
         "# OSU MPI Multiple Bandwidth / Message Rate Test v5.7\n# [ pairs: 4 ] [ window size: 64 ]\n"
         "# Size MB/s Messages/s\n1048576 40000.00 38146.97\n" OSU("Bandwidth") "1048576 9000.00\n",
         "inter_node", SLW_LINK_INTER_NODE, 40e9, 30e-6},
        {"osu_mbw_mr within a node",
         "# OSU MPI Multiple Bandwidth / Message Rate Test v5.7\n# [ pairs: 4 ] [ window size: 64 ]\n"
         "# Size MB/s Messages/s\n1048576 40000.00 38146.97\n",
         "intra_node", SLW_LINK_INTRA_NODE, 10e9, 0.5e-6},
        {"colour codes, no-break spaces, and another program's table",
         "\033[1;32m" OSU("Latency") "1\xc2\xa0 2.00\033[0m\n1000000 1002.00\nepoch loss\n1 0.25\n2 4\n",
         "inter_node", SLW_LINK_INTER_NODE, 1e9, 2e-6},
        {"a job's log",
         "\xef\xbb\xbf 0: # OSU MPI-CUDA Latency Test v5.6.2\r\n"
         " 0: # Send Buffer on DEVICE (D) and Receive Buffer on DEVICE (D)\r\n"
         " 0: # Size Latency (us)\r\n 0: 1 3.50\r\n\r\n2 more processes have sent help message\r\n"
         "# OSU MPI Allreduce Latency Test v7.5\n# Size Avg Latency(us)\n4 0.10\n"
         "# OSU MPI_Put Latency Test v7.5\n# Size Latency (us)\n4 0.10\n"
         "[1,0]<stdout>:# OSU MPI Bandwidth Test\n[1,0]<stdout>:# Size MB/s\n[1,0]<stdout>:4194304 117.50",
         "Device-Device", SLW_LINK_DEVICE_DEVICE, 117.5e6, 3.5e-6},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_profile profile;
        slw_profile_init(&profile);
        assert_ok(slw_profile_import(&profile, cases[i].text, strlen(cases[i].text), cases[i].given));
        check_link(&profile, &cases[i]);
    }
}

/* The file with `before`, a number that changes in value and width, and `after` in front of each line. */
static char *with_prefix(const char *path, const char *before, int width, const char *after, size_t *size)
{
    char *bare, *text;
    assert_ok(slw_file_read(path, 1 << 16, &bare, size));
    const char *end = bare + *size;
    FILE *stream = open_memstream(&text, size);
    assert_non_null(stream);
    int number = 94;
    for (const char *at = bare; at < end; at++) {
        if (at == bare || at[-1] == '\n')
            fprintf(stream, "%s%*d%s", before, width, number++, after);
        fputc(*at, stream);
    }
    fclose(stream);
    free(bare);
    return text;
}

static void any_prefix_gives_the_bare_log_s_links(void **state)
{
    (void)state;
    static const struct {
        const char *before;
        int width;
        const char *after;
    } prefixes[] = {
        {"2026-01-02T03:04:05.", 0, "-07:00 "},
        {"2026-01-02T03:04:05.", 0, "Z stdout F "},
        {"[pod/bench-", 0, "/nccl] "},
        {"Jan  2 03:04:05 node1 job[", 0, "]: "},
        {"2026-01-02 03:04:05,", 0, " - launcher - INFO - "},
        {"worker-", 0, "  | "},
        {"\033[36m(Worker pid=", 0, ")\033[0m "},
        {"[1,", 0, "]<stdout>:"},
        {"03:04:", 0, " [1,0]<stdout>:"},
        {"[", 3, ".25] "},
        {"#12 0.", 0, " "},
        {"1767323045.", 0, "\t"},
        {"", 4, " 7 "},
        {"", 0, ":"},
        {"", 0, " \xe2\x94\x82"},
        {"rank 0 on node size ", 700, " > "},
    };
    static const char *const logs[][2] = {{DATA "nccl-2025-two-nodes.txt", NULL},
                                          {DATA "nccl-2019-one-node.txt", NULL},
                                          {DATA "osu-7-latency.txt", "intra_node"},
                                          {DATA "osu-5-bw.txt", "inter_node"}};
    for (size_t l = 0; l < SLW_COUNT_OF(logs); l++) {
        slw_profile want, got;
        slw_profile_init(&want);
        assert_ok(slw_profile_import_files(&want, logs[l], 1, logs[l][1]));
        for (size_t p = 0; p < SLW_COUNT_OF(prefixes); p++) {
            size_t size;
            char *text =
                with_prefix(logs[l][0], prefixes[p].before, prefixes[p].width, prefixes[p].after, &size);
            slw_profile_init(&got);
            assert_ok(slw_profile_import(&got, text, size, logs[l][1]));
            assert_memory_equal(got.links, want.links, sizeof want.links);
            free(text);
        }
    }
}

#define GPU(rank, host, device, bus)                                                                         \
    "#  Rank " #rank " Group 0 Pid 7 on " host " device " #device " [" bus "] A100\n"
#define ALL_GATHER(ranks)                                                                                    \
    "# Collective test starting: all_gather_perf\n" ranks HEADING "64 4 float none -1 30.00 0.00 0.00 0\n"   \
    "4000000 250000 float none -1 1030.0 3.88 2.91 0\n"

/* A small message takes 30 us: over one hop on up to two nodes, and over three on four. */
static void hosts_of_one_name_are_told_apart_by_their_gpus(void **state)
{
    (void)state;
    static const link_case cases[] = {
        {"addresses cut at the first dot",
         ALL_GATHER(GPU(0, "10", 0, "0x17") GPU(1, "10", 1, "0x18") GPU(2, "10", 0, "0x17")
                        GPU(3, "10", 1, "0x18")),
         NULL, SLW_LINK_INTER_NODE, 3e9, 30e-6},
        {"containers of one name",
         ALL_GATHER(GPU(0, "job", 0, "0000:00:1e") GPU(1, "job", 0, "0000:00:1e")
                        GPU(2, "job", 0, "0000:00:1e") GPU(3, "job", 0, "0000:00:1e")),
         NULL, SLW_LINK_INTER_NODE, 3e9, 10e-6},
        {"two names for four hosts",
         ALL_GATHER(GPU(0, "10", 0, "0x17") GPU(1, "10", 0, "0x17") GPU(2, "11", 0, "0x17")
                        GPU(3, "11", 0, "0x17")),
         NULL, SLW_LINK_INTER_NODE, 3e9, 10e-6},
        {"one host, whose ranks each see one GPU",
         ALL_GATHER(GPU(0, "a", 0, "0x17") GPU(1, "a", 0, "0x18") GPU(2, "a", 0, "0x19")
                        GPU(3, "a", 0, "0x1a")),
         NULL, SLW_LINK_DEVICE_DEVICE, 3e9, 30e-6},
        {"one host, whose GPUs are all on bus 0",
         ALL_GATHER(GPU(0, "10", 0, "0x00") GPU(1, "10", 1, "0x00") GPU(2, "10", 2, "0x00")
                        GPU(3, "10", 3, "0x00")),
         NULL, SLW_LINK_DEVICE_DEVICE, 3e9, 30e-6},
        {"unlike hosts with no names",
         ALL_GATHER(GPU(0, "10", 0, "0x17") GPU(1, "10", 0, "0x18") GPU(2, "10", 0, "0x19")
                        GPU(3, "10", 0, "0x1a")),
         "inter_node", SLW_LINK_INTER_NODE, 3e9, 10e-6},
        {"unlike hosts of one name",
         ALL_GATHER(GPU(0, "a", 0, "0x17") GPU(1, "a", 1, "0x18") GPU(2, "a", 0, "0x19")
                        GPU(3, "a", 1, "0x1a")),
         "inter_node", SLW_LINK_INTER_NODE, 3e9, 30e-6},
        {"no addresses",
         ALL_GATHER(GPU(0, "a", 0, "0x00") GPU(1, "a", 0, "0x00") GPU(2, "a", 0, "0x00")
                        GPU(3, "a", 0, "0x00")),
         "device_device", SLW_LINK_DEVICE_DEVICE, 3e9, 30e-6},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_profile profile;
        slw_profile_init(&profile);
        size_t size = strlen(cases[i].text);
        if (cases[i].given)
            assert_fails(slw_profile_import(&profile, cases[i].text, size, NULL), SLW_ERR_ARG,
                         "several hosts");
        assert_ok(slw_profile_import(&profile, cases[i].text, size, cases[i].given));
        check_link(&profile, &cases[i]);
    }
}

static void unusable_output_changes_nothing(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "found no table"},
        {"\xff\xfe#", "UTF-16"},
        {OSU("Allreduce Latency") "4 1.40\n", "found no table"},
        {OSU("Latency") "1 1.60\n2048 2.10\n", "too small to show the bandwidth of inter_node"},
        {OSU("Bandwidth") "64 250.00\n", "too small"},
        {OSU("Bandwidth") "4194304 12254,16\n", "line 3: \"12254,16\" is not a figure"},
        {OSU("Bandwidth") "2097152 12254.16\n4194304 122", "line 4: \"122\" is not a figure"},
        {HEADING SLOW_ROW, "follows 0 \"# Rank\" lines"},
        {RANK(0, "a") HEADING SLOW_ROW, "a link needs two or more"},
        {"# Collective test starting: all_reduce_perf\n" RANK(0, "a") RANK(0, "b") HEADING
         "4000000 1000000 float sum -1 10.00 400.00 0.00 0 0.20 20000 0.00 0\n",
         "line 3: rank 0 is listed twice"},
        {FOUR_NODES HEADING SLOW_ROW, "needs its last line"},
        {TWO_NODES HEADING "8 2 float sum -1 10,00 0,00 0,00 0\n", "line 4: \"10,00\" is not a time"},
        {TWO_NODES "# size count type redop root cputime algbw busbw #wrong\n", "no \"time\" column"},
        {TWO_NODES "#  Rank  2 Group  1 Pid 7 on c device  0\n", "split into groups"},
        {"# Collective test starting: alltoall_perf\n" FOUR_NODES HEADING SLOW_ROW, "use all_reduce_perf"},
        {FOUR_NODES HEADING "4000000 250000 float none -1 1000.0 4.00 3.00 0 1000.0 4.00 3.00 N/A\n",
         "use all_reduce_perf"},
    };
    slw_profile profile, empty;
    slw_profile_init(&profile);
    slw_profile_init(&empty);
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++)
        assert_fails(slw_profile_import(&profile, cases[i][0], strlen(cases[i][0]), "inter_node"),
                     SLW_ERR_FORMAT, cases[i][1]);
    static const char *const files[] = {DATA "nccl-2019-one-node.txt", DATA "osu-5-bw.txt"};
    assert_fails(slw_profile_import_files(&profile, files, 2, NULL), SLW_ERR_ARG, "osu-5-bw.txt: OSU output");
    assert_fails(slw_profile_import_files(&profile, files, 2, "wan"), SLW_ERR_ARG,
                 "unknown link class \"wan\"");
    assert_memory_equal(&profile, &empty, sizeof profile);
}

static void a_run_keeps_what_it_does_not_measure(void **state)
{
    (void)state;
    static const char text[] = OSU("Latency") "1 1.60\n";
    slw_profile profile;
    slw_profile_init(&profile);
    slw_link link = {sizeof link, .latency = 1,  .bandwidth = 2,
                     .rate = 0.5, .overhead = 3, .cpu_bandwidth = 4};
    assert_ok(slw_profile_set_link(&profile, SLW_LINK_INTER_NODE, &link));
    assert_ok(slw_profile_set_description(&profile, NULL, "Guessed"));
    assert_ok(slw_profile_import(&profile, text, strlen(text), "inter_node"));
    link.latency = 1.6e-6;
    assert_memory_equal(&profile.links[SLW_LINK_INTER_NODE], &link, sizeof link);
    assert_string_equal(profile.source, "Guessed; inter_node latency from OSU");
}

static void a_file_cut_anywhere_is_refused_or_right(void **state)
{
    (void)state;
    char *whole;
    size_t size, taken = 0;
    assert_ok(slw_file_read(DATA "nccl-2025-two-nodes.txt", 1 << 16, &whole, &size));
    for (size_t cut = 1; cut <= size; cut++) {
        char *part = memcpy(test_alloc(cut), whole, cut);
        slw_profile profile;
        slw_profile_init(&profile);
        if (slw_profile_import(&profile, part, cut, NULL) == SLW_OK) {
            check_link(&profile, &(link_case){"cut", .link_class = SLW_LINK_INTER_NODE, 45e9, 12e-6});
            taken++;
        }
        free(part);
    }
    assert_in_range(taken, 1, size / 2);
    free(whole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_runs_give_their_links),
        cmocka_unit_test(other_layouts_give_their_links),
        cmocka_unit_test(any_prefix_gives_the_bare_log_s_links),
        cmocka_unit_test(hosts_of_one_name_are_told_apart_by_their_gpus),
        cmocka_unit_test(unusable_output_changes_nothing),
        cmocka_unit_test(a_run_keeps_what_it_does_not_measure),
        cmocka_unit_test(a_file_cut_anywhere_is_refused_or_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
