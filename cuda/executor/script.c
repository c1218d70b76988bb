#include "cuda/executor/script.h"

#include <string.h>

#include "core/error.h"
#include "core/hash.h"
#include "core/util.h"
#include "cuda/executor/move.h"
#include "cuda/kernels/combine.h"

#define UNUSED SIZE_MAX

/* The most host memory that one communicator's cached scripts take. */
enum { MOST_KEPT_BYTES = 16 << 20 };

/* Where one step reads and writes its job's buffers, or UNUSED. The input and output offsets are in bytes,
 * and the residual's is in values. */
struct binding {
    size_t job, count;
    size_t input, output, residual;
};

/* How much of each of the script's lists is in use. */
struct extent {
    size_t bindings, copies, messages, tables;
};

struct scene {
    struct extent end;
    slw_cuda_launches launches;
};

static struct extent start_of(const slw_script *script, size_t scene)
{
    return scene > 0 ? SLW_ITEMS(script->scenes, struct scene)[scene - 1].end : (struct extent){0};
}

static slw_status append(slw_array *array, const void *item, size_t size)
{
    void *room = slw_array_push(array, size);
    if (!room)
        return SLW_ERR_MEMORY;
    memcpy(room, item, size);
    return SLW_OK;
}

static struct binding binding_of(const slw_job *jobs, const slw_step *step, const slw_combination *bound,
                                 const slw_term *terms)
{
    const slw_job *job = step->job;
    struct binding binding = {(size_t)(job - jobs), bound->count, UNUSED, UNUSED, UNUSED};
    for (size_t i = 0; i < bound->term_count; i++)
        if (terms[i].is_input)
            binding.input = (size_t)((const char *)terms[i].data - (const char *)job->send);
    if (step->result == SLW_TENSOR)
        binding.output = (size_t)((char *)bound->output - (char *)job->recv);
    if (bound->residual)
        binding.residual = (size_t)(bound->residual - job->residual);
    return binding;
}

slw_status slw_script_add_steps(slw_script *script, slw_workspace *work, const slw_job *jobs,
                                const slw_plan *plan, int stage, char *arena)
{
    size_t next = work->combinations.count, next_term = work->terms.count;
    SLW_TRY(slw_workspace_add(work, plan, stage, arena));
    for (size_t i = 0; i < plan->steps.count; i++) {
        const slw_step *step = SLW_ITEMS(plan->steps, slw_step) + i;
        if (step->stage != stage)
            continue;
        struct binding binding =
            binding_of(jobs, step, SLW_ITEMS(work->combinations, slw_combination) + next++,
                       SLW_ITEMS(work->terms, slw_term) + next_term);
        next_term += step->operand_count;
        SLW_TRY(append(&script->bindings, &binding, sizeof binding));
    }
    return SLW_OK;
}

static slw_status add_message(slw_script *script, slw_nccl_call call)
{
    return append(&script->messages, &call, sizeof call);
}

slw_status slw_script_add_messages(slw_script *script, const slw_plan *plan, int stage, char *arena)
{
    if (stage == plan->allgather_stage) {
        char *all = arena + plan->allgather_offset;
        size_t size = plan->allgather_stride;
        return add_message(script, (slw_nccl_call){SLW_NCCL_ALLGATHER, all + (size_t)plan->self * size, all,
                                                   size, .dtype = SLW_UINT8});
    }
    for (size_t i = 0; i < plan->messages.count; i++) {
        const slw_message *message = SLW_ITEMS(plan->messages, slw_message) + i;
        char *data = arena + message->offset;
        if (message->stage == stage && message->size > 0)
            SLW_TRY(add_message(script, message->is_send
                                            ? slw_nccl_send(data, message->size, message->peer)
                                            : slw_nccl_recv(data, message->size, message->peer)));
    }
    return SLW_OK;
}

slw_status slw_script_end_scene(slw_script *script, slw_workspace *work)
{
    for (size_t i = 0; i < work->copies.count; i++)
        SLW_TRY(append(&script->copies, SLW_ITEMS(work->copies, slw_move) + i, sizeof(slw_move)));
    struct scene scene;
    size_t count = slw_workspace_take(work);
    SLW_TRY(slw_cuda_prepare(SLW_ITEMS(work->combinations, slw_combination), count, work->scratch.data,
                             work->scratch.capacity, &script->tables, &scene.launches));
    scene.end = (struct extent){script->bindings.count, script->copies.count, script->messages.count,
                                script->tables.count};
    return append(&script->scenes, &scene, sizeof scene);
}

void slw_script_cut(slw_script *script, size_t scenes)
{
    struct extent kept = start_of(script, scenes);
    script->scenes.count = scenes;
    script->bindings.count = kept.bindings;
    script->copies.count = kept.copies;
    script->messages.count = kept.messages;
    script->tables.count = kept.tables;
}

static slw_cuda_buffers buffers_of(const struct binding *binding, const slw_job *jobs)
{
    const slw_job *job = &jobs[binding->job];
    bool has_residual = binding->residual != UNUSED;
    return (slw_cuda_buffers){
        .input = binding->input != UNUSED ? (const char *)job->send + binding->input : NULL,
        .output = binding->output != UNUSED ? (char *)job->recv + binding->output : NULL,
        .residual = has_residual ? job->residual + binding->residual : NULL,
        .saved = has_residual ? job->saved + binding->residual : NULL,
        .keep = has_residual ? job->keep : NULL};
}

slw_status slw_script_launch(slw_script *script, size_t index, const slw_job *jobs, slw_workspace *work,
                             cudaStream_t stream)
{
    const struct scene *scene = SLW_ITEMS(script->scenes, struct scene) + index;
    struct extent start = start_of(script, index);
    size_t count = scene->end.bindings - start.bindings, copies = scene->end.copies - start.copies;
    if (count > 0) {
        /* Reserve first: once the kernel has changed a residual, recording that for undo must not fail. */
        size_t noted = work->changes.count;
        SLW_TRY(slw_buffer_reserve(&work->changes.buffer, (noted + count) * sizeof(slw_change),
                                   noted * sizeof(slw_change)));
        char *table = SLW_ITEMS(script->tables, char) + start.tables;
        for (size_t i = 0, cursor = 0; i < count; i++) {
            const struct binding *binding = SLW_ITEMS(script->bindings, struct binding) + start.bindings + i;
            slw_cuda_buffers buffers = buffers_of(binding, jobs);
            slw_cuda_rebind(table, &cursor, &buffers);
            if (buffers.residual)
                SLW_ITEMS(work->changes, slw_change)
            [noted++] = (slw_change){buffers.residual, buffers.saved, binding->count * sizeof(float)};
        }
        SLW_TRY(slw_cuda_launch(&scene->launches, table, stream));
        work->changes.count = noted;
    }
    return copies ? slw_cuda_move(SLW_ITEMS(script->copies, slw_move) + start.copies, copies, NULL, stream)
                  : SLW_OK;
}

const slw_nccl_call *slw_script_messages(const slw_script *script, size_t scene, size_t *count)
{
    size_t first = start_of(script, scene).messages;
    *count = start_of(script, scene + 1).messages - first;
    return *count ? SLW_ITEMS(script->messages, slw_nccl_call) + first : NULL;
}

uint64_t slw_script_key(const slw_job *jobs, size_t count)
{
    uint64_t key = 0;
    for (const slw_job *job = jobs; job < jobs + count; job++) {
        uint64_t traits = (uintptr_t)job->send % SLW_CUDA_INPUT_ALIGNMENT << 1 | (job->residual != NULL);
        key = slw_hash_word(slw_hash_word(slw_hash_word(key, job->choice.digest), job->stride), traits);
    }
    return key ? key : 1;
}

/* Returns the script's size in bytes, and frees it if `frees`. */
static size_t weigh(slw_script *script, bool frees)
{
    slw_array *lists[] = {&script->jobs,   &script->scenes,   &script->bindings,
                          &script->copies, &script->messages, &script->tables};
    size_t bytes = 0;
    for (size_t i = 0; i < SLW_COUNT_OF(lists); i++) {
        bytes += lists[i]->buffer.capacity;
        if (frees)
            slw_buffer_free(&lists[i]->buffer);
    }
    return bytes;
}

slw_script *slw_scripts_find(slw_scripts *scripts, uint64_t key)
{
    for (size_t i = 0; i < SLW_KEPT_SCRIPTS; i++)
        if (scripts->keys[i] == key)
            return &scripts->kept[i];
    return NULL;
}

/* Eviction is random. Training repeats its calls in a cycle, so the least recently used script would be the
 * one that is needed next. */
slw_script *slw_scripts_keep_draft(slw_scripts *scripts, uint64_t key)
{
    size_t bytes = weigh(&scripts->draft, false);
    while (!slw_scripts_find(scripts, 0) ||
           (scripts->kept_bytes > 0 && scripts->kept_bytes + bytes > MOST_KEPT_BYTES)) {
        size_t victim = slw_hash_word(0, ++scripts->random) % SLW_KEPT_SCRIPTS;
        scripts->kept_bytes -= weigh(&scripts->kept[victim], true);
        scripts->keys[victim] = 0;
    }
    slw_script *script = slw_scripts_find(scripts, 0);
    *script = scripts->draft;
    scripts->draft = (slw_script){0};
    scripts->keys[script - scripts->kept] = key;
    scripts->kept_bytes += bytes;
    return script;
}

void slw_scripts_free(slw_scripts *scripts)
{
    for (size_t i = 0; i < SLW_KEPT_SCRIPTS; i++)
        weigh(&scripts->kept[i], true);
    weigh(&scripts->draft, true);
    memset(scripts, 0, sizeof *scripts);
}
