/* Prints and loads the maths functions of a kernel, each behind one signature. */
#include "check/maths.h"

#include "emit/math_helpers.h"
#include "runtime/cache.h"

#include <stdio.h>
#include <string.h>

static const char *const spellings[KG_OP_COUNT][2] = {
#define KG_MATH(id, name, operands, in_float, in_double, ...) [KG_OP_##id] = {in_float, in_double},
#include "ir/math_ops.def"
#undef KG_MATH
};

static const char *const type_names[2] = {"float", "double"};

static void print_function(kg_text *out, kg_op op, uint64_t *printed)
{
    static const char *const operands[] = {"", "x", "x, y", "x, y, z"};
    for (int is_double = 0; is_double < 2; is_double++) {
        kg_emit_math_helper(out, KG_DIALECT_C, spellings[op][is_double], printed);
        kg_text_print(out, "double %s_in_%s(double x, double y, double z) { return %s(%s); }\n",
                      kg_ops[op].name, type_names[is_double], spellings[op][is_double],
                      operands[kg_ops[op].operands]);
    }
}

const char *kg_maths_source(const kg_maths *maths, const kg_function *function)
{
    bool is_used[KG_OP_COUNT] = {0}, lacks_some = false;
    KG_WALK (inst, function->body) {
        is_used[inst->op] = kg_class(inst) == KG_CLASS_MATH;
        lacks_some |= is_used[inst->op] && !maths->in_float[inst->op];
    }
    if (!lacks_some)
        return NULL;
    kg_text source = {.arena = function->module->arena};
    uint64_t printed[KG_MATH_PRINTED_WORDS] = {0};
    for (kg_op op = 0; op < KG_OP_COUNT; op++)
        if (is_used[op])
            print_function(&source, op, printed);
    return source.data;
}

/* NULL for a function that the source lacks. */
static kg_math_function *find_function(kg_backend *cpu, kg_binary *binary, kg_op op, int is_double)
{
    char name[64];
    snprintf(name, sizeof name, "%s_in_%s", kg_ops[op].name, type_names[is_double]);
    void *entry = NULL;
    cpu->functions->find_entry(cpu, binary, name, 0, &entry, NULL);
    return (kg_math_function *)entry;
}

kg_status kg_maths_load(kg_maths *maths, kg_backend *cpu, const char *source, kg_error **error)
{
    kg_maths_unload(maths, cpu);
    KG_TRY(kg_compile(cpu, source, strlen(source), &maths->binary, error));
    for (kg_op op = 0; op < KG_OP_COUNT; op++) {
        if (kg_ops[op].class != KG_CLASS_MATH)
            continue;
        maths->in_float[op] = find_function(cpu, maths->binary, op, 0);
        maths->in_double[op] = find_function(cpu, maths->binary, op, 1);
    }
    return KG_OK;
}

void kg_maths_unload(kg_maths *maths, kg_backend *cpu)
{
    if (maths->binary)
        cpu->functions->unload(cpu, maths->binary);
    *maths = (kg_maths){0};
}
