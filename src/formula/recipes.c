/* From a call's arguments to a signature, and from that to a schedule. */
#include "formula/recipes.h"

#include "formula/passes.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RECIPES = 32 }; /* in one list; planning again takes under a millisecond */

/* ---- Arguments ---- */

static kg_status refuse_name(const kg_statement *s, const char *name, const char *fault,
                             kg_error **error)
{
    char names[512] = "none";
    for (size_t i = 0, length = 0; i < s->operands.count && length < sizeof names; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                                   s->operands.items[i].name);
    return kg_fail(error, KG_BAD_ARGUMENT, "the operand `%s` %s; give each of these once: %s", name,
                   fault, names);
}

static bool has_name(const kg_nodes *nodes, const char *name)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (strcmp(nodes->items[i]->name, name) == 0)
            return true;
    return false;
}

static kg_status take_operand(const kg_statement *s, const kg_operand *given, size_t position,
                              kg_arguments *arguments, kg_error **error)
{
    const char *name = given->name ? given->name : "";
    size_t i = 0;
    while (i < s->operands.count && strcmp(s->operands.items[i].name, name) != 0)
        i++;
    if (i == s->operands.count && has_name(&s->indices, name))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "`%s` is an index of the formula; for a number in a subscript, write `$%s`",
                       name, name);
    if (i == s->operands.count || arguments->positions[i] != SIZE_MAX)
        return refuse_name(
            s, name, i < s->operands.count ? "is given twice" : "is not in the formula", error);
    arguments->positions[i] = position;
    arguments->slots[i] = given->array;
    arguments->numbers[i] = given->array ? 0 : given->number;
    return KG_OK;
}

kg_status kg_take_operands(const kg_formula *formula, const kg_operand *operands, size_t count,
                           kg_arguments *arguments, kg_error **error)
{
    *arguments = (kg_arguments){0};
    if (!formula || (count && !operands))
        return kg_fail(error, KG_BAD_ARGUMENT, "the formula or its operands are NULL; pass both");
    const kg_statement *s = &formula->statement;
    for (size_t i = 0; i < s->operands.count; i++)
        arguments->positions[i] = SIZE_MAX;
    for (size_t i = 0; i < count; i++)
        KG_TRY(take_operand(s, &operands[i], i, arguments, error));
    for (size_t i = 0; i < s->operands.count; i++)
        if (arguments->positions[i] == SIZE_MAX)
            return refuse_name(s, s->operands.items[i].name, "is missing", error);
    for (size_t i = 0; i < s->results.count && s->assignment != KG_DEFINE; i++)
        arguments->slots[KG_RESULT_SLOTS + i] = arguments->slots[s->results.items[i]->which];
    return KG_OK;
}

static kg_fact array_fact(const kg_arguments *arguments, int slot)
{
    const kg_array *array = arguments->slots[slot];
    int first = KG_RESULT_SLOTS, end = slot < KG_RESULT_SLOTS ? KG_SEED_SLOTS : slot;
    while (first < end &&
           (!arguments->slots[first] || arguments->slots[first]->storage != array->storage))
        first++;
    first = first < end ? first : slot;
    kg_alignment alignment = array->offset == 0                     ? KG_AT_START
                             : array->offset % KG_RUN_ELEMENTS == 0 ? KG_AT_RUN
                                                                    : KG_ANYWHERE;
    kg_fact fact = {(int16_t)slot,
                    (int16_t)first,
                    (uint8_t)alignment,
                    arguments->is_blank[slot],
                    .dtype = array->layout.dtype,
                    (int64_t)array->layout.rank,
                    (int64_t)array->storage->count};
    for (size_t axis = 0; axis < array->layout.rank; axis++) {
        fact.shape[axis] = array->layout.shape[axis];
        fact.strides[axis] = array->layout.strides[axis];
    }
    return fact;
}

void kg_sign_call(const kg_formula *formula, const kg_arguments *arguments, kg_signature *signature)
{
    const kg_statement *s = &formula->statement;
    signature->count = 0;
    signature->numbers = arguments->numbers;
    for (int slot = 0; slot < KG_OWN_SLOTS; slot++) {
        if (arguments->slots[slot]) {
            signature->facts[signature->count++] = array_fact(arguments, slot);
            /* A library knows no tangents. */
            signature->allows_blas &= !arguments->slots[slot]->storage->tangent_count;
        } else if (slot < (int)s->operands.count) {
            double number = arguments->numbers[slot];
            signature->facts[signature->count++] =
                (kg_fact){(int16_t)slot, .is_number = true, kg_is_whole_number(number),
                          .number = s->operands.items[slot].sets_shape ? number : 0};
        }
    }
}

/* ---- Planning ---- */

static const char *slot_name(const kg_problem *p, int slot, bool is_gradient)
{
    const kg_statement *s = p->s;
    if (slot < KG_RESULT_SLOTS)
        return s->operands.items[slot].name;
    if (slot >= KG_GRADIENT_SLOTS)
        return kg_format(p->schedule->arena, "d_%s",
                         s->operands.items[slot - KG_GRADIENT_SLOTS].name);
    const char *name = s->results.items[(slot - KG_RESULT_SLOTS) % KG_MOST_RESULTS]->name;
    return is_gradient ? kg_format(p->schedule->arena, "d_%s", name) : name;
}

static void take_fact(kg_problem *p, const kg_fact *fact, bool is_gradient)
{
    kg_layout layout = {(kg_dtype)fact->dtype, .rank = (size_t)fact->rank};
    memcpy(layout.shape, fact->shape, sizeof layout.shape);
    memcpy(layout.strides, fact->strides, sizeof layout.strides);
    kg_view *view =
        kg_view_create(p->schedule, slot_name(p, fact->slot, is_gradient), fact->slot, &layout);
    view->storage = fact->storage;
    view->alignment = fact->alignment;
    view->storage_count = fact->storage_count;
    p->schedule->has_large_storage |= fact->storage_count >= KG_LARGE_COUNT;
    p->is_blank[fact->storage] |= fact->is_blank;
    p->views[fact->slot] = view;
}

typedef struct planning {
    kg_recipe *recipe;
    const kg_recipe *value;
    const kg_signature *signature;
} planning;

static size_t signature_bytes(const kg_signature *signature)
{
    return offsetof(kg_signature, facts) + signature->count * sizeof(kg_fact);
}

static void plan(void *data)
{
    const planning *job = data;
    const kg_signature *signature = job->signature;
    kg_recipe *recipe = job->recipe;
    kg_problem *p = &recipe->problem;
    kg_arena *arena = recipe->schedule.arena;
    recipe->signature = KG_NEW(arena, kg_signature);
    memcpy(recipe->signature, signature, signature_bytes(signature));
    p->schedule = &recipe->schedule;
    p->work = kg_arena_scratch(arena);
    p->blas_backend = signature->allows_blas ? signature->device->backend : NULL;
    p->is_blank = KG_NEW_ARRAY(arena, bool, KG_OWN_SLOTS);
    memset((void *)p->views, 0, sizeof p->views);
    for (size_t i = 0; i < signature->count; i++)
        if (!signature->facts[i].is_number)
            take_fact(p, &signature->facts[i], job->value != NULL);
    memcpy(p->numbers, signature->numbers, sizeof p->numbers);
    if (job->value) {
        kg_place_accesses(p);
        kg_schedule_gradient(p);
    } else {
        kg_pose_problem(p);
        if (p->target)
            kg_schedule_value(p);
    }
    kg_arena_clear(kg_arena_scratch(p->work));
    kg_arena_clear(p->work);
}

kg_status kg_recipe_create(kg_formula *formula, const kg_recipe *value,
                           const kg_signature *signature, const kg_target *target, kg_recipe **out,
                           kg_error **error)
{
    kg_recipe *recipe = calloc(1, sizeof *recipe);
    kg_arena *arena = recipe ? kg_arena_create() : NULL;
    if (!arena) {
        free(recipe);
        return kg_fail_memory(error);
    }
    recipe->schedule = (kg_schedule){arena, .first_slot = KG_OWN_SLOTS};
    recipe->problem = (kg_problem){&formula->statement, .shelf = &formula->shelf, target,
                                   .is_saving = signature->is_saving};
    if (value) {
        recipe->problem = value->problem;
        recipe->schedule.first_slot += (int)value->schedule.arrays.count;
        recipe->schedule.has_large_storage = value->schedule.has_large_storage;
    }
    kg_status status = kg_arena_guard(arena, plan, &(planning){recipe, value, signature}, error);
    if (status != KG_OK) {
        kg_recipe_destroy(recipe);
        return status;
    }
    recipe->device = signature->device ? kg_device_retain(signature->device) : NULL;
    *out = recipe;
    return KG_OK;
}

void kg_recipe_destroy(kg_recipe *recipe)
{
    while (recipe) {
        kg_recipe *next = recipe->next;
        kg_recipe_destroy(recipe->gradients);
        kg_schedule_destroy(&recipe->schedule);
        kg_device_destroy(recipe->device);
        free(recipe);
        recipe = next;
    }
}

static void forget_old(kg_recipe **link)
{
    for (size_t count = 0; *link; count++) {
        kg_recipe *recipe = *link;
        if (count < MOST_RECIPES || recipe->users) {
            link = &recipe->next;
            continue;
        }
        *link = recipe->next;
        recipe->next = NULL;
        kg_recipe_destroy(recipe);
    }
}

kg_status kg_find_recipe(kg_formula *formula, kg_recipe *value, const kg_signature *signature,
                         kg_recipe **out, kg_error **error)
{
    kg_recipe **list = value ? &value->gradients : &formula->recipes, **link = list;
    while (*link && memcmp((*link)->signature, signature, signature_bytes(signature)) != 0)
        link = &(*link)->next;
    bool is_new = !*link;
    if (is_new) {
        KG_TRY(kg_recipe_create(formula, value, signature, &signature->device->backend->target, out,
                                error));
    } else {
        *out = *link;
        *link = (*out)->next;
    }
    (*out)->next = *list;
    *list = *out;
    if (is_new)
        forget_old(list);
    return KG_OK;
}
