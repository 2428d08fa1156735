#include "analysis/footprint.h"
kg_footprints *kg_analyse_footprints(const kg_function *function)
{
    (void)function;
    return NULL;
}
bool kg_accesses_are_owned(kg_footprints *footprints, const kg_values *accesses)
{
    return footprints && accesses;
}
