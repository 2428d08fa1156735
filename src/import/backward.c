/* A backward kernel of the user's. It is translated into the kernel's module with inputs of its
 * own, and each of those is then matched by name: `x` is the kernel's, `d_x` its derivative, and
 * `x_before` a copy of its initial contents. */
#include "import/marks.h"
#include "import/signature.h"

#include <string.h>

/* The function that `name` means in the mark's scope. Its name is NULL if the module has none. */
static kg_spelling look_up(const kg_importer *importer, const kg_mark *mark, const char *name)
{
    kg_mark asking = {.subject = name, .scope = mark->scope};
    kg_spelling best = {0};
    KG_EACH_FUNCTION(function, importer->source)
    {
        kg_spelling found = kg_spell(importer->arena, function);
        if (kg_mark_means(importer->arena, &asking, found.name) &&
            (!best.name || strlen(found.name) > strlen(best.name)))
            best = found;
    }
    return best;
}

/* The mark may reach the kernel through `using`, which the symbols do not show. */
static void refuse_doubt(const kg_importer *importer, const kg_mark *mark, const char *kernel)
{
    if (kg_kernel_name_matches(mark->subject, kernel) &&
        !look_up(importer, mark, mark->subject).name)
        kg_raise(importer->arena, KG_BAD_SOURCE, mark->position,
                 "`%s` here may or may not be `%s`; write the kernel's name with its namespaces",
                 mark->subject, kernel);
}

const kg_mark *kg_find_pairing(const kg_importer *importer, const kg_marks *marks)
{
    kg_arena *arena = importer->arena;
    const kg_mark *found = NULL;
    for (const kg_mark *mark = marks->items; mark < marks->items + marks->count; mark++) {
        kg_spelling kernel = kg_spell(arena, importer->kernel);
        if (mark->kind != KG_BACKWARD_MARK || !kg_mark_may_mean(arena, mark, kernel.name))
            continue;
        if (strchr(mark->subject, '<'))
            kg_raise(arena, KG_UNSUPPORTED, mark->position,
                     "a backward kernel is paired with a whole template; leave out the arguments");
        if (!kg_mark_means(arena, mark, kernel.name)) {
            refuse_doubt(importer, mark, kernel.name);
            continue;
        }
        if (found)
            kg_raise(arena, KG_BAD_SOURCE, mark->position,
                     "`%s` has two backward kernels; remove one", mark->subject);
        found = mark;
    }
    return found;
}

const char *kg_backward_kernel_name(const kg_importer *importer, const kg_mark *mark)
{
    const char *arguments = kg_spell(importer->arena, importer->kernel).template_arguments;
    if (strchr(mark->rule, '<'))
        return mark->rule;
    kg_spelling found = look_up(importer, mark, mark->rule);
    if (found.name && !*found.template_arguments)
        return found.name;
    return kg_format(importer->arena, "%s%s", found.name ? found.name : mark->rule, arguments);
}

void kg_declare_backward_arguments(kg_importer *second, const kg_mark *mark)
{
    if (!mark->arguments) {
        kg_declare_arguments(second);
        return;
    }
    kg_strings names = kg_strings_split(second->arena, mark->arguments, "\", ");
    kg_variables variables = kg_function_variables(second, second->kernel);
    unsigned count = LLVMCountParams(second->kernel);
    if (names.count != count || variables.count < count)
        kg_raise(second->arena, KG_BAD_SOURCE, mark->position,
                 "`%s` takes %u arguments, but %zu are listed; give a name for each", mark->rule,
                 count, names.count);
    for (unsigned i = 0; i < count; i++)
        kg_declare_argument(second, i,
                            (kg_variable){names.items[i], variables.items[i].type, mark->position});
}

/* ---- Matching the inputs ---- */

typedef struct joiner {
    const kg_importer *importer;
    kg_module *module;
    kg_function *backward;
    int parameter_count;
} joiner;

typedef struct input {
    const char *name;
    kg_dtype dtype;
    kg_position position;
    kg_value *leaf;
    kg_buffer *buffer;
} input;

static input describe(const kg_module *module, kg_value *leaf)
{
    kg_buffer *buffer = leaf->buffer;
    if (buffer)
        return (input){buffer->name, buffer->dtype, buffer->position, leaf, buffer};
    const kg_scalar *scalar = &module->scalars.items[leaf->imm];
    return (input){scalar->name, scalar->dtype, scalar->position, leaf, NULL};
}

/* The kernel's input that is `name` without this prefix and suffix. It has no leaf if none is. */
static input find_input(const joiner *j, const char *name, const char *prefix, const char *suffix)
{
    for (size_t i = 0; i < j->importer->inputs.count; i++) {
        input own = describe(j->module, j->importer->inputs.items[i]);
        if (strcmp(name, kg_format(j->module->arena, "%s%s%s", prefix, own.name, suffix)) == 0)
            return own;
    }
    return (input){0};
}

static void require_type(const joiner *j, input given, input own, bool is_buffer)
{
    if (given.dtype != own.dtype || (given.buffer != NULL) != is_buffer)
        kg_raise(j->module->arena, KG_BAD_SOURCE, given.position,
                 "`%s` of the backward kernel `%s` does not fit the kernel's `%s`; make it %s %s",
                 given.name, j->backward->name, own.name,
                 is_buffer ? "a pointer to" : "a scalar of type", kg_dtype_name(own.dtype));
}

static void refuse_writes(const joiner *j, input given)
{
    KG_WALK (inst, j->backward->body)
        if (kg_writes_memory(inst) && inst->buffer == given.buffer)
            kg_raise(j->module->arena, KG_BAD_SOURCE, inst->position,
                     "the backward kernel `%s` writes `%s`, which must stay as the kernel left it; "
                     "write only to derivatives",
                     j->backward->name, given.name);
}

static void share_input(const joiner *j, input given, input own)
{
    require_type(j, given, own, own.buffer != NULL);
    refuse_writes(j, given);
    kg_replace(given.leaf, own.leaf);
    KG_WALK (inst, j->backward->body)
        if (given.buffer && inst->buffer == given.buffer)
            inst->buffer = own.buffer;
    if (given.buffer)
        given.buffer->parameter = -1;
}

static void derive_input(const joiner *j, input given, input own, kg_role role)
{
    require_type(j, given, own, true);
    for (size_t i = 0; i < j->module->buffers.count; i++)
        if (j->module->buffers.items[i]->role == role &&
            strcmp(j->module->buffers.items[i]->name, given.name) == 0)
            kg_raise(j->module->arena, KG_BAD_SOURCE, given.position,
                     "`%s` is listed twice; name it once", given.name);
    if (role == KG_ROLE_INTERNAL)
        refuse_writes(j, given);
    given.buffer->role = role;
    given.buffer->origin = own.buffer;
    given.buffer->parameter = -1;
}

static void add_variable(joiner *j, input given)
{
    refuse_writes(j, given);
    given.buffer->parameter = j->parameter_count++;
}

static void match_input(joiner *j, input given)
{
    input same = find_input(j, given.name, "", ""), primal = find_input(j, given.name, "d_", "");
    input later = find_input(j, given.name, "", "_before");
    bool is_float = kg_dtype_is_float(primal.dtype) || primal.dtype == KG_DTYPE_UNKNOWN;
    if (same.leaf)
        share_input(j, given, same);
    else if (primal.leaf && is_float)
        derive_input(j, given, primal, KG_ROLE_SHADOW);
    else if (primal.leaf && strchr(primal.name, '.')) /* a size in an accessor, or the like */
        share_input(j, given, primal);
    else if (later.buffer)
        derive_input(j, given, later, KG_ROLE_INTERNAL);
    else if (given.buffer && given.buffer->size > 0) /* a variable that only this kernel uses */
        add_variable(j, given);
    else
        kg_raise(
            j->module->arena, KG_BAD_SOURCE, given.position,
            "`%s` of the backward kernel `%s` is none of the kernel's parameters, nor d_NAME or "
            "NAME_before for one; rename it, or list the arguments as the third part of "
            "KG_BACKWARD_KERNEL",
            given.name, j->backward->name);
}

void kg_join_backward(const kg_importer *importer, const kg_importer *second, kg_function *backward)
{
    kg_module *module = importer->module;
    joiner j = {importer, module, backward, (int)importer->inputs.count};
    size_t scalars = 0;
    for (size_t i = 0; i < second->inputs.count; i++) {
        match_input(&j, describe(module, second->inputs.items[i]));
        scalars += !second->inputs.items[i]->buffer;
    }
    kg_resolve_region(backward->body);
    module->scalars.count -= scalars;
    module->functions.count--;
    module->backward = backward;
}
