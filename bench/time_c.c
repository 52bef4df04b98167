/* A loop over catalogs in C, which the benchmark calls through ctypes. */
#include <stdlib.h>

#include "fastmnl.h"

/* Solves `count` catalogs, each `n` revenues followed by `n` weights. Returns the first nonzero status, or 0. */
int solve_catalogs(const double *numbers, int64_t count, int64_t n, int64_t capacity) {
    int64_t *items = malloc(capacity * sizeof(int64_t)), size;
    void *workspace = malloc(fastmnl_workspace_bytes(n, capacity));
    double revenue;
    int status = 0;
    for (int64_t i = 0; i < count && !status; i++) {
        const double *revenues = numbers + 2 * n * i;
        status = fastmnl_optimize(revenues, revenues + n, n, capacity, workspace, items, &size, &revenue);
    }
    free(items);
    free(workspace);
    return status;
}
