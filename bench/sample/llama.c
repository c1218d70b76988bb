#include <llama.h>
#include <stdlib.h>

#include "bench/sample/baselines.h"

struct baseline_llama {
    struct llama_sampler *chain;
    size_t vocab;
    llama_token_data candidates[];
};

/* Top-k goes first, as in llama.cpp's own default, which spares the later steps the whole vocabulary. */
baseline_llama *baseline_llama_create(const slw_sampling *settings, size_t vocab)
{
    baseline_llama *llama = malloc(sizeof *llama + vocab * sizeof *llama->candidates);
    if (!llama)
        return NULL;
    struct llama_sampler_chain_params params = llama_sampler_chain_default_params();
    params.no_perf = true;
    llama->chain = llama_sampler_chain_init(params);
    llama->vocab = vocab;
    if (settings->top_k)
        llama_sampler_chain_add(llama->chain, llama_sampler_init_top_k(settings->top_k));
    if (settings->top_p < 1)
        llama_sampler_chain_add(llama->chain, llama_sampler_init_top_p(settings->top_p, 1));
    if (settings->min_p > 0)
        llama_sampler_chain_add(llama->chain, llama_sampler_init_min_p(settings->min_p, 1));
    llama_sampler_chain_add(llama->chain, settings->temperature == 0 ? llama_sampler_init_greedy()
                                                                     : llama_sampler_init_dist(0));
    return llama;
}

/* A chain edits its candidates, so they are filled for every token. */
int32_t baseline_llama_sample(baseline_llama *llama, const float *logits)
{
    for (size_t token = 0; token < llama->vocab; token++)
        llama->candidates[token] = (llama_token_data){.id = (llama_token)token, .logit = logits[token]};
    llama_token_data_array array = {.data = llama->candidates, .size = llama->vocab, .selected = -1};
    llama_sampler_apply(llama->chain, &array);
    return array.data[array.selected].id;
}

void baseline_llama_destroy(baseline_llama *llama)
{
    if (llama)
        llama_sampler_free(llama->chain);
    free(llama);
}
