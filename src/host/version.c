/* The host functions of one version: the test of its assumptions, and a function for each phase. */
#include "host/version.h"

#include "ir/shape.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static const kg_wide most_elements = (kg_wide)1 << 44; /* as kg_check_arrays has it */

const char *kg_claim_local(kg_version_writer *v, const char *wish)
{
    return kg_names_claim(&v->locals, wish);
}

const char *kg_spell_bytes(const kg_version_writer *v, const kg_buffer *buffer)
{
    for (size_t i = 0; i < v->plan->allocations.count; i++)
        if (v->plan->allocations.items[i].buffer == buffer)
            return kg_spell_quantity(v->conditions, v->plan->allocations.items[i].bytes);
    return kg_format(v->w->arena, "%" PRIu64, buffer->size);
}

/* ---- What the caller provides ---- */

static const char *spell_field(const kg_writer *w, const char *name)
{
    return kg_format(w->arena, "launch->%s", name);
}

static const kg_host_argument *find_argument(const kg_writer *w, bool is_buffer, int64_t place)
{
    const kg_host_argument *argument = w->arguments.items;
    for (; argument->parameter->is_buffer != is_buffer || argument->parameter->place != place;
         argument++)
        assert(argument + 1 < w->arguments.items + w->arguments.count);
    return argument;
}

static void define_scalar_fact(const kg_version_writer *v, const kg_quantity *fact)
{
    const kg_host_argument *argument = find_argument(v->w, false, fact->imm);
    kg_type type = kg_dtype_type(argument->parameter->dtype);
    const char *source = spell_field(v->w, argument->name);
    if (kg_type_dtype(type) != argument->parameter->dtype)
        source = kg_format(v->w->arena, "(int%u_t)%s", kg_type_bits(type), source);
    kg_wide high = kg_type_mask(type) >> 1;
    kg_define_fact(v->conditions, fact, 1, argument->name, source, (kg_interval){-high - 1, high});
}

static void define_fact(const kg_version_writer *v, const kg_quantity *fact)
{
    static const char *const names[] = {"grid_x", "grid_y", "grid_z"};
    const kg_writer *w = v->w;
    if (fact->kind == KG_SCALAR_VALUE) {
        define_scalar_fact(v, fact);
    } else if (fact->kind == KG_GRID_BLOCKS) {
        kg_define_fact(v->conditions, fact, 1, names[fact->imm],
                       kg_format(w->arena, "launch->grid_dim.%c", "xyz"[fact->imm]),
                       (kg_interval){kg_serves_any_launch(v->plan->module) ? 0 : 1,
                                     w->request->target->max_grid[fact->imm]});
    } else {
        const kg_host_argument *argument = find_argument(w, true, fact->imm);
        const kg_host_parameter *parameter = argument->parameter;
        uint64_t scale = argument->count ? kg_dtype_size(parameter->dtype) : parameter->fixed_bytes;
        kg_define_fact(v->conditions, fact, (int64_t)scale, argument->count,
                       argument->count ? spell_field(w, argument->count) : NULL,
                       (kg_interval){0, most_elements});
    }
}

static void bind_argument(const kg_version_writer *v, const kg_host_argument *argument)
{
    const kg_plan *plan = v->plan;
    const kg_host_parameter *parameter = argument->parameter;
    (parameter->is_buffer ? v->buffers : v->scalars)[parameter->place] =
        spell_field(v->w, argument->name);
    if (plan->given[argument->index])
        v->buffers[plan->given[argument->index]->id] = argument->given;
    if (plan->wanted[argument->index])
        v->buffers[plan->wanted[argument->index]->id] = argument->wanted;
    if (plan->scalar_tangents[argument->index])
        v->scalars[plan->scalar_tangents[argument->index]->imm] = argument->given;
}

/* ---- Functions ---- */

/* Starts a function's body, which is written before the variables that it turns out to need. */
static kg_text *open_body(kg_version_writer *v)
{
    kg_writer *w = v->w;
    kg_text *outer = w->out;
    w->out = KG_NEW(w->arena, kg_text);
    w->out->arena = w->arena;
    kg_text_print(w->out, "%s", "");
    w->depth++;
    v->locals = kg_names_copy(&w->names);
    return outer;
}

static bool mentions_word(const char *code, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = strstr(code, word); at; at = strstr(at + length, word))
        if (at > code && strchr(" ()", at[-1]) && strchr(",)-}", at[length]))
            return true;
    return false;
}

static void close_body(kg_version_writer *v, kg_text *outer, kg_strings parameters)
{
    kg_writer *w = v->w;
    const char *body = w->out->data;
    w->out = outer;
    kg_strings facts = kg_take_mentioned_facts(v->conditions);
    if (facts.count)
        kg_write_list(w, "const kg_wide ", facts, ",", ";");
    for (size_t i = 0; i < parameters.count; i++)
        if (!mentions_word(body, parameters.items[i]))
            kg_write_line(w, "(void)%s;", parameters.items[i]);
    w->depth--;
    kg_text_print(w->out, "%s}\n", body);
}

/* What a GPU must allow a block, where that is more than every GPU does; else 0. */
static uint64_t needed_shared_bytes(const kg_version_writer *v)
{
    const kg_target *target = v->w->request->target;
    uint64_t dynamic = 0;
    for (size_t i = 0; v->w->is_cuda && i < v->plan->module->functions.count; i++)
        if (v->plan->module->functions.items[i]->dynamic_bytes > dynamic)
            dynamic = v->plan->module->functions.items[i]->dynamic_bytes;
    uint64_t total = dynamic ? dynamic + target->max_static_shared_bytes : 0;
    return total < target->max_shared_bytes ? total : target->max_shared_bytes;
}

static kg_strings list_assumptions(const kg_version_writer *v)
{
    const kg_writer *w = v->w;
    const uint32_t *block = v->plan->module->block;
    kg_strings tests = {0};
    kg_add_string(w, &tests, "kg_has_shape(launch->block_dim, %u, %u, %u)", block[0], block[1],
                  block[2]);
    kg_add_string(w, &tests, "kg_volume(launch->grid_dim) > 0");
    if (needed_shared_bytes(v))
        kg_add_string(w, &tests,
                      "kg_device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) >= %" PRIu64,
                      needed_shared_bytes(v));
    for (size_t i = 0; i < w->arguments.count; i++) {
        const kg_host_argument *argument = &w->arguments.items[i];
        const char *pointer = spell_field(w, argument->name);
        if (argument->parameter->is_null)
            kg_add_string(w, &tests, "!%s", pointer);
        else if (argument->parameter->is_buffer)
            kg_add_string(w, &tests, w->is_cuda ? "kg_is_aligned(%s)" : "%s", pointer);
    }
    return tests;
}

static void write_fit(kg_version_writer *v)
{
    kg_writer *w = v->w;
    kg_write_line(w, "\n/* What the %s kernels take for granted. */", v->version->label);
    kg_write_line(w, "static bool %s_fits_%s(const %s_launch *launch)\n{", w->name,
                  v->version->label, w->name);
    kg_text *outer = open_body(v);
    kg_strings tests = list_assumptions(v), conditions = kg_spell_conditions(v->conditions);
    for (size_t i = 0; i < conditions.count; i++)
        KG_PUSH(w->arena, tests, conditions.items[i]);
    kg_write_list(w, "return ", tests, " &&", ";");
    close_body(v, outer, (kg_strings){0});
}

static void write_phase(kg_version_writer *v, kg_phase phase)
{
    kg_writer *w = v->w;
    bool keeps = w->request->is_reverse && phase == KG_FORWARD;
    kg_strings parameters = {0}, names = {0};
    kg_add_string(w, &parameters, "kg_call *call");
    kg_add_string(w, &parameters, "%s%s_launch *launch", keeps ? "" : "const ", w->name);
    if (kg_takes_derivatives(w, phase)) {
        kg_list_derivatives(w, &parameters, true);
        kg_list_derivatives(w, &names, false);
    }
    kg_write_line(w, "%s", "");
    kg_write_list(w,
                  kg_format(w->arena, "static void %s_%s_%s(", w->name, kg_phase_name(w, phase),
                            v->version->label),
                  parameters, ",", ")\n{");
    kg_text *outer = open_body(v);
    if (keeps)
        kg_write_line(w, "launch->kept.version = %td;", v->version - w->request->versions.items);
    if (phase == KG_FORWARD && kg_serves_any_launch(v->plan->module) &&
        w->request->versions.count > 1)
        kg_text_print(w->out,
                      "#ifdef KG_TUNED_ONLY\n"
                      "    kg_fail(call, \"this launch does not pass %s_fits_tuned\");\n#endif\n",
                      w->name);
    kg_write_steps(v, phase);
    close_body(v, outer, names);
}

static kg_version_writer start_version(kg_writer *w, const kg_host_version *version)
{
    const kg_module *module = version->plan->module;
    const kg_quantities *q = module->quantities;
    kg_version_writer v = {w,
                           version,
                           version->plan,
                           kg_conditions_create(w->arena, q),
                           KG_NEW_ARRAY(w->arena, const char *, module->buffers.count),
                           .scalars = KG_NEW_ARRAY(w->arena, const char *, module->scalars.count)};
    for (size_t i = 0; i < q->fact_count; i++)
        define_fact(&v, q->all.items[i]);
    for (size_t i = 0; i < w->arguments.count; i++)
        bind_argument(&v, &w->arguments.items[i]);
    kg_assume_guards(v.conditions);
    return v;
}

bool kg_version_is_needless(kg_writer *w, const kg_host_version *version,
                            const kg_host_version *first)
{
    kg_conditions *own = start_version(w, version).conditions,
                  *earlier = start_version(w, first).conditions;
    if (strcmp(kg_join_strings(w, kg_spell_conditions(own), " ", " "),
               kg_join_strings(w, kg_spell_conditions(earlier), " ", " ")) == 0)
        return true;
    return version->sample.sizes && kg_conditions_admit(earlier, &version->sample);
}

void kg_write_version(kg_writer *w, const kg_host_version *version)
{
    kg_version_writer v = start_version(w, version);
    if (!kg_serves_any_launch(version->plan->module))
        write_fit(&v);
    else if (kg_spell_conditions(v.conditions).count > 0)
        kg_raise(w->arena, KG_INTERNAL_ERROR, w->request->position,
                 "the general version of this kernel has a guard; please report this");
    for (kg_phase phase = KG_FORWARD; phase <= (kg_phase)w->request->is_reverse; phase++)
        write_phase(&v, phase);
    w->needs_128_bits |= v.conditions->needs_128_bits;
}
