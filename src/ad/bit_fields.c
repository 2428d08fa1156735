/* Rebuilds the route of a float's bits with float operations, from its end backwards.
 *
 * Each byte is traced through casts, shifts and masks to its origin. If the origins are a float,
 * that is the answer. If they are selects, shuffles, loads, results or loop variables that act
 * alike, a float twin is put beside them, and its operands are fields in their turn. Anything else
 * is cast from its bits, which is right, and which kg_check_float_bits judges afterwards. The
 * integer route stays, for its other users or for dead code removal.
 */
#include "ad/bit_fields.h"

#include "analysis/effects.h"
#include "analysis/offsets.h"

enum { MAX_SIGN_CHANGES = 8, TWINS_PER_VALUE = 16, SIGN = 0x80 };

typedef struct twin {
    kg_field field;
    kg_value *value;
    struct twin *next;
} twin;

/* An operand of a twin that has yet to be built. */
typedef struct gap {
    kg_field field;
    kg_builder at;
    kg_values *operands;
    size_t index;
} gap;

struct kg_field_builder {
    const kg_bit_flow *flow;
    kg_module *module;
    kg_map twins; /* by the origin of the lowest byte */
    size_t twins_left;
    KG_VECTOR(gap) gaps;
};

kg_field kg_field_of(kg_value *value, unsigned first, kg_type type, bool is_number)
{
    kg_field field = {.type = type, .is_number = is_number};
    for (unsigned i = 0; i < kg_type_size(type); i++)
        field.bytes[i] = (kg_byte){value, first + i};
    return field;
}

kg_field_builder *kg_field_builder_create(const kg_bit_flow *flow)
{
    kg_field_builder *fields = KG_NEW(flow->module->scratch, kg_field_builder);
    *fields = (kg_field_builder){.flow = flow,
                                 .module = flow->module,
                                 .twins = {.module = flow->module},
                                 .twins_left = (size_t)TWINS_PER_VALUE * flow->value_count};
    return fields;
}

static unsigned size_of(const kg_field *field)
{
    return kg_type_size(field->type);
}

/* ---- Origins ---- */

static unsigned possible_in(const kg_field_builder *f, const kg_value *value, unsigned index)
{
    return f->flow->possible[value->id] >> 8 * index & 0xff;
}

static bool is_zero(const kg_field_builder *f, kg_byte byte)
{
    return possible_in(f, byte.value, byte.index) == 0;
}

/* The same byte in an operand, or one without a value. */
static kg_byte step_back(const kg_field_builder *f, kg_byte byte)
{
    const kg_value *inst = byte.value;
    int shift = 0;
    if (inst->op == KG_OP_BITCAST || (inst->op >= KG_OP_SEXT && inst->op <= KG_OP_TRUNC) ||
        (kg_is_constant_shift(inst, &shift) && shift % 8 == 0)) {
        kg_byte source = {kg_arg(inst, 0), byte.index - (unsigned)(shift / 8)};
        return source.index < kg_type_bits(source.value->type) / 8 ? source : (kg_byte){0};
    }
    for (size_t i = 0; kg_is_bitwise(f->flow, inst) && i < 2; i++) {
        const kg_value *other = kg_arg(inst, 1 - i);
        unsigned bits = possible_in(f, other, byte.index);
        if (inst->op == KG_OP_AND ? kg_is_const(other) && bits == 0xff : bits == 0)
            return (kg_byte){kg_arg(inst, i), byte.index};
    }
    return (kg_byte){0};
}

static kg_byte find_origin(const kg_field_builder *f, kg_byte byte)
{
    while (!is_zero(f, byte)) {
        kg_byte earlier = step_back(f, byte);
        if (!earlier.value)
            break;
        byte = earlier;
    }
    return byte;
}

/* How many bytes from `first` on are neighbours in one value. */
static unsigned run_length(const kg_field *field, unsigned first)
{
    unsigned length = 1;
    const kg_byte *bytes = &field->bytes[first];
    while (first + length < size_of(field) && bytes[length].value == bytes->value &&
           bytes[length].index == bytes->index + length)
        length++;
    return length;
}

static bool is_one_run(const kg_field *field)
{
    return run_length(field, 0) == size_of(field);
}

static bool carries(const kg_field_builder *f, const kg_field *field)
{
    for (unsigned i = 0; i < size_of(field); i++)
        if (f->flow->carried[field->bytes[i].value->id] && !is_zero(f, field->bytes[i]))
            return true;
    return false;
}

/* The last of the origins, if all lie near each other in one region with nothing between them that
 * changes what they load. Else NULL. */
static kg_value *find_last_origin(const kg_field *field)
{
    for (unsigned first = 0; first < size_of(field); first++) {
        unsigned seen = 0;
        kg_value *inst = field->bytes[first].value;
        const kg_buffer *buffer = inst->buffer;
        for (int steps = 0; inst && steps < KG_MAX_FIELD_SPAN; steps++, inst = inst->next) {
            if (buffer && kg_may_change(inst, buffer))
                break;
            for (unsigned i = 0; i < size_of(field); i++)
                seen += field->bytes[i].value == inst;
            if (seen == size_of(field))
                return inst;
        }
    }
    return NULL;
}

/* Whether all origins have one op, owner and buffer, and share operands `first` to `last`. */
static bool act_alike(const kg_field *field, size_t first, size_t last)
{
    const kg_value *model = field->bytes[0].value;
    for (unsigned i = 0; i < size_of(field); i++) {
        const kg_value *origin = field->bytes[i].value;
        if (origin->op != model->op || origin->owner != model->owner ||
            origin->buffer != model->buffer)
            return false;
        for (size_t j = first; j <= last; j++)
            if (kg_arg(origin, j) != kg_arg(model, j))
                return false;
    }
    return true;
}

static bool are_alike(const kg_field *field)
{
    return act_alike(field, 1, 0);
}

/* ---- Twins ---- */

static void add_gap(kg_field_builder *f, kg_field field, kg_builder at, kg_values *operands,
                    size_t index)
{
    KG_PUSH(f->module->scratch, f->gaps, (gap){field, at, operands, index});
}

/* Operand `index` of `user` is to be the same bytes of that operand of each origin. */
static void add_operand_gap(kg_field_builder *f, kg_field field, size_t of_origin, kg_value *user,
                            size_t index)
{
    for (unsigned i = 0; i < size_of(&field); i++)
        field.bytes[i].value = kg_arg(field.bytes[i].value, of_origin);
    add_gap(f, field, kg_builder_before(f->module, user), &user->args, index);
}

/* For origins that are projections: the same bytes of what `list` has at their places. */
static kg_field look_up(kg_field field, const kg_values *list)
{
    for (unsigned i = 0; i < size_of(&field); i++)
        field.bytes[i].value = list->items[field.bytes[i].value->imm];
    return field;
}

static kg_value *build_select_twin(kg_field_builder *f, const kg_field *field)
{
    kg_value *model = field->bytes[0].value, *undefined = kg_undef(f->module, field->type);
    bool is_select = model->op == KG_OP_SELECT;
    kg_value *last = act_alike(field, 0, !is_select) ? find_last_origin(field) : NULL;
    if (!last)
        return NULL;
    kg_builder b = kg_builder_after(f->module, last);
    kg_value *condition =
        is_select ? kg_arg(model, 0) : kg_build2(&b, KG_OP_EQ, model, kg_arg(model, 0));
    kg_value *select = kg_build_select(&b, condition, undefined, undefined);
    add_operand_gap(f, *field, is_select, select, 1);
    add_operand_gap(f, *field, is_select + 1, select, 2);
    return select;
}

static kg_value *build_shuffle_twin(kg_field_builder *f, const kg_field *field)
{
    kg_value *last = act_alike(field, 1, 3) ? find_last_origin(field) : NULL;
    if (!last)
        return NULL;
    kg_builder b = kg_builder_after(f->module, last);
    kg_value *shuffle = kg_build(&b, last->op, field->type, last->args.count, last->args.items);
    add_operand_gap(f, *field, 0, shuffle, 0);
    return shuffle;
}

static bool are_adjacent_in_memory(const kg_field *field)
{
    kg_byte first = field->bytes[0];
    unsigned size = size_of(field);
    for (unsigned i = 0; i < size_of(field); i++) {
        int64_t distance;
        if (!kg_offset_distance(kg_arg(first.value, 0), kg_arg(field->bytes[i].value, 0),
                                &distance) ||
            distance + field->bytes[i].index != first.index + i)
            return false;
    }
    return first.index % size == 0 &&
           (kg_type_size(first.value->type) >= size ||
            kg_known_low_zeros(kg_arg(first.value, 0)) >= (unsigned)__builtin_ctz(size));
}

static kg_value *build_load_twin(kg_field_builder *f, const kg_field *field)
{
    kg_value *last =
        are_alike(field) && are_adjacent_in_memory(field) ? find_last_origin(field) : NULL;
    if (!last)
        return NULL;
    kg_builder b = kg_builder_after(f->module, last);
    kg_byte first = field->bytes[0];
    kg_value *offset = kg_build_unwrapped_int(&b, KG_OP_ADD, kg_arg(first.value, 0), first.index);
    kg_value *load = kg_build_load(&b, field->type, last->buffer, offset);
    load->flags = last->flags;
    return load;
}

static kg_value *build_projection_twin(kg_field_builder *f, const kg_field *field)
{
    kg_value *control = field->bytes[0].value->owner;
    for (unsigned i = 0; i < size_of(field); i++)
        if (control->op == KG_OP_LOOP && field->bytes[i].value->imm == 0)
            return NULL;
    if (!are_alike(field))
        return NULL;
    kg_value *undefined = kg_undef(f->module, field->type);
    kg_value *added = control->op == KG_OP_LOOP
                          ? kg_loop_add_variable(f->module, control, undefined)
                          : kg_if_add_result(f->module, control, undefined, undefined);
    if (control->op == KG_OP_LOOP)
        add_gap(f, look_up(*field, &control->args), kg_builder_before(f->module, control),
                &control->args, added->imm);
    KG_FOR_EACH_REGION (inner, control)
        add_gap(f, look_up(*field, &inner->yields), kg_builder_at_end(f->module, inner),
                &inner->yields, added->imm);
    return added;
}

static kg_value *build_twin(kg_field_builder *f, const kg_field *field)
{
    kg_op op = field->bytes[0].value->op;
    if (op == KG_OP_SELECT || (op >= KG_OP_SMIN && op <= KG_OP_UMAX))
        return build_select_twin(f, field);
    if (kg_op_is_shuffle(op))
        return build_shuffle_twin(f, field);
    if (op == KG_OP_LOAD)
        return build_load_twin(f, field);
    return op == KG_OP_PARAM || op == KG_OP_RESULT ? build_projection_twin(f, field) : NULL;
}

static bool same_field(const kg_field *x, const kg_field *y)
{
    for (unsigned i = 0; i < size_of(x); i++)
        if (x->bytes[i].value != y->bytes[i].value || x->bytes[i].index != y->bytes[i].index)
            return false;
    return x->type == y->type && x->is_number == y->is_number;
}

/* NULL where the origins have none. */
static kg_value *find_twin(kg_field_builder *f, const kg_field *field)
{
    const kg_value *key = field->bytes[0].value;
    if (key->op == KG_OP_RESULT && key->owner->op == KG_OP_LOOP && are_alike(field)) {
        kg_field inside = look_up(*field, &key->owner->regions[0]->params);
        const kg_value *variable = find_twin(f, &inside);
        return variable ? kg_loop_final(variable) : NULL;
    }
    twin *earlier = kg_map_get(&f->twins, key);
    for (const twin *known = earlier; known; known = known->next)
        if (same_field(&known->field, field))
            return known->value;
    kg_value *value = f->twins_left ? build_twin(f, field) : NULL;
    if (!value)
        return NULL;
    f->twins_left--;
    value->name = key->name;
    twin *added = KG_NEW(f->module->scratch, twin);
    *added = (twin){*field, value, earlier};
    kg_map_set(&f->twins, key, added);
    return value;
}

/* ---- Floats from other floats ---- */

static kg_value *build_float(kg_field_builder *f, kg_builder *b, kg_field field, int depth);

static kg_value *build_bits(kg_builder *b, kg_byte first, kg_type type)
{
    kg_value *bits = kg_build_convert(
        b, KG_OP_BITCAST, kg_integer_type(kg_type_size(first.value->type)), first.value);
    return kg_build_resize(b, type, kg_build2_int(b, KG_OP_LSHR, bits, 8 * first.index), false);
}

/* `op` is what is done to the sign of `number`, with the top bit of `other`. */
static kg_value *build_sign_change(kg_builder *b, kg_op op, kg_value *number, kg_byte other)
{
    kg_type type = number->type;
    number = kg_build_convert(b, KG_OP_FCONVERT, type == KG_F64 ? type : KG_F32, number);
    kg_value *changed = op == KG_OP_XOR ? number : kg_build1(b, KG_OP_FABS, number);
    if (op != KG_OP_AND) {
        kg_value *is_set = kg_build2_int(b, KG_OP_NE, build_bits(b, other, KG_I8), 0);
        changed = kg_build_select(b, is_set, kg_build1(b, KG_OP_FNEG, changed), number);
    }
    return kg_build_convert(b, KG_OP_FCONVERT, type, changed);
}

/* NULL unless the top byte comes from clearing, setting or flipping its top bit. */
static kg_value *follow_sign(kg_field_builder *f, kg_builder *b, kg_field field, int depth)
{
    kg_byte *top = &field.bytes[size_of(&field) - 1];
    const kg_value *inst = top->value;
    for (size_t i = 0; kg_is_bitwise(f->flow, inst) && i < 2; i++) {
        kg_byte other = {kg_arg(inst, 1 - i), top->index};
        unsigned bits = possible_in(f, other.value, other.index);
        if (inst->op == KG_OP_AND ? !kg_is_const(other.value) || bits != SIGN - 1 : bits != SIGN)
            continue;
        top->value = kg_arg(inst, i);
        return build_sign_change(b, inst->op, build_float(f, b, field, depth + 1), other);
    }
    return NULL;
}

/* NULL unless the field is an f32 whose low half is zero, which makes its high half a bf16. */
static kg_value *follow_widening(kg_field_builder *f, kg_builder *b, kg_field field, int depth)
{
    if (field.type != KG_F32 || !is_zero(f, field.bytes[0]) || !is_zero(f, field.bytes[1]))
        return NULL;
    field.type = KG_BF16;
    field.bytes[0] = field.bytes[2];
    field.bytes[1] = field.bytes[3];
    return kg_build_convert(b, KG_OP_FCONVERT, KG_F32, build_float(f, b, field, depth + 1));
}

static kg_value *build_from_bits(kg_builder *b, const kg_field *field)
{
    kg_type type = kg_integer_type(size_of(field));
    kg_value *bits = kg_zero(b->module, type);
    for (unsigned i = 0, length; i < kg_type_size(type); i += length) {
        length = run_length(field, i);
        kg_value *run = kg_build2_int(b, KG_OP_AND, build_bits(b, field->bytes[i], type),
                                      (int64_t)(UINT64_MAX >> (64 - 8 * length)));
        bits = kg_build2(b, KG_OP_OR, bits, kg_build2_int(b, KG_OP_SHL, run, 8 * i));
    }
    return kg_build_convert(b, KG_OP_BITCAST, field->type, bits);
}

/* Whether `byte` brings no derivative, but for that of `own`, under a mask. */
static bool is_filler(const kg_field_builder *f, kg_byte byte, kg_byte own)
{
    const kg_value *inst = byte.value;
    if (is_zero(f, byte) || !f->flow->carried[inst->id])
        return true;
    for (size_t i = 0; (inst->op == KG_OP_AND || inst->op == KG_OP_OR) && i < 2; i++)
        if (!f->flow->carried[kg_arg(inst, 1 - i)->id])
            return is_filler(f, find_origin(f, (kg_byte){kg_arg(inst, i), byte.index}), own);
    return inst == own.value && byte.index == own.index;
}

/* The f32 that the field is, but for some of the low 16 bits; or NULL. */
static kg_value *find_rounded(const kg_field_builder *f, const kg_field *field)
{
    unsigned low = size_of(field) - 2;
    kg_value *number = field->bytes[low].value;
    if ((field->type != KG_F32 && field->type != KG_BF16) || number->type != KG_F32 ||
        field->bytes[low].index != 2 || run_length(field, low) != 2)
        return NULL;
    for (unsigned i = 0; i < low; i++)
        if (!is_filler(f, field->bytes[i], (kg_byte){number, i}))
            return NULL;
    return number;
}

/* The field's bits with the derivative of `number`, as after any other rounding. */
static kg_value *build_rounded(kg_builder *b, const kg_field *field, kg_value *number)
{
    kg_value *bits = kg_build1(b, KG_OP_STOP, build_from_bits(b, field));
    kg_value *value = kg_build_convert(b, KG_OP_FCONVERT, KG_F32, bits);
    kg_value *zero = kg_build2(b, KG_OP_FSUB, kg_build1(b, KG_OP_STOP, number), number);
    kg_value *is_finite = kg_build2_float(b, KG_OP_FEQ, zero, 0);
    value = kg_build_select(b, is_finite, kg_build2(b, KG_OP_FSUB, value, zero), value);
    return kg_build_convert(b, KG_OP_FCONVERT, field->type, value);
}

/* Other memory may hold a pair of bf16 where it says f32. */
static bool is_callers_float(const kg_value *value)
{
    return value->op == KG_OP_LOAD && value->buffer->space == KG_GLOBAL &&
           value->buffer->dtype == KG_DTYPE_FLOAT32 && !kg_is_untyped(value->buffer);
}

static kg_value *build_float(kg_field_builder *f, kg_builder *b, kg_field field, int depth)
{
    kg_field origins = field;
    for (unsigned i = 0; i < size_of(&field); i++)
        origins.bytes[i] = find_origin(f, field.bytes[i]);
    if (is_one_run(&origins) && origins.bytes[0].value->type == field.type)
        return origins.bytes[0].value;
    if (!kg_type_is_float(field.type) || !carries(f, &origins))
        return build_from_bits(b, &field);
    bool may_compute = field.is_number && depth < MAX_SIGN_CHANGES;
    kg_value *found = may_compute ? follow_widening(f, b, origins, depth) : NULL;
    if (!found && may_compute)
        found = follow_sign(f, b, origins, depth);
    kg_value *rounded = may_compute && !found ? find_rounded(f, &origins) : NULL;
    if (!found && !(rounded && is_callers_float(rounded)))
        found = find_twin(f, &origins);
    if (!found && rounded)
        found = build_rounded(b, &field, rounded);
    return found ? found : build_from_bits(b, &field);
}

kg_value *kg_build_field(kg_field_builder *fields, kg_builder *b, kg_field field)
{
    kg_value *value = build_float(fields, b, field, 0);
    while (fields->gaps.count) {
        gap next = fields->gaps.items[--fields->gaps.count];
        kg_value *operand = build_float(fields, &next.at, next.field, 0);
        next.operands->items[next.index] = operand;
    }
    return value;
}
