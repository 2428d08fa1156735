/* Prints a derivative: compiles its versions for a device that exists only as its limits, and hands
 * their plans to the printer of host code.
 *
 * The tuned version is what the library would compile for the example launch. The general one has
 * no block shape and no guards, so a launch that fails a guard still gets the right numbers.
 */
#include "runtime/diff.h"

#include "ad/rules.h"
#include "analysis/effects.h"
#include "host/host.h"
#include "ir/builder.h"
#include "lower/portable.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    COMMON_SHARED_BYTES = 48 * 1024,   /* what a block has without asking */
    LEAST_SHARED_LIMIT = 64 * 1024,    /* what it may ask for on any GPU since sm_70 */
    PORTABLE_SHARED_BYTES = 32 * 1024, /* what OpenCL promises */
    ROUTINES_SHARED_BYTES = 2 * 1024   /* for the printer's reductions */
};

#define SWITCH(id) ((kg_switches)1 << KG_SWITCH_##id)

/* Those that need neither a block shape nor an answer about the launch. */
static const kg_switches general_switches =
    SWITCH(HOIST) | SWITCH(COUNT_LOOPS) | SWITCH(UNROLL) | SWITCH(PROMOTE) | SWITCH(JOIN_BRANCHES) |
    SWITCH(FUSE) | SWITCH(PRUNE_BARRIERS) | SWITCH(ROTATE_LOOPS) | SWITCH(INVERT_PRODUCTS) |
    SWITCH(EXTREMA) | SWITCH(REFILL_TILES) | SWITCH(MERGE_ADDS);

#define ANY_SHAPE                                                                                  \
    .max_block_threads = 1024, .max_block = {1024, 1024, 64}, .max_grid = {INT32_MAX, 65535, 65535}

/* An H100, a cpu with AVX2, the least that OpenCL promises, and an Apple GPU. What is tuned for
 * them is right on any other. */
static const kg_target targets[] = {
    [KG_DIALECT_CUDA] = {KG_DIALECT_CUDA, 90, ANY_SHAPE, .max_shared_bytes = 227 * 1024,
                         .max_static_shared_bytes = COMMON_SHARED_BYTES, .processors = 132,
                         .processor_threads = 2048},
    [KG_DIALECT_C] = {KG_DIALECT_C, ANY_SHAPE, .max_shared_bytes = 227 * 1024,
                      .max_static_shared_bytes = 227 * 1024, .processors = 8, .vector_bytes = 32},
    [KG_DIALECT_OPENCL] = {KG_DIALECT_OPENCL, ANY_SHAPE, .max_shared_bytes = PORTABLE_SHARED_BYTES,
                           .max_static_shared_bytes = PORTABLE_SHARED_BYTES, .processors = 32,
                           .processor_threads = 2048, .lacks_warps = true},
    [KG_DIALECT_METAL] = {KG_APPLE_TARGET},
};

static const char *const target_names[] = {[KG_DIALECT_C] = "c",
                                           [KG_DIALECT_CUDA] = "cuda",
                                           [KG_DIALECT_OPENCL] = "opencl",
                                           [KG_DIALECT_METAL] = "metal"};

typedef struct printing {
    kg_kernel *kernel;
    const kg_diff *diff;
    kg_arena *arena;
    kg_target target; /* within the profile */
    kg_backend backend;
    kg_device device;
    kg_launch *launch;
    kg_host_request request;
    bool *is_given; /* by parameter: an example says what it is */
    kg_text text;
} printing;

/* ---- The request ---- */

kg_status kg_find_printed_target(const char *name, kg_target *out, kg_error **error)
{
    for (size_t i = 0; i < KG_LENGTH(targets); i++) {
        *out = targets[i];
        if (strcmp(name ? name : "cuda", target_names[i]) == 0)
            return KG_OK;
    }
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "no target is called `%s`; choose cuda, metal, opencl or c", name);
}

static kg_status set_option(printing *p, const char *option, kg_error **error)
{
    char name[32] = "";
    size_t length = strcspn(option, "=");
    if (!option[length])
        return kg_fail(error, KG_BAD_ARGUMENT, "the option `%s` has no value; write NAME=VALUE",
                       option);
    memcpy(name, option, length < sizeof name ? length : sizeof name - 1);
    if (strcmp(name, "name") != 0)
        return kg_launch_set_option(p->launch, name, option + length + 1, error);
    p->request.name = option + length + 1;
    return KG_OK;
}

static kg_status set_shape(printing *p, kg_error **error)
{
    const kg_diff *diff = p->diff;
    const uint32_t one[3] = {1, 1, 1}, *block = diff->block, *grid = diff->grid;
    bool has_block = block[0] || block[1] || block[2], has_grid = grid[0] || grid[1] || grid[2];
    if (has_grid && !(has_block && grid[0] && grid[1] && grid[2]))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "an example grid needs a block, and blocks along each axis; give both, or "
                       "leave the grid out");
    KG_TRY(
        kg_launch_set_shape(p->launch, grid, has_block ? block : one, diff->shared_bytes, error));
    p->launch->has_shape = has_block;
    return KG_OK;
}

static _Noreturn void refuse(const printing *p, size_t index, const char *fault, const char *remedy)
{
    kg_raise(p->arena, KG_BAD_ARGUMENT, kg_parameter_position(p->kernel, index), "`%s` %s; %s",
             p->kernel->parameters[index].name, fault, remedy);
}

/* The name has been checked. */
static size_t index_of(const printing *p, const char *name)
{
    size_t index = 0;
    kg_find_parameter(p->kernel, name, &index, NULL);
    return index;
}

static kg_status check_names(const printing *p, kg_error **error)
{
    const kg_diff *diff = p->diff;
    size_t index;
    for (const char *const *name = diff->of; name && *name; name++)
        KG_TRY(kg_find_parameter(p->kernel, *name, &index, error));
    for (const char *const *name = diff->wrt; name && *name; name++)
        KG_TRY(kg_find_parameter(p->kernel, *name, &index, error));
    for (const kg_example *each = diff->examples; each < diff->examples + diff->example_count;
         each++) {
        if (each->same_as)
            KG_TRY(kg_find_parameter(p->kernel, each->same_as, &index, error));
        KG_TRY(kg_find_parameter(p->kernel, each->name, &index, error));
        const kg_parameter *parameter = &p->kernel->parameters[index];
        if (!parameter->is_buffer)
            KG_TRY(parameter->dtype == KG_DTYPE_UINT64
                       ? kg_launch_set_uint(p->launch, each->name, (uint64_t)each->value, error)
                       : kg_launch_set_int(p->launch, each->name, each->value, error));
    }
    return KG_OK;
}

static void list_parameters(printing *p)
{
    const kg_kernel *kernel = p->kernel;
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        const kg_parameter *own = &kernel->parameters[i];
        uint32_t place = kernel->places[i];
        KG_PUSH(p->arena, p->request.parameters,
                (kg_host_parameter){own->name, own->dtype, place, i,
                                    own->is_buffer ? kernel->module->buffers.items[place]->size : 0,
                                    own->is_buffer, own->is_written,
                                    .is_built_in = own->is_optional && !own->is_written});
    }
    for (size_t i = 0; i < kernel->module->buffers.count; i++)
        p->request.has_dynamic_shared |= kernel->module->buffers.items[i]->is_dynamic;
}

static void join_buffers(const printing *p, size_t x, size_t y)
{
    kg_host_parameter *all = p->request.parameters.items;
    if (!all[x].is_buffer || !all[y].is_buffer || all[x].fixed_bytes || all[y].fixed_bytes)
        refuse(p, x, "cannot be another name of that", "join only pointers that the kernel takes");
    size_t first = all[x].same_as < all[y].same_as ? all[x].same_as : all[y].same_as;
    size_t second = all[x].same_as + all[y].same_as - first;
    if (all[first].dtype != all[second].dtype)
        refuse(p, x, "has another type than that", "pass it an array of its own");
    all[first].is_written |= all[second].is_written;
    if (!p->is_given[first])
        p->launch->sizes[all[first].place] = p->launch->sizes[all[second].place];
    p->is_given[first] |= p->is_given[second];
    for (size_t i = 0; i < p->request.parameters.count; i++)
        all[i].same_as = all[i].same_as == second ? first : all[i].same_as;
}

static void take_example(const printing *p, const kg_example *example)
{
    size_t index = index_of(p, example->name);
    kg_host_parameter *parameter = &p->request.parameters.items[index];
    p->is_given[index] = true;
    if (!parameter->is_buffer)
        return;
    if (example->value < 0 || example->value > INT64_C(1) << 44 ||
        (unsigned)example->dtype > KG_DTYPE_FLOAT64 || (example->is_null && parameter->fixed_bytes))
        refuse(p, index, "cannot have that length", "give the number of its elements");
    if (example->dtype != KG_DTYPE_UNKNOWN && p->kernel->parameters[index].takes_any_type)
        parameter->dtype = example->dtype;
    parameter->is_built_in = false;
    parameter->is_null = example->is_null;
    if (!parameter->fixed_bytes && !example->is_null)
        p->launch->sizes[parameter->place] =
            (uint64_t)example->value * kg_dtype_size(parameter->dtype);
}

static void take_examples(const printing *p)
{
    const kg_example *examples = p->diff->examples;
    for (size_t i = 0; i < p->diff->example_count; i++)
        if (!examples[i].same_as)
            take_example(p, &examples[i]);
    for (size_t i = 0; i < p->diff->example_count; i++)
        if (examples[i].same_as)
            join_buffers(p, index_of(p, examples[i].name), index_of(p, examples[i].same_as));
    for (size_t i = 0; i < p->kernel->parameter_count; i++) {
        if (!p->kernel->parameters[i].is_shared)
            continue;
        if (!p->is_given[i])
            refuse(p, i, "points to shared memory, whose size a printed file fixes",
                   kg_format(p->arena, "add %s=shared:BYTES", p->kernel->parameters[i].name));
        p->request.parameters.items[i].is_built_in = true;
    }
}

static bool holds_floats(const printing *p, size_t index)
{
    const kg_parameter *own = &p->kernel->parameters[index];
    bool found = kg_dtype_is_float(p->request.parameters.items[index].dtype);
    for (size_t i = 0; i < own->member_count; i++)
        found |= kg_dtype_is_float(own->members[i].dtype);
    return found;
}

static void mark(const printing *p, size_t index, bool is_source)
{
    kg_host_parameter *all = p->request.parameters.items, *first = &all[all[index].same_as];
    if (!kg_dtype_is_float(first->dtype) && first->dtype != KG_DTYPE_UNKNOWN)
        refuse(p, index,
               kg_format(p->arena, "is %s, which has no derivative", kg_dtype_name(first->dtype)),
               "name floating-point parameters only");
    if (!is_source && !first->is_buffer)
        refuse(p, index, "is a scalar, which is no output of the launch", "name a buffer");
    *(is_source ? &first->is_source : &first->is_sink) = true;
    first->is_built_in = false;
}

static bool is_input(const printing *p, size_t index)
{
    const kg_host_parameter *parameter = &p->request.parameters.items[index];
    if (!parameter->is_buffer)
        return true;
    bool is_read = false;
    KG_WALK (inst, p->kernel->module->functions.items[0]->body)
        is_read |= kg_reads_memory(inst) && inst->buffer->id == parameter->place;
    return is_read && !parameter->is_built_in;
}

/* A backward kernel of the user's may leave out some seeds and gradients. */
static bool is_offered(const printing *p, size_t index, bool is_source)
{
    const kg_module *module = p->kernel->module;
    return !module->backward || !p->request.is_reverse ||
           kg_own_backward_serves(module, p->kernel->parameters[index].name, is_source);
}

static void mark_all(const printing *p, const char *const *names, bool are_sources)
{
    size_t count = 0;
    for (; names && names[count]; count++)
        mark(p, index_of(p, names[count]), are_sources);
    for (size_t i = 0; !names && i < p->kernel->parameter_count; i++) {
        if (holds_floats(p, i) && is_offered(p, i, are_sources) &&
            (are_sources ? is_input(p, i) : p->kernel->parameters[i].is_written)) {
            mark(p, i, are_sources);
            count++;
        }
    }
    if (count == 0)
        kg_raise(p->arena, KG_BAD_ARGUMENT, p->request.position,
                 "`%s` has no floating-point %s to differentiate; if a pointer to void or char "
                 "holds floats, give an example array for it",
                 p->request.kernel, are_sources ? "input" : "output");
}

/* ---- The versions ---- */

static void describe_variant(const printing *p, bool is_tuned, kg_switches switches)
{
    kg_variant *variant = memset(p->launch->variant, 0, kg_variant_size(p->kernel));
    size_t shared = p->diff->shared_bytes;
    bool is_tight = kg_is_portable(p->target.dialect) || p->launch->options.settings.is_apple;
    size_t usual = is_tight ? PORTABLE_SHARED_BYTES / 4 : COMMON_SHARED_BYTES;
    if (shared < usual && (!is_tuned || shared == 0))
        shared = usual;
    variant->mode = p->request.is_reverse ? KG_MODE_GRAD : KG_MODE_JVP;
    variant->switches = p->launch->options.switches = switches;
    variant->shared_bytes = p->request.has_dynamic_shared ? (uint32_t)shared : 0;
    if (is_tuned)
        memcpy(variant->block, p->diff->block, sizeof variant->block);
    for (size_t i = 0; i < p->kernel->parameter_count; i++) {
        const kg_host_parameter *own = &p->request.parameters.items[i];
        variant->usages[i] = (kg_usage){.same_as = (uint32_t)own->same_as,
                                        .dtype = (uint8_t)own->dtype,
                                        .is_null = is_tuned && own->is_null,
                                        .is_unset = own->is_built_in,
                                        .is_aligned = is_tuned,
                                        .is_source = own->is_source,
                                        .is_sink = own->is_sink};
    }
}

static kg_host_version compile_version(printing *p, const char *label, bool is_tuned,
                                       kg_switches switches)
{
    describe_variant(p, is_tuned, switches);
    kg_program program = {.device = &p->device, .variant = p->launch->variant, .arena = p->arena};
    kg_plan *plan = program.plan = kg_specialise(p->arena, p->launch, program.variant);
    kg_run_passes(&program, p->launch, NULL);
    kg_plan_finish(plan);
    kg_arena_clear(plan->module->scratch);
    for (size_t i = 0; !is_tuned && i < plan->allocations.count; i++)
        plan->allocations.items[i].buffer->is_aligned = false;
    return (kg_host_version){label, plan, .shared_bytes = program.variant->shared_bytes};
}

static size_t count_instructions(const kg_plan *plan)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->module->functions.count; i++)
        count += kg_region_size(plan->module->functions.items[i]->body);
    return count;
}

/* The best code often counts on a row's length, on sizes that fill their blocks, or on a small
 * grid. The launches that differ in that get a version of their own, which is nearly as fast. */
static void add_tuned_versions(printing *p, kg_switches switches)
{
    describe_variant(p, true, switches);
    kg_guess_launch(p->arena, p->launch, p->is_given);
    kg_host_version tuned = compile_version(p, "tuned", true, switches);
    KG_PUSH(p->arena, p->request.versions, tuned);
    kg_roughen_launch(p->arena, p->launch);
    kg_host_version flexible =
        compile_version(p, "flexible", true, switches & ~SWITCH(ROWS) & ~SWITCH(SPLIT_LOOP));
    const kg_launch *rough = p->launch;
    if (count_instructions(flexible.plan) == count_instructions(tuned.plan))
        flexible.sample = (kg_launch_facts){
            rough->scalars, rough->sizes, {rough->grid[0], rough->grid[1], rough->grid[2]}};
    KG_PUSH(p->arena, p->request.versions, flexible);
}

static kg_function *copy_for_pocl(const kg_function *kernel)
{
    kg_function *copy = kg_clone_function(kernel, kernel->name);
    kernel->module->functions.count--; /* it is no part of the plan */
    memcpy(copy->block, kernel->block, sizeof copy->block);
    return kg_lower_to_one_barrier(copy, &(kg_target){.wants_one_barrier = true}) ? copy : NULL;
}

static void print(void *data)
{
    printing *p = data;
    kg_switches switches = kg_allowed_switches(&p->launch->options);
    p->is_given = KG_NEW_ARRAY(p->arena, bool, p->kernel->parameter_count);
    list_parameters(p);
    take_examples(p);
    mark_all(p, p->diff->of, false);
    mark_all(p, p->diff->wrt, true);
    if (p->launch->has_shape)
        add_tuned_versions(p, switches);
    if (!kg_is_portable(p->target.dialect)) {
        p->backend.target.max_shared_bytes = LEAST_SHARED_LIMIT - ROUTINES_SHARED_BYTES;
        p->backend.target.max_static_shared_bytes = COMMON_SHARED_BYTES - ROUTINES_SHARED_BYTES;
    }
    kg_host_version general = compile_version(p, "general", false, switches & general_switches);
    KG_PUSH(p->arena, p->request.versions, general);
    p->request.workspace = p->launch->options.workspace;
    p->request.copy_for_pocl = p->target.dialect == KG_DIALECT_OPENCL ? copy_for_pocl : NULL;
    kg_print_host_file(&p->text, &p->request);
}

static kg_status set_up_and_print(printing *p, kg_error **error)
{
    const kg_diff *diff = p->diff;
    KG_TRY(kg_find_printed_target(diff->target, &p->backend.target, error));
    snprintf(p->backend.name, sizeof p->backend.name, "%s",
             target_names[p->backend.target.dialect]);
    KG_TRY(kg_launch_create(p->kernel, &p->device, &p->launch, error));
    p->launch->options.trusts_indices = true;
    p->request = (kg_host_request){kg_kernel_name(p->kernel), kg_kernel_name(p->kernel),
                                   p->kernel->module->functions.items[0]->position, &p->target,
                                   .is_reverse = !diff->is_forward};
    for (const char *const *option = diff->options; option && *option; option++)
        KG_TRY(set_option(p, *option, error));
    p->target = kg_launch_target(p->launch);
    KG_TRY(set_shape(p, error));
    KG_TRY(check_names(p, error));
    return kg_arena_guard(p->arena, print, p, error);
}

kg_status kg_kernel_diff(kg_kernel *kernel, const kg_diff *diff, char **out, kg_error **error)
{
    *out = NULL;
    if (!kernel || !diff || (diff->example_count && !diff->examples))
        return kg_fail(error, KG_BAD_ARGUMENT, "printing needs a kernel and a request; pass both");
    kg_arena *arena = kg_arena_create();
    if (!arena)
        return kg_fail_memory(error);
    printing p = {kernel, diff, arena, .text = {.arena = arena}};
    p.device.backend = &p.backend;
    atomic_init(&p.device.references, 1); /* which is never given up */
    kg_status status = set_up_and_print(&p, error);
    if (status == KG_OK)
        *out = strdup(p.text.data);
    kg_launch_destroy(p.launch);
    kg_arena_destroy(arena);
    return status == KG_OK && !*out ? kg_fail_memory(error) : status;
}

void kg_string_destroy(char *string)
{
    free(string);
}
