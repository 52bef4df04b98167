/* Assortment optimization under the multinomial logit (MNL) model. Build the library with `fastmnl build-c DIR`.
 *
 * Calls allocate nothing and keep no state. Threads may share the inputs; each needs its own workspace and outputs.
 */
#ifndef FASTMNL_H
#define FASTMNL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum fastmnl_status {
    FASTMNL_OK = 0,
    FASTMNL_BAD_ARGUMENT = 1, /* a null or misaligned pointer, a negative count, or n or n_groups above 2^40 */
    FASTMNL_BAD_REVENUE = 2,  /* a revenue is NaN or infinite */
    FASTMNL_BAD_WEIGHT = 3,   /* a weight is NaN, infinite or negative */
    FASTMNL_BAD_INCLUDE = 4,  /* an entry of `include` is not in [0, n), or is a duplicate */
    FASTMNL_BAD_GROUP = 5,    /* an entry of `groups` is not in [0, n_groups), or a limit is negative */
    FASTMNL_INFEASIBLE = 6,   /* no set satisfies all the constraints */
    FASTMNL_BAD_EFFECT = 7    /* see fastmnl_optimize_ranking */
};

/* Returns the workspace size for this problem and any smaller one, or 0 if n or capacity is out of range. */
size_t fastmnl_workspace_bytes(int64_t n, int64_t capacity);

/* Maximizes sum(revenues[i] * weights[i]) / (1 + sum(weights[i])) over sets of at most `capacity` of the n items.
 *
 * `workspace` is aligned to 8 bytes, as malloc's memory is, and may be uninitialized. `items` has length
 * min(n, capacity) or more, and receives *size indices in ascending order.
 * Returns a fastmnl_status. After an error, *size and *revenue are 0, unless their own pointer is null.
 */
int fastmnl_optimize(const double *revenues, const double *weights, int64_t n, int64_t capacity,
                     void *workspace, int64_t *items, int64_t *size, double *revenue);

/* A field that is left at 0 or NULL sets no constraint. */
struct fastmnl_constraints {
    const uint8_t *available;    /* n bytes, 0 for an item that must not be offered */
    const int64_t *include;      /* n_include items that must be offered; fastest in ascending order */
    int64_t n_include;
    const int64_t *groups;       /* each item's group, from 0 to n_groups - 1 */
    const int64_t *group_limits; /* the maximum number of items from each group */
    int64_t n_groups;
    int64_t min_size;            /* the minimum number of items */
};

/* As fastmnl_workspace_bytes, for fastmnl_optimize_constrained with up to n_groups groups. */
size_t fastmnl_constrained_workspace_bytes(int64_t n, int64_t capacity, int64_t n_groups);

/* As fastmnl_optimize, over the sets that also satisfy `constraints`. A non-null `groups` with
 * n_groups == 0 returns FASTMNL_BAD_ARGUMENT.
 */
int fastmnl_optimize_constrained(const double *revenues, const double *weights, int64_t n, int64_t capacity,
                                 const struct fastmnl_constraints *constraints,
                                 void *workspace, int64_t *items, int64_t *size, double *revenue);

/* As fastmnl_constrained_workspace_bytes, for fastmnl_optimize_ranking. */
size_t fastmnl_ranking_workspace_bytes(int64_t n, int64_t n_positions, int64_t n_groups);

/* As fastmnl_optimize_constrained, where the weight of the item at position p is multiplied by position_effects[p].
 *
 * The effects may be in any order. `constraints` may be NULL. `ranking` has length min(n, n_positions) or more, and
 * receives the item at each of the first *size positions; the other positions stay empty.
 * Returns FASTMNL_BAD_EFFECT if n_positions is 0 or an effect is not in [0, 1e9]. It may also do so if an effect of 0
 * (or below 1e-60) is combined with `include` or `min_size`, and with a weight above 1e190 or a revenue above 1e100.
 */
int fastmnl_optimize_ranking(const double *revenues, const double *weights, int64_t n,
                             const double *position_effects, int64_t n_positions,
                             const struct fastmnl_constraints *constraints,
                             void *workspace, int64_t *ranking, int64_t *size, double *revenue);

#ifdef __cplusplus
}
#endif

#endif
