/* Lays a shared tile out again for the way in which its inner loops read it.
 *
 * Each thread reads along a line of the tile as a loop runs. Lines are stored one after the other,
 * so that a thread's reads join into 16-byte ones, with 16 bytes between them, so that the lines of
 * neighbouring threads start in different banks.
 */
#include "analysis/linear.h"
#include "opt/opt.h"

enum { WORD = 4, GAP = 16, SHORTEST_LINE = 8 };

/* offset = row * `row_bytes` + column * 4, before. */
typedef struct layout {
    int64_t row_bytes;
    bool runs_along_rows; /* the loops step from row to row, so rows and columns change places */
} layout;

static int64_t magnitude(const kg_term *term)
{
    return __builtin_llabs(term->factor->imm);
}

static bool has_plain_terms(const kg_linear *form)
{
    for (size_t i = 0; i < form->count; i++) {
        const kg_term *term = &form->terms[i];
        if (term->factor->kind != KG_NUMBER || term->factor->imm % WORD != 0 ||
            term->variable->span.high->kind != KG_NUMBER ||
            (term->variable->kind != KG_THREAD_PIECE && term->variable->kind != KG_TRIP))
            return false;
    }
    return form->constant->kind == KG_NUMBER && form->constant->imm % WORD == 0;
}

/* What a load asks for; no `row_bytes` if it is content. */
static layout wish_of(const kg_indices *indices, const kg_value *load, const kg_linear *form)
{
    const kg_value *loop = kg_enclosing_loop(load->parent);
    int64_t step = 0, apart = 0;
    bool differs_by_lane = false;
    for (size_t i = 0; i < form->count; i++) {
        const kg_term *term = &form->terms[i];
        if (loop && term->variable->loop == loop &&
            term->variable->span.high->imm + 1 >= SHORTEST_LINE)
            step = magnitude(term);
        if (term->variable->kind == KG_THREAD_PIECE && (!apart || magnitude(term) < apart))
            apart = magnitude(term);
        differs_by_lane |= kg_variable_group(indices, term->variable) == KG_THREAD;
    }
    if (step == WORD && differs_by_lane && apart % (2 * GAP) == 0)
        return (layout){apart, false};
    bool are_few_lines = !differs_by_lane || indices->module->block[0] < KG_WARP_THREADS;
    return step > WORD && apart == WORD && are_few_lines ? (layout){step, true} : (layout){0};
}

static kg_value *build_term(kg_builder *b, const kg_variable *variable, int64_t factor)
{
    kg_value *value = (kg_value *)variable->value;
    if (variable->kind == KG_THREAD_PIECE)
        value = kg_build2_int(b, KG_OP_UREM, kg_build2_int(b, KG_OP_UDIV, value, variable->divisor),
                              variable->span.high->imm + 1);
    return kg_build_unwrapped(b, KG_OP_MUL, kg_build_resize(b, KG_I32, value, true),
                              kg_int(b->module, KG_I32, factor));
}

/* The row that the form's constant stands for; false unless the rest stays within one row. */
static bool find_first_row(kg_indices *indices, const kg_linear *form, int64_t row_bytes,
                           int64_t *row)
{
    kg_linear column = {form->constant, 0, {{0}}};
    for (size_t i = 0; i < form->count; i++)
        if (form->terms[i].factor->imm % row_bytes != 0)
            column.terms[column.count++] = form->terms[i];
    kg_span span = kg_linear_span(indices, &column);
    *row = span.low->sample / row_bytes;
    return span.low->sample >= 0 && span.high->sample / row_bytes == *row;
}

static void move_access(kg_indices *indices, kg_value *access, layout old, int64_t line_words)
{
    const kg_linear *form = kg_linear_of(indices, kg_arg(access, 0));
    int64_t row, per_row = old.runs_along_rows ? 1 : line_words,
                 per_column = old.runs_along_rows ? line_words : 1;
    find_first_row(indices, form, old.row_bytes, &row);
    kg_builder b = kg_builder_before(indices->module, access);
    kg_value *index =
        kg_int(b.module, KG_I32,
               row * per_row + (form->constant->imm - row * old.row_bytes) / WORD * per_column);
    for (size_t i = 0; i < form->count; i++) {
        int64_t factor = form->terms[i].factor->imm;
        factor = factor % old.row_bytes == 0 ? factor / old.row_bytes * per_row
                                             : factor / WORD * per_column;
        index = kg_build_unwrapped(&b, KG_OP_ADD, build_term(&b, form->terms[i].variable, factor),
                                   index);
    }
    access->args.items[0] = kg_build_offset(&b, index, WORD);
}

static bool lay_out(kg_indices *indices, kg_buffer *tile, const kg_values *accesses)
{
    layout wish = {0};
    for (size_t i = 0; i < accesses->count; i++) {
        const kg_value *access = accesses->items[i];
        const kg_linear *form = kg_linear_of(indices, kg_arg(access, 0));
        if (kg_type_size(kg_access_type(access)) != WORD || !has_plain_terms(form))
            return false;
        layout own = access->op == KG_OP_LOAD ? wish_of(indices, access, form) : wish;
        if (access->op == KG_OP_LOAD &&
            (!own.row_bytes || (wish.row_bytes && (own.row_bytes != wish.row_bytes ||
                                                   own.runs_along_rows != wish.runs_along_rows))))
            return false;
        wish = own;
    }
    int64_t row, rows = wish.row_bytes ? ((int64_t)tile->size - 1) / wish.row_bytes + 1 : 0,
                 columns = wish.row_bytes / WORD;
    for (size_t i = 0; i < accesses->count; i++)
        if (!rows || !find_first_row(indices, kg_linear_of(indices, kg_arg(accesses->items[i], 0)),
                                     wish.row_bytes, &row))
            return false;

    int64_t line_words = ((wish.runs_along_rows ? rows : columns) + 3) / 4 * 4 + GAP / WORD;
    for (size_t i = 0; i < accesses->count; i++)
        move_access(indices, accesses->items[i], wish, line_words);
    tile->size = (uint64_t)((wish.runs_along_rows ? columns : rows) * line_words * WORD);
    return true;
}

bool kg_lay_out_tiles(kg_function *function)
{
    kg_module *module = function->module;
    kg_values *accesses = KG_NEW_ARRAY(module->scratch, kg_values, module->buffers.count);
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY && inst->buffer->space == KG_SHARED &&
            inst->buffer->role == KG_ROLE_INTERNAL && inst->buffer->is_temporary)
            KG_PUSH(module->scratch, accesses[inst->buffer->id], inst);
    kg_indices *indices = kg_analyse_indices(function);
    bool changed = false;
    for (size_t i = 0; i < module->buffers.count; i++)
        changed |=
            accesses[i].count > 0 && lay_out(indices, module->buffers.items[i], &accesses[i]);
    return changed;
}
