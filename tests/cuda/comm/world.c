#include "cuda/comm/world.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <nccl.h>

#include "comm/comm.h"
#include "cuda/emu/emu.h"

static const char slow_links[] = "{\"version\": 1, \"links\": {"
                                 "\"inter_node\": {\"bandwidth\": \"1 Gbit/s\", \"latency\": \"20 us\"},"
                                 "\"device_device\": {\"bandwidth\": \"1 Gbit/s\", \"latency\": \"20 us\"}}}";

struct setting {
    const gpu_world *world;
    gpu_member_body *body;
    sockets meshes[2];
};

static void find_in_nccl(const char *name, void *function)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW), *address = library ? dlsym(library, name) : NULL;
    if (!address)
        rank_fail("cannot find %s: %s", name, dlerror());
    memcpy(function, (const void *)&address, sizeof address);
}

static void make_own_nccl(gpu_member *self)
{
    __typeof__(ncclGetUniqueId) *get_id;
    __typeof__(ncclCommInitRank) *init;
    find_in_nccl("ncclGetUniqueId", (void *)&get_id);
    find_in_nccl("ncclCommInitRank", (void *)&init);
    ncclUniqueId id = {{0}};
    rank_assert(self->rank > 0 || get_id(&id) == ncclSuccess);
    gpu_share(self->process, &id, sizeof id);
    rank_assert(init(&self->borrowed, self->ranks, id, self->rank) == ncclSuccess);
}

static void make_comm(gpu_member *self, const sockets *mesh, const slw_comm_options *options)
{
    gpu_way way = self->world->way;
    if (way == GPU_UNIQUE_ID) {
        slw_unique_id id = {{0}};
        if (self->rank == 0)
            rank_ok(slw_unique_id_create(&id));
        gpu_share(self->process, &id, sizeof id);
        rank_ok(slw_comm_from_unique_id(&id, self->rank, self->ranks, options, &self->comm));
    } else if (way == GPU_BORROWED) {
        make_own_nccl(self);
        rank_ok(slw_comm_from_nccl(self->borrowed, options, &self->comm));
    } else {
        slw_transport transport = sockets_transport(mesh, self->rank);
        rank_ok(slw_comm_from_transport(&transport, options, &self->comm));
    }
    if (way == GPU_ATTACHED || way == GPU_STAGED)
        rank_ok(slw_comm_attach_cuda(
            self->comm, SLW_CUDA_OPTIONS(way == GPU_STAGED ? SLW_CUDA_STAGED : SLW_CUDA_NCCL, 1)));
}

static void run_member(const gpu_rank *process)
{
    const struct setting *setting = process->context;
    const gpu_world *world = setting->world;
    gpu_member self = {world, process, process->rank, .ranks = process->ranks};
    setenv("SLW_CHECK", world->checks && self.rank == 0 ? "1" : "", 1);
    char node[16];
    snprintf(node, sizeof node, "node %d", world->node_of[self.rank]);
    slw_profile *profile;
    const char *text = world->profile && *world->profile ? world->profile : slow_links;
    rank_ok(slw_profile_parse(text, strlen(text), &profile));

    slw_comm_options options = {sizeof options, .timeout_seconds = 120, .profile = profile,
                                .node_name = node};
    slw_transport transport = sockets_transport(&setting->meshes[0], self.rank);
    rank_ok(slw_comm_from_transport(&transport, &options, &self.host));
    options.profile = world->profile && !*world->profile ? NULL : profile;
    options.chunk_bytes = world->chunk_bytes;
    make_comm(&self, &setting->meshes[1], &options);
    slw_profile_destroy(profile);
    assert_cuda(cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));

    setting->body(&self);
#ifdef SLW_EMULATED
    rank_assert(world->way == GPU_NOT_YET || emu_count().lazy_loads == 0);
#endif

    gpu_barrier(process);
    slw_comm_destroy(self.comm);
    slw_comm_destroy(self.host);
    if (self.borrowed) {
        __typeof__(ncclCommDestroy) *destroy;
        find_in_nccl("ncclCommDestroy", (void *)&destroy);
        rank_assert(destroy(self.borrowed) == ncclSuccess);
    }
    if (self.stream)
        cudaStreamDestroy(self.stream);
}

bool gpu_try_world(const gpu_world *world, gpu_member_body *body, char *output, size_t capacity)
{
    struct setting setting = {.world = world, .body = body};
    for (size_t i = 0; i < 2; i++)
        sockets_open(&setting.meshes[i], world->ranks);
    bool passed = gpu_try_ranks(world->ranks, run_member, &setting, output, capacity);
    for (size_t i = 0; i < 2; i++)
        sockets_close(&setting.meshes[i]);
    return passed;
}

void gpu_run_world(const gpu_world *world, gpu_member_body *body)
{
    char output[8192];
    if (!gpu_try_world(world, body, output, sizeof output))
        test_fail("on %d ranks, made in way %d:\n%s", world->ranks, world->way, output);
}

void gpu_set_timeout(const gpu_member *self, double seconds)
{
    self->comm->queue.timeout = seconds;
}
