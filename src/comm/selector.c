/* The cache of choices, and the line that SLW_LOG prints for each new one. */
#include <stdio.h>
#include <string.h>

#include "comm/select.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "link/profile.h"
#include "link/units.h"

enum { SETS = 128, WAYS = 8 };

struct set {
    uint64_t keys[WAYS];
    size_t added;
    slw_choice choices[WAYS];
};

static void log_choice(const slw_cluster *cluster, const slw_call_spec *spec,
                       const slw_candidates *candidates)
{
    const slw_choice *chosen = &candidates->choices[candidates->chosen],
                     *rival = &candidates->choices[candidates->fastest];
    const char *reason = "it is more exact, and within 10% of";
    if (rival == chosen) {
        /* Compare with the fastest candidate that has another codec, or failing that, another algorithm. */
        reason = "it is faster than";
        for (int other_codec = 1; other_codec >= 0 && rival == chosen; other_codec--)
            for (const slw_choice *other = candidates->choices;
                 other < candidates->choices + candidates->count; other++)
                if (other != chosen && (strcmp(other->codec_text, chosen->codec_text) != 0) == other_codec &&
                    (rival == chosen || other->seconds < rival->seconds))
                    rival = other;
        if (rival->seconds < chosen->seconds)
            reason = "it is simpler, and nearly as fast as";
    }
    char call[160], because[256] = "it is the only candidate";
    if (candidates->follows_timing)
        snprintf(because, sizeof because,
                 "the probe's compressed call of this size did not beat NCCL's by 10%%");
    else if (rival != chosen)
        snprintf(because, sizeof because, "%s %s by %s (%s)", reason, rival->codec_text,
                 slw_choice_algorithm_name(rival), slw_seconds_text(rival->seconds).text);
    slw_shape_describe(&spec->shape, call, sizeof call);
    slw_link link =
        slw_profile_link_or_default(cluster->profile, slw_cluster_link_class(cluster, &spec->shape));
    slw_log("%s on %d ranks at %s: %s by %s (%s predicted), because %s", call, cluster->layout->ranks,
            slw_quantity_format(slw_round_digits(link.bandwidth * link.rate, 3), SLW_UNIT_BIT_RATE).text,
            chosen->codec_text, slw_choice_algorithm_name(chosen), slw_seconds_text(chosen->seconds).text,
            because);
}

/* Not inlined, so that a cache hit does not need stack space for the large `candidates`. */
__attribute__((noinline)) static slw_status choose_afresh(slw_selector *selector, const slw_cluster *cluster,
                                                          const slw_call_spec *spec, bool logs,
                                                          slw_choice *choice)
{
    slw_candidates candidates;
    SLW_TRY(slw_select(cluster, spec, &selector->plan, &candidates));
    if (logs && slw_log_enabled())
        log_choice(cluster, spec, &candidates);
    *choice = candidates.choices[candidates.chosen];
    return SLW_OK;
}

slw_status slw_selector_choose(slw_selector *selector, const slw_cluster *cluster, const slw_call_spec *spec,
                               bool logs, slw_choice *choice)
{
    uint64_t key =
        slw_hash_word(slw_shape_hash(&spec->shape), (uint64_t)spec->has_feedback << 1 | !spec->codec);
    key = slw_hash_word(key, spec->token_width);
    key = slw_hash_text(slw_hash_text(slw_hash_text(key, spec->codec), spec->algorithm), spec->intra_codec);
    SLW_TRY(slw_buffer_reserve(&selector->cache, SETS * sizeof(struct set), 0));
    struct set *set = (struct set *)selector->cache.data + key % SETS;
    for (size_t way = 0; way < WAYS && way < set->added; way++)
        if (set->keys[way] == key) {
            *choice = set->choices[way];
            return SLW_OK;
        }

    SLW_TRY(choose_afresh(selector, cluster, spec, logs, choice));
    size_t way = set->added++ % WAYS;
    set->keys[way] = key;
    set->choices[way] = *choice;
    return SLW_OK;
}

void slw_selector_forget(slw_selector *selector)
{
    for (size_t i = 0; selector->cache.data && i < SETS; i++)
        ((struct set *)selector->cache.data)[i].added = 0;
}

void slw_selector_free(slw_selector *selector)
{
    slw_buffer_free(&selector->cache);
    slw_plan_free(&selector->plan);
}
