/* Whether two strided accesses share a byte.
 *
 * Count the first one's bytes up from its start, and the second one's down from its last byte. They share one if the
 * distance between those two points is a sum of their strides, each taken at most `last` times, plus a remainder
 * that their runs cover. Views of one tensor have the same strides, which merge, so the search has few branches.
 *
 * For example, take the two halves of a 3 x 4 matrix of bytes, each with runs of 2 and a stride of 4:
 *
 *     first    XX..XX..XX..
 *     second   ..XX..XX..XX
 *
 * The distance is 11, the stride may be taken 2 + 2 times, and the remainder is at most 1 + 1. No 4k + r with k <= 4
 * and r <= 2 makes 11, so they are disjoint.
 */
#include "memory.h"

enum { SEARCH_LIMIT = 100000 }; /* the question is NP-complete; past this many steps the answer is yes */

typedef struct {
    int64_t stride, last;
    int64_t reach; /* the largest sum of the later terms and the remainder */
} Term;

typedef struct {
    Term terms[2 * FOOTPRINT_AXES]; /* by falling stride */
    int count, steps;
    int64_t remainder;
} Search;

static void add_term(Search *search, int64_t stride, int64_t last) {
    Term *term = search->terms, *end = term + search->count;
    while (term < end && term->stride > stride) term++;
    if (term < end && term->stride == stride) return (void)(term->last += last);
    memmove(term + 1, term, (end - term) * sizeof *term);
    *term = (Term){stride, last, 0};
    search->count++;
}

static void add_access(Search *search, const Access *access) {
    const Footprint *footprint = access->footprint;
    search->remainder += (footprint ? footprint->run_bytes : (int64_t)(access->end - access->start)) - 1;
    for (int axis = 0; footprint && axis < FOOTPRINT_AXES; axis++)
        if (footprint->axes[axis].last)
            add_term(search, footprint->axes[axis].stride_bytes, footprint->axes[axis].last);
}

/* Whether the terms from `index` on, with the remainder, can add up to `distance`. */
static bool has_sum(Search *search, int index, int64_t distance) {
    if (index == search->count) return distance <= search->remainder;
    const Term *term = &search->terms[index];
    int64_t most = distance / term->stride < term->last ? distance / term->stride : term->last;
    for (int64_t times = most; times >= 0 && distance - times * term->stride <= term->reach; times--)
        if (++search->steps > SEARCH_LIMIT || has_sum(search, index + 1, distance - times * term->stride)) return true;
    return false;
}

bool accesses_overlap(const Access *first, const Access *second) {
    if (first->end <= second->start || second->end <= first->start) return false;
    Search search = {0};
    add_access(&search, first);
    add_access(&search, second);
    int64_t reach = search.remainder;
    for (int index = search.count - 1; index >= 0; index--) {
        search.terms[index].reach = reach;
        reach += search.terms[index].stride * search.terms[index].last;
    }
    return has_sum(&search, 0, second->end - 1 - first->start);
}
