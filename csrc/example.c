/* Reads "n capacity" and then n pairs "revenue weight", and prints the optimal revenue and its items.
 *
 *   fastmnl build-c build
 *   cc csrc/example.c -Ibuild build/libfastmnl.a -o build/example
 *   echo "3 2  10 1  9 2  1 1" | build/example
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "fastmnl.h"

static int fail(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    return EXIT_FAILURE;
}

int main(void) {
    int64_t n, capacity, size;
    double revenue;
    if (scanf("%" SCNd64 "%" SCNd64, &n, &capacity) != 2) return fail("expected n and the capacity");
    size_t bytes = fastmnl_workspace_bytes(n, capacity);
    if (bytes == 0) return fail("n or the capacity is out of range");

    /* A server would allocate these once per thread. */
    void *workspace = malloc(bytes);
    double *revenues = calloc(n + 1, sizeof *revenues), *weights = calloc(n + 1, sizeof *weights);
    int64_t *items = calloc(n + 1, sizeof *items);
    if (!workspace || !revenues || !weights || !items) return fail("out of memory");
    for (int64_t i = 0; i < n; i++)
        if (scanf("%lf%lf", &revenues[i], &weights[i]) != 2) return fail("expected a revenue and a weight");

    int status = fastmnl_optimize(revenues, weights, n, capacity, workspace, items, &size, &revenue);
    if (status != FASTMNL_OK) return fail(status == FASTMNL_BAD_WEIGHT ? "invalid weight" : "invalid revenue");

    printf("%.17g", revenue);
    for (int64_t i = 0; i < size; i++) printf(" %" PRId64, items[i]);
    printf("\n");
    free(workspace), free(revenues), free(weights), free(items);
    return EXIT_SUCCESS;
}
