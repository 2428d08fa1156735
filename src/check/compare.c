/* Tries both derivatives, and says how they have done.
 *
 * A device rounds differently from the machine, and so may take the other side of a kink. Before a
 * miss is an error, the derivative is therefore tried again with the machine's own roundings.
 */
#include "check/judge.h"

static const char *describe(kg_arena *arena, kg_outcome v, bool is_forward)
{
    if (!v.place.subject)
        return kg_format(arena, "%.7g along a random direction, and finite differences give %.7g",
                         v.got, v.expected);
    const char *own = kg_format(arena, "%.7g for the %s of %s", v.got,
                                is_forward ? "tangent" : "gradient", kg_float_name(arena, v.place));
    return isnan(v.expected)
               ? own
               : kg_format(arena, "%s, and finite differences give %.7g", own, v.expected);
}

static _Noreturn void refuse(const kg_comparison *c, kg_outcome v, bool is_forward)
{
    const kg_examination *e = c->examination;
    const char *mode = is_forward ? "jvp" : "grad";
    if (!v.place.subject)
        v = kg_find_culprit(c, v);
    const kg_function *kernel = c->machine->job.function;
    if (e->own_derivatives && !(is_forward && e->module->backward))
        kg_raise(e->arena, KG_KERNEL_FAULT, e->own_position,
                 "with %s, %s gives %s; correct it, unless it is meant to differ",
                 e->own_derivatives, mode, describe(e->arena, v, is_forward));
    kg_blame_leavers(c->machine,
                     kg_format(e->arena, "%s gives %s", mode, describe(e->arena, v, is_forward)));
    kg_raise(e->arena, KG_KERNEL_FAULT, kernel->position,
             "in `%s`, %s gives %s; unless the derivative overflows, this is a fault in kerngrad: "
             "try --disable all, and please report it",
             kernel->name, mode, describe(e->arena, v, is_forward));
}

static void settle_disagreement(const kg_comparison *c, kg_outcome first, bool is_forward)
{
    kg_examination *e = c->examination;
    const char *mode = is_forward ? "jvp" : "grad";
    kg_require(e, kg_try_derivative(e, KG_BIT_FOR_BIT, is_forward));
    kg_outcome second = kg_judge(c, is_forward);
    if (kg_kernel_check_repeatable(e->launch->kernel, NULL) != KG_OK && !e->own_derivatives &&
        isfinite(second.got))
        kg_text_print(&e->remarks.report, "%s %s\n", mode,
                      second.excess > 1
                          ? "is not compared: the results depend on the order of atomics"
                          : "agrees with finite differences for one order of atomics");
    else if (second.excess > 1)
        refuse(c, second, is_forward);
    else
        kg_remark_warning(&e->remarks, KG_NOWHERE,
                          "%s on %s gives %s; the two agree on cpu without fused or approximate "
                          "arithmetic, so look for a comparison that rounding decides",
                          mode, kg_device_name(e->launch->device),
                          describe(e->arena, first, is_forward));
}

static void compare_mode(const kg_comparison *c, bool is_forward)
{
    kg_examination *e = c->examination;
    const char *mode = is_forward ? "jvp" : "grad";
    kg_status status = kg_try_derivative(e, KG_AS_LAUNCHED, is_forward);
    if (status == KG_UNSUPPORTED && e->own_derivatives) {
        kg_excuse(e, kg_format(e->arena, "%s is not compared", mode));
        return;
    }
    kg_require(e, status);
    kg_outcome found = kg_judge(c, is_forward);
    if (found.excess > 1)
        settle_disagreement(c, found, is_forward);
    else if (found.excess >= 0)
        kg_text_print(&e->remarks.report, "%s on %s agrees: %sit gives %s\n", mode,
                      kg_device_name(e->launch->device), is_forward ? "at worst " : "",
                      describe(e->arena, found, is_forward));
}

void kg_compare_derivatives(kg_examination *e, const kg_machine *machine)
{
    kg_comparison c = kg_start_comparison(e, machine);
    compare_mode(&c, true);
    if (e->module->backward) {
        kg_watch_backward(e, c.spare, machine);
        kg_arena_clear(c.spare);
    }
    if (c.seeded)
        compare_mode(&c, false);
    else
        kg_text_print(&e->remarks.report, "no derivative is compared: no result is finite, or "
                                          "known from the sampled blocks alone\n");
}
