#include <getopt.h>
#include <stdio.h>

#include <slimwire/topology.h>

#include "cli/cli.h"
#include "core/error.h"
#include "link/units.h"

static const char usage[] =
    "usage: slimwire topology [OPTION]...\n\n"
    "Shows a node's cores, GPUs and NICs. `slimwire bind --dry-run` shows where ranks go.\n\n"
    "  --topology FILE    a node saved by `lstopo FILE.xml` (default: this node)\n"
    "  --synthetic TEXT   a made-up node, such as \"package:2 core:16 pu:2\"\n"
    "  -o, --output FILE  save a first guess at a link profile, from PCIe speeds\n";

static slw_status print_devices(const slw_topology *topology, slw_pci_kind kind, int count)
{
    for (int i = 0; i < count; i++) {
        slw_pci_device device = SLW_PCI_DEVICE_INIT;
        SLW_TRY(slw_topology_get_device(topology, kind, i, &device));
        slw_quantity_text speed =
            slw_quantity_format(slw_round_digits(device.bandwidth, 3), SLW_UNIT_BYTE_RATE);
        printf("%s %-2d  %s  PCIe %-9s  near cores %d-%d", kind == SLW_PCI_GPU ? "GPU" : "NIC", i,
               device.bus_id, device.bandwidth > 0 ? speed.text : "unknown", device.first_core,
               device.first_core + device.core_count - 1);
        if (*device.name)
            printf("  %s", device.name);
        if (device.rdma_port)
            printf(" (RDMA port %d%s%s)", device.rdma_port, *device.netdev ? ", " : "", device.netdev);
        putchar('\n');
    }
    return SLW_OK;
}

static slw_status show(const slw_topology *topology, const char *output)
{
    slw_topology_info info = SLW_TOPOLOGY_INFO_INIT;
    SLW_TRY(slw_topology_get_info(topology, &info));
    printf("packages: %d, cores: %d, GPUs: %d, NICs: %d\n", info.packages, info.cores, info.gpus, info.nics);
    SLW_TRY(print_devices(topology, SLW_PCI_GPU, info.gpus));
    SLW_TRY(print_devices(topology, SLW_PCI_NIC, info.nics));
    if (!output)
        return SLW_OK;
    slw_profile *profile;
    SLW_TRY(slw_topology_guess_profile(topology, &profile));
    fflush(stdout);
    slw_status status = slw_profile_save(profile, output);
    slw_profile_destroy(profile);
    return status;
}

int cli_topology(int argc, char **argv)
{
    static const struct option options[] = {{"topology", required_argument, NULL, 't'},
                                            {"synthetic", required_argument, NULL, 's'},
                                            {"output", required_argument, NULL, 'o'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *xml = NULL, *synthetic = NULL, *output = NULL;
    for (int option; (option = getopt_long(argc, argv, ":o:h", options, NULL)) != -1;) {
        switch (option) {
        case 't':
            xml = optarg;
            break;
        case 's':
            synthetic = optarg;
            break;
        case 'o':
            output = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            return CLI_OK;
        default:
            return cli_finish(cli_bad_option(option, argv));
        }
    }
    if (optind < argc)
        return cli_finish(slw_fail(SLW_ERR_ARG, "unexpected argument \"%s\"; see --help", argv[optind]));
    if (xml && synthetic)
        return cli_finish(slw_fail(SLW_ERR_ARG, "give --topology or --synthetic, not both"));

    slw_topology *topology;
    slw_status status = xml         ? slw_topology_load(xml, &topology)
                        : synthetic ? slw_topology_synthesize(synthetic, &topology)
                                    : slw_topology_detect(&topology);
    if (status == SLW_OK)
        status = show(topology, output);
    slw_topology_destroy(topology);
    return cli_finish(status);
}
