/* Numbers the places where a kernel can fault. */
#include "base/hash.h"
#include "lower/workspace.h"

static uint32_t number_site(const kg_fault_site *site)
{
    kg_hash hash = {0};
    kg_hash_add_string(&hash, site->kernel);
    kg_hash_add_string(&hash, site->text);
    kg_hash_add_string(&hash, site->position.file);
    kg_hash_add(&hash, (unsigned[]){site->position.line, site->position.column},
                2 * sizeof(unsigned));
    return (uint32_t)(hash.low % INT32_MAX) + 1;
}

bool kg_lower_faults(kg_plan *plan, kg_function *function, const char *kernel,
                     kg_fault_sites *sites)
{
    kg_module *module = plan->module;
    size_t known = sites->count;
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_FAULT)
            continue;
        if (!plan->faults)
            plan->faults = kg_module_add_buffer(module, "fault", KG_GLOBAL, KG_ROLE_INTERNAL,
                                                KG_DTYPE_UNKNOWN, 0);
        kg_fault_site site = {0, kernel, inst->text, inst->position};
        site.number = number_site(&site);
        KG_PUSH(module->arena, *sites, site);
        inst->args.items[0] = kg_int(module, KG_I32, site.number);
        inst->buffer = plan->faults;
    }
    return sites->count > known;
}
