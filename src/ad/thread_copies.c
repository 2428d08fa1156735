/* Rewrites a function as what one thread does for several of the user's.
 *
 * Between barriers threads run in no set order, so the copies may take turns at each instruction.
 * A branch or loop that the whole block agrees on is run once, with every copy inside it; any other
 * is run by one copy after another.
 */
#include "ad/join_threads.h"

typedef struct copier {
    kg_module *module;
    const kg_uniformity *uniformity;
    unsigned copies;
    uint32_t first_vote;
    kg_map maps[KG_MOST_JOINED];
} copier;

static kg_value *in_copy(const copier *c, unsigned copy, kg_value *value)
{
    return kg_map_value(&c->maps[copy], value);
}

/* How many different values the copies may have for it. */
static unsigned count_versions(const copier *c, const kg_value *value)
{
    return kg_value_group(c->uniformity, value) <= KG_BLOCK ? 1 : c->copies;
}

/* For `copy` and the copies after it. */
static void define(copier *c, unsigned copy, const kg_value *value, kg_value *version)
{
    if (version && !version->name && kg_class(version) != KG_CLASS_LEAF)
        version->name = value->name;
    while (copy < c->copies)
        kg_map_set(&c->maps[copy++], value, version);
}

static void copy_region(copier *c, kg_builder *b, const kg_region *region);

static void copy_branch(copier *c, kg_builder *b, const kg_value *branch)
{
    kg_value *joint = kg_build_if(b, in_copy(c, 0, kg_arg(branch, 0)));
    for (int arm = 0; arm < 2; arm++) {
        kg_builder inside = kg_builder_inside(b, joint->regions[arm]);
        copy_region(c, &inside, branch->regions[arm]);
    }
    for (size_t i = 0; i < branch->results.count; i++)
        for (unsigned copy = 0; copy < count_versions(c, branch->results.items[i]); copy++)
            define(c, copy, branch->results.items[i],
                   kg_if_add_result(c->module, joint,
                                    in_copy(c, copy, branch->regions[0]->yields.items[i]),
                                    in_copy(c, copy, branch->regions[1]->yields.items[i])));
}

static void copy_loop(copier *c, kg_builder *b, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    kg_value *joint =
        kg_build_loop(b, in_copy(c, 0, kg_arg(loop, 0)), in_copy(c, 0, kg_loop_limit(loop)));
    define(c, 0, kg_loop_trip(loop), kg_loop_trip(joint));
    for (size_t i = 1; i < body->params.count; i++)
        for (unsigned copy = 0; copy < count_versions(c, body->params.items[i]); copy++)
            define(c, copy, body->params.items[i],
                   kg_loop_add_variable(c->module, joint, in_copy(c, copy, kg_arg(loop, i))));

    kg_builder inside = kg_builder_inside(b, joint->regions[0]);
    copy_region(c, &inside, body);
    kg_loop_set_go(joint, in_copy(c, 0, body->yields.items[0]));
    for (size_t i = 0; i < body->params.count; i++) {
        for (unsigned copy = 0; copy < count_versions(c, body->params.items[i]); copy++) {
            kg_value *param = in_copy(c, copy, body->params.items[i]);
            if (i > 0)
                kg_loop_set_next(param, in_copy(c, copy, body->yields.items[i]));
            define(c, copy, loop->results.items[i], kg_loop_final(param));
        }
    }
}

/* Only whether it is zero is used of a count that keeps threads in step. */
static kg_value *build_vote(const copier *c, kg_builder *b, const kg_value *vote)
{
    bool counts = vote->op == KG_OP_BARRIER_COUNT;
    kg_value *all = in_copy(c, 0, kg_arg(vote, 0));
    for (unsigned copy = 1; copy < c->copies; copy++)
        all = kg_build2(b, counts ? KG_OP_OR : KG_OP_UMAX, all, in_copy(c, copy, kg_arg(vote, 0)));
    return counts ? kg_build_ballot(b, all)
                  : kg_build_reduce(b, KG_OP_WARP_REDUCE, KG_COMBINE_UMAX, all);
}

static kg_value *build_block_collective(copier *c, kg_builder *b, const kg_value *inst)
{
    if (inst->id >= c->first_vote)
        return build_vote(c, b, inst);
    kg_value *total = kg_clone(b, inst, &c->maps[0]);
    for (unsigned copy = 1; inst->op == KG_OP_BARRIER_COUNT && copy < c->copies; copy++)
        total = kg_build2(b, KG_OP_ADD, total, kg_clone(b, inst, &c->maps[copy]));
    return total;
}

static bool is_same_for_all(const copier *c, const kg_value *inst)
{
    if (!kg_op_is_pure(inst->op) && inst->op != KG_OP_LOAD)
        return false;
    bool differs = false;
    for (size_t i = 0; i < inst->args.count; i++)
        for (unsigned copy = 1; copy < c->copies; copy++)
            differs |= in_copy(c, copy, kg_arg(inst, i)) != in_copy(c, 0, kg_arg(inst, i));
    return !differs || count_versions(c, inst) == 1;
}

static void copy_region(copier *c, kg_builder *b, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        b->position = inst->position;
        if (kg_class(inst) == KG_CLASS_CONTROL && kg_control_group(c->uniformity, inst) <= KG_BLOCK)
            (inst->op == KG_OP_IF ? copy_branch : copy_loop)(c, b, inst);
        else if (kg_class(inst) == KG_CLASS_BLOCK)
            define(c, 0, inst, build_block_collective(c, b, inst));
        else if (is_same_for_all(c, inst))
            define(c, 0, inst, kg_clone(b, inst, &c->maps[0]));
        else
            for (unsigned copy = 0; copy < c->copies; copy++)
                kg_clone(b, inst, &c->maps[copy]);
    }
}

static void start_copies(copier *c, kg_builder *b, kg_join join)
{
    kg_module *module = c->module;
    kg_value *index = kg_leaf(module, KG_OP_THREAD_INDEX, KG_I32, join.axis, NULL);
    kg_value *warp = kg_build2_int(b, KG_OP_LSHR, index, __builtin_ctz(join.run));
    kg_value *first = kg_build_unwrapped(
        b, KG_OP_ADD,
        kg_build_unwrapped(b, KG_OP_MUL, warp,
                           kg_int(module, KG_I32, (int64_t)join.run * join.copies)),
        kg_build2_int(b, KG_OP_AND, index, join.run - 1));
    for (unsigned copy = 0; copy < join.copies; copy++) {
        c->maps[copy].module = module;
        kg_map_set(&c->maps[copy], index,
                   kg_build_unwrapped(b, KG_OP_ADD, first,
                                      kg_int(module, KG_I32, (int64_t)join.run * copy)));
    }
}

void kg_copy_threads(kg_function *function, kg_join join, uint32_t first_vote)
{
    copier c = {function->module, kg_analyse_uniformity(function), join.copies,
                .first_vote = first_vote};
    kg_region original = {0};
    kg_splice(&original, NULL, function->body);
    kg_builder b = {c.module, function->body, NULL, function->position};
    start_copies(&c, &b, join);
    copy_region(&c, &b, &original);
}
