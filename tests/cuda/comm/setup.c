/* What a communicator on a GPU learns and chooses, what it takes and refuses, and frames. */
#include <stdlib.h>
#include <string.h>

#include "codec/list.h"
#include "core/util.h"
#include "cuda/comm/twin.h"
#include "link/profile.h"

static void check_measured(const gpu_member *self)
{
    const slw_profile *profile = slw_comm_profile(self->comm);
    rank_assert(slw_comm_nodes(self->comm) == 2);
    rank_assert(slw_profile_has_link(profile, SLW_LINK_HOST_DEVICE) &&
                slw_profile_has_link(profile, SLW_LINK_INTER_NODE));
    rank_assert(slw_profile_has_link(profile, SLW_LINK_DEVICE_DEVICE) == (self->world->way != GPU_STAGED));
    rank_assert(profile->gpu.codec_count == SLW_NAMED_CODECS && profile->gpu.launch_seconds > 0);
    for (const slw_codec_speed *speed = profile->gpu.codecs; speed < profile->gpu.codecs + SLW_NAMED_CODECS;
         speed++)
        rank_assert(speed->encode > 0 && speed->decode > 0 && speed->accumulate > 0);

    const slw_nccl_costs *costs = &profile->nccl;
    bool has_nccl = self->world->way != GPU_STAGED;
    rank_assert(has_nccl ? costs->timing_count >= 2 && costs->ranks == self->ranks && costs->nodes == 2
                         : costs->timing_count == 0);
    for (int i = 0; i < costs->timing_count; i++)
        rank_assert(costs->timings[i].bytes == 16384 << 2 * i && costs->timings[i].nccl > 0 &&
                    costs->timings[i].compressed > 0);
    char text[8192];
    size_t length;
    slw_profile *reread;
    rank_ok(slw_profile_format(profile, text, sizeof text, &length));
    rank_ok(slw_profile_parse(text, length, &reread));
    rank_assert(reread->nccl.timing_count == costs->timing_count &&
                reread->nccl.group_enqueue == costs->group_enqueue);
    slw_profile_destroy(reread);

    slw_profile first = *profile;
    rank_ok(slw_broadcast(&first, &first, sizeof first, SLW_UINT8, 0, self->host, NULL));
    rank_assert(first.links[SLW_LINK_HOST_DEVICE].bandwidth ==
                profile->links[SLW_LINK_HOST_DEVICE].bandwidth);
    rank_assert(first.nccl.timings[1].compressed == costs->timings[1].compressed);
    rank_assert(first.gpu.codecs[4].encode == profile->gpu.codecs[4].encode);
}

static void probe_and_choose(gpu_member *self)
{
    if (!self->world->profile) {
        rank_assert(slw_comm_profile(self->comm)->gpu.codec_count == 0);
        rank_ok(slw_comm_probe(self->comm, 0.02));
    }
    check_measured(self);
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(5000, "auto", NULL), NULL);
    twin_run(&twin);
    /* The call's size lies between the first two that were timed. */
    const slw_nccl_costs *costs = &slw_comm_profile(self->comm)->nccl;
    if (costs->timing_count > 0 && costs->timings[0].nccl < costs->timings[0].compressed &&
        costs->timings[1].nccl < costs->timings[1].compressed)
        rank_assert(strcmp(twin.device.report.algorithm, "nccl") == 0);
    twin_close(&twin);
}

static void the_probe_measures_device_links_and_kernels(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_BORROWED, {0, 1, 0}, .profile = ""}, probe_and_choose);
    gpu_run_world(&(gpu_world){2, GPU_STAGED, .node_of = {0, 1}}, probe_and_choose);
}

static void expect_choice(gpu_member *self)
{
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(100000, "auto", NULL), NULL);
    twin_run(&twin);
    const char *want = self->world->arg;
    if (strcmp(twin.device.report.codec, want) != 0)
        rank_fail("auto chose %s, not %s", twin.device.report.codec, want);
    rank_assert((strcmp(twin.device.report.algorithm, "nccl") == 0) == (strcmp(want, "none") == 0));
    twin_close(&twin);
}

#define LINK(name, speed) "\"" name "\": {\"bandwidth\": \"" speed "\", \"latency\": \"5 us\"}"
#define PROFILE(bus, nccl)                                                                                   \
    "{\"version\": 1, \"links\": {" LINK("host_device", bus) "," LINK("device_device", nccl) "," LINK(       \
        "intra_node", "400 GB/s") "}}"

static void auto_goes_by_the_link_that_the_call_crosses(void **state)
{
    (void)state;
    static const gpu_world worlds[] = {
        {2, GPU_ATTACHED, .profile = PROFILE("1 Gbit/s", "400 GB/s"), .arg = "none"},
        {2, GPU_ATTACHED, .profile = PROFILE("400 GB/s", "1 Gbit/s"), .arg = "fp8"},
        {2, GPU_STAGED, .profile = PROFILE("1 Gbit/s", "400 GB/s"), .arg = "fp8"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(worlds); i++)
        gpu_run_world(&worlds[i], expect_choice);
}

static void use_host_buffers(gpu_member *self)
{
    for (slw_collective collective = 0; collective <= SLW_SENDRECV; collective++) {
        test_trial trial = twin_allreduce(600, "int8", NULL);
        trial.call.collective = collective;
        trial.call.target = 1;
        trial.in_place = collective % 2;
        trial_open(&trial, self->comm, self->world->node_of);
        for (int call = 0; call < 2; call++) {
            rank_ok(trial_call(&trial, NULL));
            trial_check(&trial);
        }
        trial_close(&trial);
    }
}

static void host_buffers_still_work(void **state)
{
    (void)state;
    for (gpu_way way = GPU_BORROWED; way <= GPU_STAGED; way++)
        gpu_run_world(&(gpu_world){3, .way = way}, use_host_buffers);
}

static void misuse(gpu_member *self)
{
    float host[4] = {0}, *device = gpu_upload(host, sizeof host);
    slw_comm *comm = self->comm;
    const slw_call *call = SLW_CALL(.stream = self->stream);
    rank_fails(slw_allreduce(host, device, 4, SLW_FLOAT32, SLW_SUM, comm, call), SLW_ERR_ARG,
               "on the host and the other on the GPU");
    for (int second = 0; second < 2; second++) {
        float *buffer = second ? device + 2 : host;
        const char *words = second ? "runs on one" : "a group mixes";
        rank_ok(slw_group_start(comm));
        rank_ok(slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, comm, NULL));
        rank_ok(slw_allreduce(device, device, 2, SLW_FLOAT32, SLW_SUM, comm, call));
        rank_fails(slw_allreduce(buffer, buffer, 2, SLW_FLOAT32, SLW_SUM, comm, NULL), SLW_ERR_ARG, words);
        rank_fails(slw_group_end(comm, NULL), SLW_ERR_ARG, words);
    }

    int32_t one = 1;
    rank_ok(slw_group_start(comm));
    rank_ok(slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, comm, NULL));
    rank_ok(slw_allreduce(&one, &one, 1, SLW_INT32, SLW_SUM, comm, NULL));
    rank_ok(slw_group_end(comm, NULL));
    rank_assert(one == self->ranks);

    slw_cuda_info info = SLW_CUDA_INFO_INIT;
    rank_fails(slw_comm_attach_cuda(comm, NULL), SLW_ERR_ARG, "has a GPU already");
    rank_fails(slw_comm_get_cuda_info(self->host, &info), SLW_ERR_ARG, "has no GPU");
    rank_fails(slw_comm_synchronize(self->host, NULL), SLW_ERR_ARG, "has no GPU");
    rank_fails(slw_comm_from_unique_id(&(slw_unique_id){{0}}, 2, 2, NULL, &comm), SLW_ERR_ARG,
               "the rank is 2 of 2");
    rank_fails(slw_comm_from_nccl(NULL, NULL, &comm), SLW_ERR_ARG, "nccl is NULL");
    cudaFree(device);
}

static void misuse_is_refused_and_does_no_harm(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, misuse);
    gpu_run_world(&(gpu_world){2, .way = GPU_ATTACHED}, misuse);
    gpu_run_world(&(gpu_world){2, .way = GPU_STAGED}, misuse);
}

static void compare_frames(gpu_twin *twin)
{
    const test_trial *host = &twin->host, *device = &twin->device;
    const oracle_call *c = &host->call;
    size_t size, written, bytes = c->count * slw_dtype_size(c->dtype);
    rank_ok(slw_frame_size(c->codec, c->count, c->dtype, &size));
    char *want = test_alloc(size), *got = test_alloc(size), *decoded = test_alloc(bytes);
    twin_draw(twin);
    rank_ok(slw_encode(host->send, c->count, c->dtype, want, size, NULL,
                       SLW_CALL(.codec = c->codec, .feedback = host->feedback)));
    rank_ok(slw_cuda_encode(
        device->send, c->count, c->dtype, got, size, &written,
        SLW_CALL(.codec = c->codec, .feedback = device->feedback, .stream = twin->member->stream)));
    rank_assert(written == size && memcmp(got, want, size) == 0);
    twin_check_residual(twin);

    rank_ok(slw_decode(want, size, host->recv, c->count, c->dtype));
    rank_ok(slw_cuda_decode(got, size, device->recv, c->count, c->dtype, twin->member->stream));
    got[size / 2] ^= 1;
    rank_fails(slw_cuda_decode(got, size, device->recv, c->count, c->dtype, NULL), SLW_ERR_FORMAT, "damaged");
    gpu_download(decoded, device->recv, bytes);
    rank_assert(memcmp(decoded, host->recv, bytes) == 0);
    rank_fails(slw_cuda_encode(host->send, c->count, c->dtype, got, size, NULL, SLW_CALL(.codec = c->codec)),
               SLW_ERR_ARG, "in host memory");
    free(want);
    free(got);
    free(decoded);
}

static void make_frames(gpu_member *self)
{
    for (size_t i = 0; oracle_codecs[i]; i++) {
        test_trial trial = twin_allreduce(777, oracle_codecs[i], NULL);
        trial.call.dtype = (slw_dtype)(i % 4);
        gpu_twin twin;
        twin_open(&twin, self, trial, SLW_FEEDBACK_OPTIONS(.decay = i % 3 ? 0 : 0.5, .rollback = i % 2));
        compare_frames(&twin);
        compare_frames(&twin);
        twin_close(&twin);
    }
}

static void frames_from_the_gpu_are_the_hosts(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){1, .way = GPU_NOT_YET}, make_frames);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_probe_measures_device_links_and_kernels),
        cmocka_unit_test(auto_goes_by_the_link_that_the_call_crosses),
        cmocka_unit_test(host_buffers_still_work),
        cmocka_unit_test(misuse_is_refused_and_does_no_harm),
        cmocka_unit_test(frames_from_the_gpu_are_the_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
