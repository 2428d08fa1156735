/* The kernels of one formula, by the hash of their text. There are few, since sizes are arguments.
 */
#include "base/hash.h"
#include "formula/schedule.h"
#include "runtime/kernel.h"

#include <stdlib.h>
#include <string.h>

typedef struct kg_shelved {
    struct kg_shelved *next;
    kg_hash hash;
    kg_kernel *kernel;
} kg_shelved;

static kg_status load(const kg_shelf *shelf, const char *text, bool is_cuda, kg_kernel **out,
                      kg_error **error)
{
    if (is_cuda)
        return kg_kernel_load_text(text, "cu", "kg_caller", (const char *const *)shelf->options,
                                   out, error);
    char *copy = strdup(text);
    return copy ? kg_kernel_adopt(copy, strlen(copy), out, error) : kg_fail_memory(error);
}

kg_status kg_shelf_find(kg_shelf *shelf, const char *text, bool is_cuda, kg_kernel **out,
                        kg_error **error)
{
    kg_hash hash = kg_hash_of(text, strlen(text));
    for (const kg_shelved *known = shelf->kernels; known; known = known->next) {
        if (known->hash.low == hash.low && known->hash.high == hash.high) {
            *out = known->kernel;
            return KG_OK;
        }
    }
    KG_TRY(load(shelf, text, is_cuda, out, error));
    kg_shelved *added = malloc(sizeof *added);
    if (!added) {
        kg_kernel_destroy(*out);
        return kg_fail_memory(error);
    }
    *added = (kg_shelved){shelf->kernels, hash, *out};
    shelf->kernels = added;
    return KG_OK;
}

void kg_shelf_clear(kg_shelf *shelf)
{
    while (shelf->kernels) {
        kg_shelved *first = shelf->kernels;
        shelf->kernels = first->next;
        kg_kernel_destroy(first->kernel);
        free(first);
    }
}
