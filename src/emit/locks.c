/* Atomic updates of a cpu's vectors. No processor has them, so each page of memory has a lock,
 * which costs no more to take than one lane's compare-and-swap. */
#include "emit/printer.h"

static const char locks_text[] =
    "int sched_yield(void);\n\n"
    "static struct {\n    _Alignas(64) int held;\n} kg_locks[1021];\n\n"
    "static __attribute__((cold, noinline)) void kg_wait_for(int *held)\n{\n"
    "    for (unsigned tries = 1; __atomic_load_n(held, __ATOMIC_RELAXED) ||\n"
    "         __atomic_exchange_n(held, 1, __ATOMIC_ACQUIRE); tries++)\n"
    "        if (tries % 1024 == 0)\n            sched_yield();\n}\n\n"
    "static inline int *$N(const void *cell)\n{\n"
    "    int *held = &kg_locks[(unsigned)((uintptr_t)cell >> 12) % 1021].held;\n"
    "    if (__atomic_exchange_n(held, 1, __ATOMIC_ACQUIRE))\n        kg_wait_for(held);\n"
    "    return held;\n}\n";

/* `type` is $T or $V, and `first` is code that comes before the lock. */
static const char *update_text(const kg_printer *p, kg_combiner combiner, const char *type,
                               const char *first)
{
    return kg_format(p->arena,
                     "static __attribute__((noinline)) %s $N($T *cell, %s x)\n{\n%s"
                     "    int *held = kg_lock(cell);\n"
                     "    %s old = *(%s *)cell;\n    *(%s *)cell = %s;\n"
                     "    __atomic_store_n(held, 0, __ATOMIC_RELEASE);\n    return old;\n}\n",
                     type, type, first, type, type, type,
                     combiner == KG_COMBINE_ADD ? "old + x" : "x");
}

const char *kg_use_locked_update(kg_printer *p, kg_combiner combiner, kg_type type)
{
    const char *name =
        kg_format(p->arena, "kg_locked_%s_%s", kg_combiner_name(combiner), kg_type_name(type));
    kg_define(p, "kg_lock", locks_text, KG_VOID, KG_VOID);
    kg_define(p, name, update_text(p, combiner, "$T", ""), type, KG_VOID);
    return name;
}

static const char *use_vector_update(kg_printer *p, kg_combiner combiner, kg_type type)
{
    const char *for_one = kg_use_locked_update(p, combiner, type);
    const char *across_pages = kg_format(
        p->arena,
        "    if ((uintptr_t)cell %% 4096 + sizeof x > 4096) {\n"
        "        KG_EACH_LANE($W)\n            x[kg_lane] = %s(cell + kg_lane, x[kg_lane]);\n"
        "        return x;\n    }\n",
        for_one);
    const char *name = kg_format(p->arena, "%sx%u", for_one, p->lanes);
    kg_define(p, name, update_text(p, combiner, "$V", across_pages), type, KG_VOID);
    return name;
}

const char *kg_spell_locked_update(kg_printer *p, const kg_value *atomic)
{
    bool is_vector = atomic->flags & KG_CONSECUTIVE;
    const kg_value *operand = kg_arg(atomic, 1);
    const char *name = (is_vector ? use_vector_update : kg_use_locked_update)(
        p, (kg_combiner)atomic->imm, atomic->type);
    const char *address = kg_spell_address(p, atomic, false);
    return kg_format(p->arena, "%s(%s, %s)", name, address,
                     is_vector ? kg_spell_vector(p, operand) : kg_spell_as(p, operand, false).text);
}
