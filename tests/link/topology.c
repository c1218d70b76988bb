/* data/eight-gpus.xml is a made-up node of two packages, each with 8 cores of 2 threads, an Ethernet port and
 * two PCIe 4.0 switches. Each switch holds two GPUs and two InfiniBand cards. GPUs 0 to 3 are on package 1,
 * the port of mlx5_5 is down, and the switch of GPUs 6 and 7 has only 8 lanes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <slimwire/topology.h>

#include "core/file.h"
#include "core/util.h"
#include "link/topology.h"
#include "support/test.h"

static const char eight_gpus[] = TEST_SOURCE_DIR "/link/data/eight-gpus.xml";

static slw_topology *load(const char *synthetic)
{
    slw_topology *topology;
    assert_ok(synthetic ? slw_topology_synthesize(synthetic, &topology)
                        : slw_topology_load(eight_gpus, &topology));
    return topology;
}

static slw_placement place(const slw_topology *topology, int rank, int ranks)
{
    slw_placement placement = SLW_PLACEMENT_INIT;
    assert_ok(slw_topology_place(topology, rank, ranks, &placement));
    return placement;
}

static slw_pci_device device_at(const slw_topology *topology, slw_pci_kind kind, int index)
{
    slw_pci_device device = SLW_PCI_DEVICE_INIT;
    assert_ok(slw_topology_get_device(topology, kind, index, &device));
    return device;
}

/* Each rank is written as CPUS[/GPU][/NIC]. */
static void check_layout(const slw_topology *topology, int ranks, const char *want)
{
    char got[1024] = "", cpus[64];
    FILE *out = fmemopen(got, sizeof got, "w");
    assert_non_null(out);
    for (int rank = 0; rank < ranks; rank++) {
        slw_placement placement = place(topology, rank, ranks);
        assert_ok(slw_topology_cpu_list(topology, &placement, cpus, sizeof cpus, &(size_t){0}));
        fprintf(out, "%s%s", rank ? " " : "", cpus);
        if (placement.gpu >= 0)
            fprintf(out, "/%d", placement.gpu);
        if (placement.nic >= 0) {
            slw_pci_device nic = device_at(topology, SLW_PCI_NIC, placement.nic);
            fprintf(out, "/%s", nic.name);
        }
    }
    fclose(out);
    assert_string_equal(got, want);
}

static void ranks_divide_the_packages(void **state)
{
    (void)state;
    static const struct {
        const char *node;
        int ranks;
        const char *want;
    } cases[] = {
        {"package:2 core:4 pu:2", 1, "0-15"},
        {"package:2 core:4 pu:2", 2, "0-7 8-15"},
        {"package:2 core:4 pu:2", 3, "0-3 4-7 8-15"},
        {"package:4 core:2 pu:1", 2, "0-3 4-7"},
        {"package:1 core:2 pu:2", 4, "0-1 0-1 2-3 2-3"},
        {"pu:3", 3, "0 1 2"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_topology *topology = load(cases[i].node);
        check_layout(topology, cases[i].ranks, cases[i].want);
        slw_topology_destroy(topology);
    }
}

static void devices_are_listed_by_bus_id(void **state)
{
    (void)state;
    slw_topology *topology = load(NULL);
    slw_topology_info info = SLW_TOPOLOGY_INFO_INIT;
    assert_ok(slw_topology_get_info(topology, &info));
    assert_true(info.packages == 2 && info.cores == 16 && info.gpus == 8 && info.nics == 10);
    slw_pci_device first = device_at(topology, SLW_PCI_GPU, 0), last = device_at(topology, SLW_PCI_GPU, 7);
    assert_string_equal(first.bus_id, "0000:21:00.0");
    assert_true(first.first_core == 8 && first.core_count == 8 && last.first_core == 0);
    assert_in_range((uint64_t)(first.bandwidth / 1e6), 31507, 31508);
    assert_in_range((uint64_t)(last.bandwidth / 1e6), 15753, 15754);
    slw_pci_device down = device_at(topology, SLW_PCI_NIC, 7);
    assert_true(down.rdma_port == 0 && strcmp(down.name, "ib5") == 0);
    assert_fails(slw_topology_get_device(topology, SLW_PCI_GPU, 8, &last), SLW_ERR_ARG, "there is no GPU 8");
    slw_topology_destroy(topology);
}

static void ranks_sit_near_their_gpus(void **state)
{
    (void)state;
    slw_topology *topology = load(NULL);
    check_layout(topology, 8,
                 "8-9,24-25/0/mlx5_0 10-11,26-27/1/mlx5_1 12-13,28-29/2/mlx5_2 14-15,30-31/3/mlx5_3 "
                 "0-1,16-17/4/mlx5_4 2-3,18-19/5/mlx5_4 4-5,20-21/6/mlx5_6 6-7,22-23/7/mlx5_7");
    check_layout(topology, 1, "8-15,24-31/0/mlx5_0");

    assert_fails(slw_topology_keep(topology, SLW_PCI_GPU, (int[]){1, 1}, 2), SLW_ERR_ARG, "listed twice");
    assert_ok(slw_topology_keep(topology, SLW_PCI_GPU, (int[]){6, 2}, 2));
    check_layout(topology, 4,
                 "0-3,16-19/0/mlx5_6 4-7,20-23/0/mlx5_7 8-11,24-27/1/mlx5_2 12-15,28-31/1/mlx5_3");

    assert_ok(slw_topology_keep(topology, SLW_PCI_GPU, NULL, 0));
    check_layout(topology, 2, "0-7,16-23/mlx5_4 8-15,24-31/mlx5_0");
    assert_ok(slw_topology_keep(topology, SLW_PCI_NIC, (int[]){0, 5}, 2));
    check_layout(topology, 2, "0-7,16-23/eth0 8-15,24-31/eth1");
    slw_topology_destroy(topology);
}

/* The job may open GPUs 2 and 7, whose device files are numbered otherwise.
 * Entries without text are folders. */
static void gpus_that_a_container_hides_are_left_out(void **state)
{
    (void)state;
    static const char *const tree[][2] = {
        {"proc"},
        {"proc/driver"},
        {"proc/driver/nvidia"},
        {"proc/driver/nvidia/gpus"},
        {"proc/driver/nvidia/gpus/0000:21:00.0"},
        {"proc/driver/nvidia/gpus/0000:21:00.0/information", "IRQ:   \t\t 4\nDevice Minor: \t 2\n"},
        {"proc/driver/nvidia/gpus/0000:31:00.0"},
        {"proc/driver/nvidia/gpus/0000:31:00.0/information", "IRQ:   \t\t 2\nDevice Minor: \t 0\n"},
        {"proc/driver/nvidia/gpus/0000:a2:00.0"},
        {"proc/driver/nvidia/gpus/0000:a2:00.0/information", "Device Minor: \t 4\nGPU Excluded:\t No\n"},
        {"dev"},
        {"dev/nvidia0", ""},
        {"dev/nvidia4", ""}};
    char root[] = "root-XXXXXX", paths[SLW_COUNT_OF(tree)][96];
    assert_non_null(mkdtemp(root));
    slw_topology *topology = load(NULL);
    slw_topology_drop_hidden_gpus(topology, root);
    assert_int_equal(topology->devices[SLW_PCI_GPU].count, 8);

    for (size_t i = 0; i < SLW_COUNT_OF(tree); i++) {
        snprintf(paths[i], sizeof paths[i], "%s/%s", root, tree[i][0]);
        if (tree[i][1])
            assert_ok(slw_file_write(paths[i], tree[i][1], strlen(tree[i][1])));
        else
            assert_int_equal(mkdir(paths[i], 0700), 0);
    }
    slw_topology_drop_hidden_gpus(topology, root);
    for (size_t i = SLW_COUNT_OF(tree); i-- > 0;)
        remove(paths[i]);
    remove(root);
    check_layout(topology, 4,
                 "8-11,24-27/0/mlx5_2 12-15,28-31/0/mlx5_3 0-3,16-19/1/mlx5_6 4-7,20-23/1/mlx5_7");
    slw_topology_destroy(topology);
}

static void no_core_is_shared_while_another_is_free(void **state)
{
    (void)state;
    slw_topology *topology = load(NULL);
    for (int gpus = 8; gpus >= 0; gpus--) {
        assert_ok(slw_topology_keep(topology, SLW_PCI_GPU, (int[]){0, 1, 2, 3, 4, 5, 6, 7}, gpus));
        for (int ranks = 1; ranks <= 40; ranks++) {
            int users[16] = {0};
            for (int rank = 0; rank < ranks; rank++) {
                slw_placement placement = place(topology, rank, ranks);
                assert_in_range(placement.core_count, 1, 16 - placement.first_core);
                for (int i = 0; i < placement.core_count; i++)
                    assert_in_range(++users[placement.first_core + i], 1, (ranks + 15) / 16);
            }
        }
    }
    slw_topology_destroy(topology);
}

static void ranks_know_what_they_share(void **state)
{
    (void)state;
    static const int cases[][4] = {
        {0, 3, 8, SLW_PROXIMITY_SAME_PACKAGE},   {3, 4, 8, SLW_PROXIMITY_SAME_NODE},
        {7, 8, 8, SLW_PROXIMITY_OTHER_NODE},     {0, 8, 8, SLW_PROXIMITY_OTHER_NODE},
        {12, 15, 8, SLW_PROXIMITY_SAME_PACKAGE}, {0, 1, 1, SLW_PROXIMITY_OTHER_NODE},
    };
    slw_topology *topology = load(NULL);
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_proximity got;
        assert_ok(slw_topology_proximity(topology, cases[i][0], cases[i][1], cases[i][2], &got));
        assert_int_equal(got, cases[i][3]);
    }
    slw_topology_destroy(topology);
}

static void pcie_speeds_make_a_first_profile(void **state)
{
    (void)state;
    slw_topology *topology = load(NULL);
    slw_profile *profile;
    assert_ok(slw_topology_guess_profile(topology, &profile));
    slw_link link = SLW_LINK_INIT;
    assert_ok(slw_profile_get_link(profile, SLW_LINK_HOST_DEVICE, &link));
    assert_true(link.bandwidth == 15.8e9);
    assert_ok(slw_profile_get_link(profile, SLW_LINK_INTER_NODE, &link));
    assert_true(link.bandwidth == 189e9); /* Five active cards on 16 lanes, and two on 8. */
    slw_profile_destroy(profile);
    slw_topology_destroy(topology);

    topology = load("package:1 core:2 pu:1");
    assert_ok(slw_topology_guess_profile(topology, &profile));
    assert_false(slw_profile_has_link(profile, SLW_LINK_HOST_DEVICE) ||
                 slw_profile_has_link(profile, SLW_LINK_INTER_NODE));
    slw_profile_destroy(profile);
    slw_topology_destroy(topology);
}

static void xml_may_be_saved_on_windows(void **state)
{
    (void)state;
    char *xml;
    size_t size, length = 3;
    assert_ok(slw_file_read(eight_gpus, 1 << 20, &xml, &size));
    char *saved = memcpy(test_alloc(2 * size), "\xef\xbb\xbf", length);
    for (size_t i = 0; i < size; i++) {
        if (xml[i] == '\n')
            saved[length++] = '\r';
        saved[length++] = xml[i];
    }
    slw_topology *topology;
    assert_fails(slw_topology_parse(saved, length / 2, &topology), SLW_ERR_FORMAT, "not the whole");
    assert_ok(slw_topology_parse(saved, length, &topology));
    check_layout(topology, 1, "8-15,24-31/0/mlx5_0");
    slw_topology_destroy(topology);
    free(saved);
    free(xml);
}

static void bad_requests_are_refused(void **state)
{
    (void)state;
    slw_topology *topology;
    assert_fails(slw_topology_synthesize("kettle:2", &topology), SLW_ERR_FORMAT, "not a synthetic topology");
    assert_fails(slw_topology_synthesize("package:1000 core:1000 pu:2", &topology), SLW_ERR_FORMAT,
                 "the limit");
    assert_null(topology);

    topology = load("package:2 core:8 pu:1");
    slw_placement placement = place(topology, 1, 2);
    char text[5];
    size_t length = 0;
    assert_ok(slw_topology_cpu_list(topology, &placement, NULL, 0, &length));
    assert_int_equal(length, strlen("8-15"));
    assert_fails(slw_topology_cpu_list(topology, &placement, text, 4, &length), SLW_ERR_ARG, "needs 5 bytes");
    assert_fails(slw_topology_bind(topology, &placement), SLW_ERR_ARG, "not this node's");
    placement.core_count++;
    assert_fails(slw_topology_cpu_list(topology, &placement, text, 5, &length), SLW_ERR_ARG,
                 "the node has 16");
    assert_fails(slw_topology_place(topology, 2, 2, &placement), SLW_ERR_ARG, "the local rank is 2");
    assert_fails(slw_topology_place(topology, 0, 0, &placement), SLW_ERR_ARG, "has 0 ranks");
    slw_topology_destroy(topology);
}

static void a_build_without_hwloc_says_so(void **state)
{
    (void)state;
    slw_topology *topology;
    assert_fails(slw_topology_detect(&topology), SLW_ERR_UNSUPPORTED, "hwloc");
    assert_fails(slw_topology_load(eight_gpus, &topology), SLW_ERR_UNSUPPORTED, "hwloc");
    assert_null(topology);
}

int main(void)
{
    const struct CMUnitTest absent[] = {cmocka_unit_test(a_build_without_hwloc_says_so)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_divide_the_packages),
        cmocka_unit_test(devices_are_listed_by_bus_id),
        cmocka_unit_test(ranks_sit_near_their_gpus),
        cmocka_unit_test(gpus_that_a_container_hides_are_left_out),
        cmocka_unit_test(no_core_is_shared_while_another_is_free),
        cmocka_unit_test(ranks_know_what_they_share),
        cmocka_unit_test(pcie_speeds_make_a_first_profile),
        cmocka_unit_test(xml_may_be_saved_on_windows),
        cmocka_unit_test(bad_requests_are_refused),
    };
    return WITH_HWLOC ? cmocka_run_group_tests(tests, NULL, NULL)
                      : cmocka_run_group_tests(absent, NULL, NULL);
}
