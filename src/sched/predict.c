/* Tokens are admitted to the budget in the order of the ranking, and never removed. A token's confidence, and
 * whether the token exists, depend on the draft token before it, so both are read only after that one is
 * admitted. No token's value can then influence its own admission, which keeps sampling unbiased.
 *
 * When the next token would lower the score, the rest of the ranking is simulated, to see whether the score
 * recovers. The simulation replaces each unread confidence with the mean of those read so far in its
 * request. */
#include "sched/predict.h"

#include "core/error.h"

/* The simulation follows a request for at most HORIZON more tokens, and until its survival is below
 * NEGLIGIBLE. */
enum { HORIZON = 256 };
#define NEGLIGIBLE 1e-9

/* What is known of a request: the confidences of its admitted tokens, and of the next. */
struct request {
    double sum, survival; /* The survival is that of the next token, or 0 if there is none. */
    size_t admitted;
};

/* A request's next token in the simulation. */
struct guess {
    double survival, confidence; /* `confidence` is the prediction for each later token. */
    size_t left;                 /* The number of later tokens. */
};

struct walk {
    const slw_step_cost *cost;
    const slw_draft_rows *rows;
    size_t depth, room;
    struct request *requests;
    struct guess *heap;
    size_t budget;
    double tokens, score;
};

static void read_next(struct walk *walk, size_t r)
{
    const slw_draft_rows *rows = walk->rows;
    struct request *request = &walk->requests[r];
    if (request->admitted >= slw_draft_count(rows, r)) {
        request->survival = 0;
        return;
    }
    float confidence = rows->confidences[r * rows->width + request->admitted];
    request->survival *= confidence;
    request->sum += confidence;
}

static void sift_down(struct guess *heap, size_t count, size_t at)
{
    struct guess moved = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].survival > heap[child].survival;
        if (heap[child].survival <= moved.survival)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static size_t start_heap(const struct walk *walk)
{
    size_t count = 0;
    for (size_t r = 0; r < walk->rows->requests; r++) {
        const struct request *request = &walk->requests[r];
        if (request->survival == 0)
            continue;
        size_t known = request->admitted + 1;
        walk->heap[count++] = (struct guess){request->survival, request->sum / (double)known,
                                             slw_min(walk->depth - known, HORIZON)};
    }
    for (size_t at = count / 2; at-- > 0;)
        sift_down(walk->heap, count, at);
    return count;
}

/* Returns a larger budget that is predicted to score better, or the current one if there is none. It prefers
 * the nearest, because more confidences will be known once that is reached. In a large batch it still looks
 * at least requests / 16 tokens ahead, because with a jagged cost table it would otherwise rebuild the heap
 * for every token. */
static size_t better_budget(const struct walk *walk)
{
    struct guess *heap = walk->heap;
    size_t requests = walk->rows->requests, count = start_heap(walk), best = walk->budget;
    double tokens = walk->tokens, best_score = walk->score;
    for (size_t budget = walk->budget + 1; count > 0 && budget <= walk->room; budget++) {
        tokens += heap->survival;
        double score = slw_step_score(walk->cost, requests, budget, tokens);
        if (score > best_score) {
            best_score = score;
            best = budget;
        }
        if (best > walk->budget && budget >= walk->budget + requests / 16)
            break;
        heap->survival *= heap->confidence;
        if (heap->left-- == 0 || heap->survival < NEGLIGIBLE)
            *heap = heap[--count];
        sift_down(heap, count, 0);
    }
    return best;
}

slw_status slw_predict_budget(const slw_step_cost *cost, const slw_draft_rows *rows, slw_ranking ranking,
                              size_t depth, size_t room, slw_buffer *scratch, size_t *budget)
{
    size_t requests = rows->requests, most = slw_min(room, ranking.count);
    *budget = 0;
    if (most == 0)
        return SLW_OK;
    SLW_TRY(slw_buffer_reserve(scratch, requests * (sizeof(struct request) + sizeof(struct guess)), 0));
    struct walk walk = {cost, rows, depth, room, scratch->data, .tokens = (double)requests};
    walk.heap = (void *)(walk.requests + requests);
    walk.score = slw_step_score(cost, requests, 0, walk.tokens);
    for (size_t r = 0; r < requests; r++) {
        walk.requests[r] = (struct request){.survival = 1};
        read_next(&walk, r);
    }

    for (size_t goal = 0; walk.budget < most; walk.budget++) {
        slw_ranked_token next = ranking.tokens[walk.budget];
        double score = slw_step_score(cost, requests, walk.budget + 1, walk.tokens + next.survival);
        if (walk.budget >= goal && score <= walk.score) {
            goal = better_budget(&walk);
            if (goal == walk.budget)
                break;
        }
        walk.tokens += next.survival;
        walk.score = score;
        walk.requests[next.request].admitted++;
        read_next(&walk, next.request);
    }
    *budget = walk.budget;
    return SLW_OK;
}
