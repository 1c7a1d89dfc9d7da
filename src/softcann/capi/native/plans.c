/* The cache of plans: a hash table with second-chance eviction.
 *
 * Generation makes new plans at each token and never needs them again, while training cycles through thousands. So
 * the cache starts small, and grows only when a plan that it evicted comes back.
 */
#include "operators.h"
#include "python.h"

#ifndef PLAN_LIMIT
#define PLAN_LIMIT 32768
#endif
enum { BUCKET_COUNT = 2 * PLAN_LIMIT, KEY_WORD_LIMIT = 8 << 20 /* in all keys together; lists make long ones */ };

static Plan *buckets[BUCKET_COUNT], *oldest_plan, *newest_plan;
static size_t plan_count, key_word_count, capacity = PLAN_LIMIT / 8;
static uint32_t evicted[BUCKET_COUNT]; /* by bucket, the low half of the hash of the last plan to leave it */

static uint64_t rotated_left(uint64_t word, int bits) { return (word << bits) | (word >> (64 - bits)); }

static uint64_t hash_words(const int64_t *words, size_t length) {
    uint64_t hash = 0;
    while (length--) hash = (rotated_left(hash, 23) ^ *words++) * HASH_MULTIPLIER;
    return hash;
}

static size_t bucket_of(uint64_t hash) { return (hash >> 32) % BUCKET_COUNT; }

/* The pointer to the plan with this key, or else the null pointer that ends its bucket. */
static Plan **link_to(uint64_t hash, const int64_t *key, size_t length) {
    Plan **link = &buckets[bucket_of(hash)];
    for (; *link; link = &(*link)->next_in_bucket)
        if ((*link)->hash == hash && (*link)->key_length == length && !memcmp((*link)->key, key, length * sizeof *key))
            break;
    return link;
}

Plan *cached_plan(const Words *key) {
    Plan *plan = *link_to(hash_words(key->values, key->length), key->values, key->length);
    if (plan) plan->references++, plan->was_used = true;
    return plan;
}

Plan *new_plan(const Words *key) {
    Plan *plan = checked_malloc(sizeof *plan + key->length * sizeof *plan->key);
    *plan = (Plan){.references = 1, .hash = hash_words(key->values, key->length), .key_length = key->length};
    memcpy(plan->key, key->values, key->length * sizeof *plan->key);
    return plan;
}

void release_plan(Plan *plan) {
    if (--plan->references) return;
    if (plan->object) release_object(plan->object);
    free(plan->replay);
    free(plan);
}

static void make_newest(Plan *plan) {
    plan->next_by_age = NULL;
    *(oldest_plan ? &newest_plan->next_by_age : &oldest_plan) = plan;
    newest_plan = plan;
}

static void evict_one(void) {
    for (;;) {
        Plan *plan = oldest_plan;
        oldest_plan = plan->next_by_age;
        if (!plan->was_used) {
            *link_to(plan->hash, plan->key, plan->key_length) = plan->next_in_bucket;
            evicted[bucket_of(plan->hash)] = (uint32_t)plan->hash;
            plan_count--, key_word_count -= plan->key_length;
            return release_plan(plan); /* an executor that uses it keeps it */
        }
        plan->was_used = false;
        make_newest(plan);
    }
}

void forget_plans(void) {
    while (plan_count) evict_one();
}

void cache_plan(Plan *plan) {
    if (plan->key_length > KEY_WORD_LIMIT) return;
    bool was_evicted = evicted[bucket_of(plan->hash)] == (uint32_t)plan->hash;
    /* Grow by two, since `evicted` remembers only one plan a bucket. */
    if (was_evicted && capacity + 2 <= PLAN_LIMIT) capacity += 2;
    while (plan_count >= capacity || key_word_count + plan->key_length > KEY_WORD_LIMIT) evict_one();
    Plan **link = link_to(plan->hash, plan->key, plan->key_length);
    if (*link) return; /* another thread planned the same call meanwhile */
    *link = plan;
    plan->references++, plan_count++, key_word_count += plan->key_length;
    make_newest(plan);
}
