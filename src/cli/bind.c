/* `slimwire bind` runs between a launcher and each rank's program. It binds the process to its cores, sets
 * the environment variables by which CUDA, NCCL and UCX pick devices, and then execs the program. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "core/error.h"
#include "core/util.h"
#include "link/topology.h"

static const char usage[] =
    "usage: mpirun|srun ... slimwire bind [OPTION]... [--] COMMAND...\n"
    "       slimwire bind --dry-run --per-node N [OPTION]...\n\n"
    "Runs COMMAND on this rank's share of the cores, with its GPU and its nearest NIC.\n\n"
    "  --nics LIST      choose among these NICs, as in mlx5_0,mlx5_1 or eth1, or \"none\"\n"
    "                   (default: those with an active RDMA port)\n"
    "  --all-gpus       leave every GPU visible, for programs that pick one by local rank\n"
    "  --dry-run        print the binding, and run nothing\n"
    "  --per-node N     with --dry-run: print it for each of N ranks on a node\n"
    "  --topology FILE  with --dry-run: a node saved by `lstopo FILE.xml`\n";

enum { LIST_CAPACITY = 4096 };

typedef struct word_list {
    int count;
    const char *words[SLW_TOPOLOGY_MAX_DEVICES];
    char text[LIST_CAPACITY];
} word_list;

typedef struct binder {
    const char *nics, *xml;
    bool all_gpus, dry_run;
    long per_node;
    slw_topology *topology;
    bool gpus_are_listed;
    word_list gpus; /* From CUDA_VISIBLE_DEVICES. */
} binder;

static slw_status split(const char *what, const char *text, word_list *list)
{
    list->count = 0;
    if (snprintf(list->text, sizeof list->text, "%s", text) >= LIST_CAPACITY)
        return slw_fail(SLW_ERR_ARG, "%s is longer than the limit of %d bytes", what, LIST_CAPACITY - 1);
    char *rest;
    for (char *word = strtok_r(list->text, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        if (list->count == SLW_TOPOLOGY_MAX_DEVICES)
            return slw_fail(SLW_ERR_ARG, "%s lists more than %d devices", what, SLW_TOPOLOGY_MAX_DEVICES);
        list->words[list->count++] = word;
    }
    return SLW_OK;
}

/* Slurm writes "8(x2),4" for two nodes of 8 tasks and one of 4. */
static slw_status slurm_tasks_here(const char *counts, long *ranks)
{
    long node = 0;
    const char *node_text = getenv("SLURM_NODEID");
    SLW_TRY(cli_parse_int("SLURM_NODEID", node_text ? node_text : "", 0, INT32_MAX, &node));
    for (char *end = (char *)counts;; end++) {
        *ranks = strtol(end, &end, 10);
        long nodes = strncmp(end, "(x", 2) == 0 ? strtol(end + 2, &end, 10) : 1;
        if (*ranks >= 1 && *ranks <= SLW_TOPOLOGY_MAX_RANKS && node < nodes)
            return SLW_OK;
        end += *end == ')';
        if (nodes < 1 || node < nodes || *end != ',')
            return slw_fail(SLW_ERR_ARG,
                            "SLURM_STEP_TASKS_PER_NODE is \"%s\", which has no count for node %s", counts,
                            node_text);
        node -= nodes;
    }
}

static slw_status find_rank(long *rank, long *ranks)
{
    /* The innermost launcher comes first: torchrun may run under mpirun, and either under Slurm. */
    static const char *const names[][2] = {{"LOCAL_RANK", "LOCAL_WORLD_SIZE"},
                                           {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
                                           {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
                                           {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}};
    for (size_t i = 0; i < SLW_COUNT_OF(names); i++) {
        const char *rank_text = getenv(names[i][0]), *ranks_text = getenv(names[i][1]);
        if (!rank_text || !ranks_text)
            continue;
        SLW_TRY(i == SLW_COUNT_OF(names) - 1
                    ? slurm_tasks_here(ranks_text, ranks)
                    : cli_parse_int(names[i][1], ranks_text, 1, SLW_TOPOLOGY_MAX_RANKS, ranks));
        return cli_parse_int(names[i][0], rank_text, 0, *ranks - 1, rank);
    }
    return slw_fail(SLW_ERR_ARG, "no launcher has set a local rank; run this under mpirun, srun or torchrun, "
                                 "or give --dry-run --per-node N");
}

/* Restricts the topology to the GPUs in CUDA_VISIBLE_DEVICES, as set by the user or the job scheduler. A UUID
 * does not say where its GPU is attached, so with UUIDs the cores are divided as on a node without GPUs. */
static slw_status choose_gpus(binder *self)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    self->gpus_are_listed = visible != NULL;
    if (!visible)
        return SLW_OK;
    SLW_TRY(split("CUDA_VISIBLE_DEVICES", visible, &self->gpus));
    int indices[SLW_TOPOLOGY_MAX_DEVICES];
    for (int i = 0; i < self->gpus.count; i++) {
        long index;
        bool is_index = cli_parse_int("", self->gpus.words[i], 0, INT32_MAX, &index) == SLW_OK;
        indices[i] = is_index ? (int)index : -1;
    }
    if (slw_topology_keep(self->topology, SLW_PCI_GPU, indices, self->gpus.count) == SLW_OK)
        return SLW_OK;
    return slw_topology_keep(self->topology, SLW_PCI_GPU, NULL, 0);
}

static slw_status find_nic(const slw_device_list *nics, const char *name, int *index)
{
    for (*index = 0; *index < nics->count; ++*index)
        if (strcmp(name, nics->at[*index].pci.name) == 0 || strcmp(name, nics->at[*index].pci.netdev) == 0)
            return SLW_OK;
    return slw_fail(SLW_ERR_ARG, "--nics names \"%s\", which is not a NIC that `slimwire topology` lists",
                    name);
}

/* Ethernet ports without RDMA are used only if --nics names them, because the nearest one may be unplugged or
 * on another network. */
static slw_status choose_nics(const binder *self)
{
    if (!self->nics && slw_topology_has_rdma(self->topology))
        return SLW_OK;
    word_list names;
    SLW_TRY(split("--nics", self->nics && strcmp(self->nics, "none") != 0 ? self->nics : "", &names));
    int indices[SLW_TOPOLOGY_MAX_DEVICES];
    for (int i = 0; i < names.count; i++)
        SLW_TRY(find_nic(&self->topology->devices[SLW_PCI_NIC], names.words[i], &indices[i]));
    return slw_topology_keep(self->topology, SLW_PCI_NIC, indices, names.count);
}

static slw_status set_variable(const binder *self, const char *name, const char *value)
{
    if (self->dry_run)
        printf(" %s=%s", name, value);
    else if (setenv(name, value, 1) != 0)
        return slw_fail(SLW_ERR_MEMORY, "cannot set %s: %s", name, strerror(errno));
    return SLW_OK;
}

static slw_status set_default(const binder *self, const char *name, const char *value)
{
    return getenv(name) ? SLW_OK : set_variable(self, name, value);
}

static slw_status set_gpu(const binder *self, int gpu, long rank, long ranks)
{
    int listed = self->gpus.count;
    if (self->gpus_are_listed && listed > 0 && !self->all_gpus)
        return set_variable(self, "CUDA_VISIBLE_DEVICES",
                            self->gpus.words[ranks > listed ? rank * listed / ranks : rank]);
    if (self->gpus_are_listed || gpu < 0)
        return SLW_OK;
    char index[16];
    snprintf(index, sizeof index, "%d", gpu);
    SLW_TRY(set_variable(self, "CUDA_DEVICE_ORDER", "PCI_BUS_ID"));
    return self->all_gpus ? SLW_OK : set_variable(self, "CUDA_VISIBLE_DEVICES", index);
}

/* Gives NCCL all the allowed NICs, not just this rank's. It finds the nearest by itself, and cannot build its
 * rings unless all ranks of a node see the same NICs. */
static slw_status limit_nccl(const binder *self, bool rdma)
{
    const slw_device_list *nics = &self->topology->devices[SLW_PCI_NIC];
    static char list[SLW_TOPOLOGY_MAX_DEVICES * (sizeof nics->at->pci.name + 16)];
    char *end = list;
    for (int i = 0; i < nics->count; i++) {
        const slw_pci_device *nic = &nics->at[i].pci;
        /* Without a leading '=', NCCL treats the names as prefixes, so mlx5_1 would also match mlx5_10. */
        char before = end == list ? '=' : ',';
        if (nic->rdma_port)
            end += sprintf(end, "%c%s:%d", before, nic->name, nic->rdma_port);
        else if (!rdma)
            end += sprintf(end, "%c%s", before, nic->name);
    }
    return set_default(self, rdma ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME", list);
}

static slw_status set_nic(const binder *self, const slw_pci_device *nic)
{
    if (self->nics)
        SLW_TRY(limit_nccl(self, nic->rdma_port));
    if (!nic->rdma_port) {
        SLW_TRY(set_default(self, "GLOO_SOCKET_IFNAME", nic->name));
        SLW_TRY(set_default(self, "OMPI_MCA_btl_tcp_if_include", nic->name));
        return set_default(self, "UCX_NET_DEVICES", nic->name);
    }
    char port[sizeof nic->name + 16];
    snprintf(port, sizeof port, "%s:%d", nic->name, nic->rdma_port);
    return set_default(self, "UCX_NET_DEVICES", port);
}

static slw_status bind_rank(const binder *self, long rank, long ranks)
{
    slw_placement place = SLW_PLACEMENT_INIT;
    SLW_TRY(slw_topology_place(self->topology, (int)rank, (int)ranks, &place));
    if (self->dry_run) {
        static char cpus[8 * SLW_TOPOLOGY_MAX_CPUS];
        SLW_TRY(slw_topology_cpu_list(self->topology, &place, cpus, sizeof cpus, &(size_t){0}));
        printf("local rank %ld: CPUs %s", rank, cpus);
    } else {
        SLW_TRY(slw_topology_bind(self->topology, &place));
    }
    SLW_TRY(set_gpu(self, place.gpu, rank, ranks));
    if (place.nic >= 0)
        SLW_TRY(set_nic(self, &self->topology->devices[SLW_PCI_NIC].at[place.nic].pci));
    if (self->dry_run)
        putchar('\n');
    return SLW_OK;
}

static slw_status bind_ranks(binder *self, const char *program)
{
    if (!self->dry_run && (self->per_node || self->xml))
        return slw_fail(SLW_ERR_ARG, "--per-node and --topology need --dry-run");
    if (!self->dry_run && !program)
        return slw_fail(SLW_ERR_ARG, "bind needs a command to run; see --help");
    long rank = 0, ranks = self->per_node;
    if (!self->per_node)
        SLW_TRY(find_rank(&rank, &ranks));
    SLW_TRY(self->xml ? slw_topology_load(self->xml, &self->topology) : slw_topology_detect(&self->topology));
    SLW_TRY(choose_gpus(self));
    SLW_TRY(choose_nics(self));
    for (long end = self->per_node ? ranks : rank + 1; rank < end; rank++)
        SLW_TRY(bind_rank(self, rank, ranks));
    return SLW_OK;
}

int cli_bind(int argc, char **argv)
{
    static const struct option options[] = {{"nics", required_argument, NULL, 'n'},
                                            {"all-gpus", no_argument, NULL, 'a'},
                                            {"dry-run", no_argument, NULL, 'd'},
                                            {"per-node", required_argument, NULL, 'p'},
                                            {"topology", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    binder self = {0};
    for (int option; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;) {
        switch (option) {
        case 'n':
            self.nics = optarg;
            break;
        case 'a':
            self.all_gpus = true;
            break;
        case 'd':
            self.dry_run = true;
            break;
        case 'p':
            if (cli_parse_int("--per-node", optarg, 1, SLW_TOPOLOGY_MAX_RANKS, &self.per_node) != SLW_OK)
                return cli_finish(SLW_ERR_ARG);
            break;
        case 't':
            self.xml = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            return CLI_OK;
        default:
            return cli_finish(cli_bad_option(option, argv));
        }
    }
    slw_status status = bind_ranks(&self, argv[optind]);
    slw_topology_destroy(self.topology);
    if (status != SLW_OK || self.dry_run)
        return cli_finish(status);

    execvp(argv[optind], argv + optind);
    int error = errno;
    cli_finish(slw_fail(SLW_ERR_IO, "cannot run %s: %s", argv[optind], strerror(error)));
    return error == ENOENT ? 127 : 126; /* As a shell does. */
}
