/* Prints regions as statements. What an `if` or a `loop` yields becomes a variable that is declared
 * before it; a loop's parameter and its result are one variable. */
#include "analysis/effects.h"
#include "analysis/range.h"
#include "emit/printer.h"

#include <string.h>

static const char *spell_type_of(kg_printer *p, const kg_value *variable)
{
    const kg_value_notes *notes = kg_notes(p, variable);
    return notes->is_vector ? kg_spell_vector_type(p, variable->type)
                            : kg_spell_type(p, variable->type, notes->is_unsigned);
}

/* Names `value` and returns its declaration. */
static const char *declare(kg_printer *p, const kg_value *value, bool is_unsigned)
{
    bool is_trip = value->op == KG_OP_PARAM && value->imm == 0;
    const char *wish = is_trip && !value->name ? "trip" : kg_suggest_name(p, value);
    kg_value_notes *notes = kg_notes(p, value);
    notes->name = kg_names_claim(&p->names, wish);
    notes->is_unsigned = is_unsigned;
    notes->is_vector = notes->varies && !p->in_one_lane;
    return kg_format(p->arena, "%s %s", spell_type_of(p, value), notes->name);
}

/* `value`, fit to be assigned to a variable that is declared. */
static kg_expression spell_for(kg_printer *p, const kg_value *variable, const kg_value *value)
{
    if (kg_notes(p, variable)->is_vector)
        return (kg_expression){.text = kg_spell_vector(p, value), .binding = KG_BINDS_ATOM};
    return kg_spell_as(p, value, false);
}

static void share_variable(const kg_printer *p, const kg_value *value, const kg_value *with)
{
    kg_notes(p, value)->name = kg_notes(p, with)->name;
    kg_notes(p, value)->is_unsigned = kg_notes(p, with)->is_unsigned;
    kg_notes(p, value)->is_vector = kg_notes(p, with)->is_vector;
}

static const char *spell_assignment(const kg_printer *p, const char *target, kg_expression value)
{
    size_t length = strlen(target);
    bool updates = value.symbol && value.binding >= KG_BINDS_SUM &&
                   strncmp(value.text, target, length) == 0 &&
                   value.right == value.text + length + strlen(" + ");
    if (!updates)
        return kg_format(p->arena, "%s = %s", target, value.text);
    if (value.binding == KG_BINDS_SUM && strcmp(value.right, "1") == 0 && *target != '*')
        return kg_format(p->arena, "%s%s%s", target, value.symbol, value.symbol);
    return kg_format(p->arena, "%s %s= %s", target, value.symbol, value.right);
}

static void print_assignment(kg_printer *p, const char *target, kg_expression value)
{
    if (target != value.text)
        kg_print_line(p, "%s;", spell_assignment(p, target, value));
}

/* What is forgotten at the end of a block of statements. */
typedef struct scope {
    size_t names, quotes;
} scope;

static scope open_scope(kg_printer *p)
{
    p->depth++;
    return (scope){p->names.claimed.count, p->quoted.count};
}

static void close_scope(kg_printer *p, scope opened)
{
    p->depth--;
    kg_names_release(&p->names, opened.names);
    p->quoted.count = opened.quotes;
}

static void quote_yield(kg_printer *p, const kg_value *yield)
{
    if (kg_notes(p, yield)->is_inlined && kg_type_is_float(yield->type))
        kg_quote_source(p, yield->position);
}

/* ---- if ---- */

static bool assigns_result(const kg_printer *p, const kg_region *arm, size_t index)
{
    const kg_value *result = arm->owner->results.items[index];
    const kg_region *other = arm->owner->regions[1];
    if (kg_notes(p, result)->uses == 0)
        return kg_class(arm->yields.items[index]) != KG_CLASS_LEAF;
    return arm != other || kg_defining_region(other->yields.items[index]) == other;
}

static bool is_empty_arm(const kg_printer *p, const kg_region *arm)
{
    for (size_t i = 0; i < arm->yields.count; i++)
        if (assigns_result(p, arm, i))
            return false;
    return !arm->first;
}

static void print_arm(kg_printer *p, const kg_region *arm)
{
    scope inside = open_scope(p);
    kg_print_region(p, arm);
    for (size_t i = 0; i < arm->yields.count; i++) {
        const kg_value *result = arm->owner->results.items[i];
        const kg_value *yield = arm->yields.items[i];
        if (!assigns_result(p, arm, i))
            continue;
        quote_yield(p, yield);
        if (kg_notes(p, result)->name)
            print_assignment(p, kg_notes(p, result)->name, spell_for(p, result, yield));
        else if (kg_notes(p, yield)->is_vector)
            kg_print_line(p, "(void)%s;", kg_notes(p, yield)->name);
        else
            kg_print_line(p, "(void)(%s);", kg_spell_operand(p, yield).text);
    }
    close_scope(p, inside);
}

/* Whether `variable`, which an `if` around `result` has declared, still holds `value`. */
static bool already_holds(const kg_value *variable, const kg_value *value)
{
    return variable == value ||
           (variable->op == KG_OP_RESULT && variable->owner->op == KG_OP_IF &&
            variable->owner->regions[1]->yields.items[variable->imm] == value &&
            kg_class(value) == KG_CLASS_LEAF);
}

/* A result starts with what the second arm yields, if that is known before. */
static void declare_result(kg_printer *p, const kg_value *result)
{
    const kg_region *other = result->owner->regions[1];
    const kg_value *outer = kg_find_variable(p, result), *start = other->yields.items[result->imm];
    if (outer)
        share_variable(p, result, outer);
    const char *target = outer ? kg_notes(p, outer)->name : declare(p, result, false);
    if (assigns_result(p, other, result->imm)) {
        if (!outer)
            kg_print_line(p, "%s;", target);
    } else if (!outer || !already_holds(outer, start)) {
        kg_print_line(p, "%s = %s;", target, spell_for(p, result, start).text);
    }
}

static void print_if(kg_printer *p, const kg_value *branch)
{
    for (size_t i = 0; i < branch->results.count; i++)
        if (kg_notes(p, branch->results.items[i])->uses > 0)
            declare_result(p, branch->results.items[i]);
    bool is_inverted = is_empty_arm(p, branch->regions[0]);
    kg_print_line(p, "if (%s) {",
                  (is_inverted ? kg_spell_opposite : kg_spell_operand)(p, kg_arg(branch, 0)).text);
    print_arm(p, branch->regions[is_inverted]);
    if (!is_inverted && !is_empty_arm(p, branch->regions[1])) {
        kg_print_line(p, "} else {");
        print_arm(p, branch->regions[1]);
    }
    kg_print_line(p, "}");
}

/* ---- loop ---- */

static bool reads_any(const kg_printer *p, const kg_value *value, const kg_values *variables)
{
    const kg_value_notes *notes = kg_notes(p, value);
    for (size_t i = 0; notes->is_inlined && i < value->args.count; i++)
        if (reads_any(p, kg_arg(value, i), variables))
            return true;
    for (size_t i = 0; i < variables->count; i++)
        if (kg_notes(p, variables->items[i])->name == notes->name)
            return true;
    return false;
}

/* All variables change at once, so a value that reads an earlier one goes through a temporary. */
static void print_next_values(kg_printer *p, const kg_region *body, const kg_value *counter)
{
    size_t count = body->params.count;
    kg_values overwritten = {0};
    kg_expression *next = KG_NEW_ARRAY(p->arena, kg_expression, count);
    for (size_t i = 1; i < count; i++) {
        kg_value *param = body->params.items[i];
        if (kg_notes(p, body->yields.items[i])->name == kg_notes(p, param)->name ||
            param == counter)
            continue;
        next[i] = spell_for(p, param, body->yields.items[i]);
        if (reads_any(p, body->yields.items[i], &overwritten)) {
            const char *name = kg_names_claim(&p->names, "next");
            kg_print_line(p, "%s %s = %s;", spell_type_of(p, param), name, next[i].text);
            next[i] = (kg_expression){.text = name};
        }
        KG_PUSH(p->arena, overwritten, param);
    }
    for (size_t i = 1; i < count; i++) {
        quote_yield(p, body->yields.items[i]);
        if (next[i].text)
            print_assignment(p, kg_notes(p, body->params.items[i])->name, next[i]);
    }
}

static void declare_variable(kg_printer *p, const kg_value *param)
{
    const kg_value *result = param->owner->results.items[param->imm];
    const kg_value *outer = kg_find_variable(p, param);
    if (outer) {
        const kg_value *start = kg_arg(param->owner, param->imm);
        share_variable(p, param, outer);
        if (!already_holds(outer, start))
            print_assignment(p, kg_notes(p, param)->name, spell_for(p, param, start));
    } else {
        const char *declaration = declare(p, param, false);
        kg_print_line(p, "%s = %s;", declaration,
                      spell_for(p, param, kg_arg(param->owner, param->imm)).text);
    }
    share_variable(p, result, param);
    if (kg_notes(p, param)->uses + kg_notes(p, result)->uses == 0)
        kg_print_line(p, "(void)%s;", kg_notes(p, param)->name);
}

static bool is_fence(const kg_value *inst)
{
    return inst->op == KG_OP_FENCE;
}

/* A compiler may move a lock's critical section out of its loop. Where lanes run in step, the one
 * that holds the lock then waits there for the others for ever. */
static bool must_stay_whole(const kg_printer *p, const kg_value *loop)
{
    return kg_is_portable(p->dialect) && !p->target->architecture && kg_holds(loop, is_fence);
}

/* The test of `go`, or NULL if it always holds. */
static const char *declare_go(kg_printer *p, const kg_value *loop)
{
    if (kg_is_int(kg_arg(loop, 0), 1) && kg_is_int(loop->regions[0]->yields.items[0], 1))
        return NULL;
    const char *name = kg_names_claim(&p->names, "go");
    kg_print_line(p, "%sbool %s = %s;", must_stay_whole(p, loop) ? "volatile " : "", name,
                  kg_spell_operand(p, kg_arg(loop, 0)).text);
    return name;
}

static void print_loop_head(kg_printer *p, const kg_value *loop, const char *go)
{
    const kg_value *trip = loop->regions[0]->params.items[0];
    const kg_value *trips = loop->results.items[0];
    const kg_value *limit = kg_loop_limit(loop);
    bool has_limit = !kg_is_int(limit, -1);
    if (!has_limit && kg_notes(p, trip)->uses + kg_notes(p, trips)->uses == 0) {
        kg_print_line(p, "while (%s) {", go ? go : "true");
        return;
    }
    bool is_unsigned = has_limit ? kg_value_range(p->module, limit).low < 0 : trip->type != KG_I64;
    const char *start = kg_format(p->arena, "%s = 0", declare(p, trip, is_unsigned));
    share_variable(p, trips, trip);
    if (kg_notes(p, trips)->uses > 0) {
        kg_print_line(p, "%s;", start);
        start = "";
    }
    const char *name = kg_notes(p, trip)->name;
    const char *test = go ? go : "";
    if (has_limit)
        test = kg_format(p->arena, "%s%s%s < %s", test, go ? " && " : "", name,
                         kg_spell_as(p, limit, is_unsigned).text);
    kg_print_line(p, "for (%s; %s; %s++) {", start, test, name);
}

/* Whether the head of `loop` can compute `value`, given that it has `counter` as a trip left it. */
static bool is_known_to_head(const kg_printer *p, const kg_value *value, const kg_value *counter)
{
    if (!kg_notes(p, value)->is_inlined)
        return value == counter || !kg_is_inside(value, counter->owner);
    for (size_t i = 0; i < value->args.count; i++)
        if (!is_known_to_head(p, kg_arg(value, i), counter))
            return false;
    return value->op != KG_OP_LOAD;
}

/* The variable that the head of a loop that tests first can declare and step, or NULL. */
static const kg_value *find_counter(const kg_printer *p, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    for (size_t i = 1; kg_notes(p, loop)->tests_first && i < body->params.count; i++) {
        const kg_value *param = body->params.items[i];
        if (kg_reads_value(p, body->yields.items[0], param) &&
            kg_notes(p, loop->results.items[i])->uses == 0 &&
            is_known_to_head(p, body->yields.items[i], param))
            return param;
    }
    return NULL;
}

static void print_testing_head(kg_printer *p, const kg_value *loop, const kg_value *counter)
{
    const kg_values *yields = &loop->regions[0]->yields;
    if (!counter) {
        kg_print_line(p, "while (%s) {", kg_spell_operand(p, yields->items[0]).text);
        return;
    }
    const kg_value *test = yields->items[0], *next = yields->items[counter->imm];
    const char *first = kg_spell_operand(p, kg_arg(loop, counter->imm)).text;
    const char *declaration = declare(p, counter, test->op == KG_OP_ULT || test->op == KG_OP_ULE);
    const char *step = spell_assignment(p, kg_notes(p, counter)->name, kg_spell_operand(p, next));
    kg_print_line(p, "for (%s = %s; %s; %s) {", declaration, first, kg_spell_operand(p, test).text,
                  step);
}

static void print_loop(kg_printer *p, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    const kg_value *counter = find_counter(p, loop);
    bool tests_first = kg_notes(p, loop)->tests_first;
    for (size_t i = 1; i < body->params.count; i++)
        if (body->params.items[i] != counter)
            declare_variable(p, body->params.items[i]);
    const char *go = tests_first ? NULL : declare_go(p, loop);
    size_t names_before = p->names.claimed.count;
    if (tests_first)
        print_testing_head(p, loop, counter);
    else
        print_loop_head(p, loop, go);
    scope inside = open_scope(p);
    if (kg_notes(p, loop->results.items[0])->uses == 0)
        inside.names = names_before;
    kg_print_region(p, body);
    if (go && !kg_is_int(body->yields.items[0], 1))
        kg_print_line(p, "%s = %s;", go, kg_spell_operand(p, body->yields.items[0]).text);
    print_next_values(p, body, counter);
    close_scope(p, inside);
    kg_print_line(p, "}");
}

static const char *use_plain_routine(kg_printer *p, const char *name)
{
    return kg_use_routine(p, kg_find_routine(p->language, name, KG_VOID, KG_VOID), KG_VOID,
                          KG_VOID);
}

/* ptxas 13.0 takes a warp to be together after such a loop, though the lanes that won run ahead.
 * A user's own loop may be a lock, where waiting for the other lanes would hang. */
static void print_lock_free_loop(kg_printer *p, const kg_value *loop)
{
    const char *lanes = kg_names_claim(&p->names, "contenders");
    kg_print_line(p, "unsigned %s = %s();", lanes, use_plain_routine(p, "active_lanes"));
    print_loop(p, loop);
    kg_print_line(p, "%s(%s);", use_plain_routine(p, "rejoin"), lanes);
}

/* ---- Instructions ---- */

static void print_store(kg_printer *p, const kg_value *store)
{
    const char *cell = kg_spell_cell(p, store).text;
    kg_expression value = kg_spell_as(p, kg_arg(store, 1), false);
    if (store->flags & KG_VOLATILE)
        value.symbol = NULL;
    print_assignment(p, cell, value);
}

static void print_computation(kg_printer *p, const kg_value *inst)
{
    kg_expression value = kg_spell_instruction(p, inst);
    const kg_value_notes *notes = kg_notes(p, inst);
    const kg_value *variable = notes->uses > 0 ? kg_find_variable(p, inst) : NULL;
    if (variable) {
        share_variable(p, inst, variable);
        print_assignment(p, notes->name, value);
        return;
    }
    if (inst->op == KG_OP_FAULT && p->language->runs_whole_blocks)
        kg_print_line(p, "return %s;", value.text);
    else if (notes->uses == 0)
        kg_print_line(p, "%s;", value.text);
    else
        kg_print_line(p, "%s = %s;",
                      declare(p, inst, value.is_unsigned && !notes->is_read_as_signed), value.text);
}

static void print_statement(kg_printer *p, const kg_value *inst)
{
    if (inst->op == KG_OP_IF)
        print_if(p, inst);
    else if (kg_notes(p, inst)->is_lock_free &&
             kg_find_routine(p->language, "rejoin", KG_VOID, KG_VOID))
        print_lock_free_loop(p, inst);
    else if (inst->op == KG_OP_LOOP)
        print_loop(p, inst);
    else if (inst->op == KG_OP_STORE)
        print_store(p, inst);
    else
        print_computation(p, inst);
}

/* ---- A cpu's lanes ---- */

/* The statement as it is for one lane, in a loop that gathers its results into vectors. */
static void print_for_each_lane(kg_printer *p, kg_value *inst)
{
    kg_values results =
        kg_class(inst) == KG_CLASS_CONTROL ? inst->results : (kg_values){&inst, 1, 1};
    kg_value_notes *vectors = KG_NEW_ARRAY(p->arena, kg_value_notes, results.count);
    for (size_t i = 0; i < results.count; i++) {
        const kg_value *result = results.items[i];
        if (kg_notes(p, result)->uses > 0)
            kg_print_line(p, "%s = {0};", declare(p, result, false));
        vectors[i] = *kg_notes(p, result);
    }
    kg_print_line(p, "KG_EACH_LANE(%u) {", p->lanes);
    p->depth++;
    p->in_one_lane = true;
    print_statement(p, inst);
    for (size_t i = 0; i < results.count; i++) {
        const kg_value *result = results.items[i];
        if (vectors[i].name)
            kg_print_line(p, "%s[kg_lane] = %s%s;", vectors[i].name,
                          result->type == KG_BOOL ? "-" : "", kg_spell_as(p, result, false).text);
        *kg_notes(p, result) = vectors[i];
    }
    p->in_one_lane = false;
    p->depth--;
    kg_print_line(p, "}");
}

static void print_for_all_lanes(kg_printer *p, kg_value *inst)
{
    const char *text = kg_spell_vector_instruction(p, inst);
    if (!text)
        print_for_each_lane(p, inst);
    else if (kg_notes(p, inst)->uses == 0)
        kg_print_line(p, "%s;", text);
    else
        kg_print_line(p, "%s = %s;", declare(p, inst, false), text);
}

/* Arithmetic on indices has been moved about too much for its line to help. */
static bool is_worth_a_quote(const kg_value *inst)
{
    return !kg_op_is_pure(inst->op) || kg_type_is_float(inst->type);
}

void kg_print_region(kg_printer *p, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (!kg_notes(p, inst)->is_inlined && is_worth_a_quote(inst))
            kg_quote_source(p, inst->position);
        if (kg_print_run(p, inst))
            continue;
        if (!p->in_one_lane && kg_involves_lanes(p, inst))
            print_for_all_lanes(p, inst);
        else if (!kg_notes(p, inst)->is_inlined)
            print_statement(p, inst);
    }
}
