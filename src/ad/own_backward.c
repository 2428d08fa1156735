/* A kernel with a backward kernel of the user's: the plan only provides that kernel's buffers.
 *
 * The importer has matched its parameters. The derivative of `x` is a shadow called d_x, and a copy
 * of its initial contents is an internal buffer. A shadow starts as the seed or as zeros, and what
 * the backward kernel leaves in it is the gradient. */
#include "ad/rules.h"
#include "analysis/effects.h"

#include <string.h>

typedef struct pairing {
    kg_plan *plan;
    kg_module *module;
    const kg_request *request;
    const kg_function *backward;
    const uint8_t *forward_uses, *backward_uses;
    size_t buffer_count; /* before any is added */
} pairing;

/* A parameter of the kernel. */
typedef struct subject {
    const char *name;
    int parameter;
    kg_buffer *buffer; /* NULL for a scalar */
    const kg_quantity *bytes;
} subject;

static kg_buffer *find_shadow(const kg_module *module, size_t buffer_count, const char *name)
{
    for (size_t i = 0; i < buffer_count; i++) {
        kg_buffer *buffer = module->buffers.items[i];
        if (buffer->role == KG_ROLE_SHADOW && strcmp(buffer->name + strlen("d_"), name) == 0)
            return buffer;
    }
    return NULL;
}

bool kg_own_backward_serves(const kg_module *module, const char *name, bool is_gradient)
{
    const kg_buffer *shadow = find_shadow(module, module->buffers.count, name);
    KG_WALK (inst, module->backward->body)
        if (shadow && inst->buffer == shadow && (!is_gradient || kg_writes_memory(inst)))
            return true;
    return false;
}

static kg_value *address_of(const pairing *p, kg_buffer *buffer)
{
    return kg_leaf(p->module, KG_OP_ADDRESS, KG_I64, 0, buffer);
}

static void check_request(const pairing *p, subject x, const kg_buffer *shadow)
{
    bool is_written = x.buffer && p->forward_uses[x.buffer->id] & KG_WRITTEN;
    if (p->request->sinks[x.parameter] && (!shadow || !is_written))
        kg_raise(p->module->arena, KG_UNSUPPORTED, p->backward->position,
                 is_written ? "`%s` has a seed, but the backward kernel `%s` takes none; leave the "
                              "seed out, or add the parameter d_%s"
                            : "`%s` has a seed for the backward kernel `%s`, but the kernel does "
                              "not write %s; leave the seed out",
                 x.name, p->backward->name, x.name);
    if (p->request->sources[x.parameter] && !(shadow && p->backward_uses[shadow->id] & KG_WRITTEN))
        kg_raise(p->module->arena, KG_UNSUPPORTED, p->backward->position,
                 "the backward kernel `%s` gives no gradient by `%s`; leave that one out, or write "
                 "it to a parameter d_%s",
                 p->backward->name, x.name, x.name);
}

static kg_buffer *add_seed(const pairing *p, subject x)
{
    kg_buffer *seed = kg_plan_add_buffer(p->plan, kg_format(p->module->arena, "d_%s_in", x.name),
                                         KG_ROLE_SHADOW, x.buffer->dtype, KG_FROM_CALLER, x.bytes);
    seed->origin = x.buffer;
    return seed;
}

static void provide_shadow(const pairing *p, subject x)
{
    kg_plan *plan = p->plan;
    kg_buffer *shadow = find_shadow(p->module, p->buffer_count, x.name);
    check_request(p, x, shadow);
    if (!shadow)
        return;
    bool is_seeded = x.buffer && p->request->sinks[x.parameter],
         is_wanted = p->request->sources[x.parameter];
    bool is_seed_itself = is_seeded && !(p->backward_uses[shadow->id] & KG_WRITTEN);
    shadow->dtype = x.buffer ? x.buffer->dtype : shadow->dtype;
    shadow->is_aligned = x.buffer != NULL;
    kg_plan_provide(plan, shadow, is_wanted || is_seed_itself ? KG_FROM_CALLER : KG_TEMPORARY,
                    x.bytes);
    plan->wanted[x.parameter] = is_wanted ? shadow : NULL;
    plan->given[x.parameter] = is_seed_itself ? shadow : is_seeded ? add_seed(p, x) : NULL;
    if (!is_seeded)
        kg_plan_zero(plan, KG_BACKWARD, shadow);
    else if (!is_seed_itself)
        kg_plan_copy(plan, KG_BACKWARD, shadow, plan->given[x.parameter]);
}

/* A printed file learns only at the launch that `origin` is null. */
static void share_nullness(const pairing *p, kg_buffer *buffer)
{
    kg_builder b = kg_builder_at_start(p->module, p->backward->body);
    kg_value *null = kg_zero(p->module, KG_I64), *own = address_of(p, buffer);
    kg_value *is_null = kg_build2(&b, KG_OP_EQ, address_of(p, buffer->origin), null);
    kg_interpose(p->module->backward, own, kg_build_select(&b, is_null, null, own));
}

/* Specialising has replaced the address of a buffer that is null, or that is another one. */
static void follow_binding(const pairing *p, kg_buffer *buffer)
{
    kg_buffer *origin = buffer->origin ? buffer->origin : buffer;
    kg_value *bound = kg_resolve(address_of(p, origin));
    if (kg_is_const(bound))
        kg_replace(address_of(p, buffer), bound);
    else if (bound->buffer != origin)
        kg_raise(p->module->arena, KG_UNSUPPORTED, p->backward->position,
                 "`%s` and `%s` are one buffer, but the backward kernel `%s` takes them as two; "
                 "pass a copy",
                 bound->buffer->name, origin->name, p->backward->name);
    else if (buffer->origin)
        share_nullness(p, buffer);
}

static void provide_for_buffer(const pairing *p, kg_buffer *buffer)
{
    kg_plan *plan = p->plan;
    if (buffer->role == KG_ROLE_INTERNAL) {
        kg_plan_provide(plan, buffer, KG_KEPT, kg_plan_bytes(plan, buffer->origin));
        kg_plan_copy(plan, KG_FORWARD, buffer, buffer->origin);
    } else if (buffer->parameter >= 0) {
        provide_shadow(
            p, (subject){buffer->name, buffer->parameter, buffer, kg_plan_bytes(plan, buffer)});
    }
}

void kg_plan_own_backward(kg_plan *plan, const kg_request *request)
{
    kg_module *module = plan->module;
    kg_function *kernel = module->functions.items[0], *backward = module->backward;
    pairing p = {plan,
                 module,
                 request,
                 backward,
                 kg_buffer_uses(module, kernel->body),
                 kg_buffer_uses(module, backward->body),
                 module->buffers.count};
    for (size_t i = 0; i < p.buffer_count; i++)
        if (module->buffers.items[i]->space == KG_GLOBAL)
            follow_binding(&p, module->buffers.items[i]);
    kg_resolve_region(backward->body);
    for (size_t i = 0; i < p.buffer_count; i++)
        provide_for_buffer(&p, module->buffers.items[i]);
    for (size_t i = 0; i < module->scalars.count; i++) {
        const kg_scalar *scalar = &module->scalars.items[i];
        const kg_quantity *bytes =
            kg_number(module->quantities, (int64_t)kg_dtype_size(scalar->dtype));
        if (scalar->parameter >= 0)
            provide_shadow(&p, (subject){scalar->name, scalar->parameter, NULL, bytes});
    }
    kg_plan_launch(plan, KG_FORWARD, kernel);
    kg_plan_launch(plan, KG_BACKWARD, backward);
}
