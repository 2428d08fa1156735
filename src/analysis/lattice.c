/* Finds coordinates among the terms of an offset, and splits its constant into a step along each.
 */
#include "analysis/lattice.h"

enum { MOST_THREADS = 1 << 30, LARGEST_CELL = 64, LONGEST_FIXED_STEP = 16 };

static const kg_linear *index_form(kg_indices *x, kg_op op, int axis)
{
    return kg_linear_of(x, kg_leaf(x->module, op, KG_I32, (uint64_t)axis, NULL));
}

static const kg_quantity *first_factor(const kg_linear *offset, const kg_linear *index)
{
    return kg_factor_of(offset, index->terms[0].variable);
}

static bool add_thread_coordinates(kg_indices *x, kg_lattice *lattice, const kg_linear *offset)
{
    for (int axis = 0; axis < 3; axis++) {
        if (x->module->block[axis] == 1)
            continue;
        const kg_linear *index = index_form(x, KG_OP_THREAD_INDEX, axis);
        const kg_quantity *stride = kg_multiple_in(x, offset, index);
        if (!stride)
            return false;
        lattice->coordinates[lattice->count++] = (kg_coordinate){
            axis, KG_NO_AXIS, index, kg_number(x->q, x->module->block[axis]), stride, NULL};
    }
    return true;
}

/* Makes the block index the upper part of a coordinate at whose end its stride takes over. */
static bool extend_coordinate(kg_indices *x, kg_lattice *lattice, const kg_coordinate *block,
                              bool along_any_axis)
{
    kg_quantities *q = x->q;
    for (kg_coordinate *c = lattice->coordinates; c < lattice->coordinates + lattice->count; c++) {
        if (c->block_axis != KG_NO_AXIS || (c->thread_axis != block->block_axis && !along_any_axis))
            continue;
        if (!kg_same(q, block->stride, kg_calculate(q, KG_PRODUCT, c->stride, c->threads)))
            continue;
        c->block_axis = block->block_axis;
        c->index = kg_linear_sum(x, c->index, block->index, c->threads);
        c->threads = kg_calculate(q, KG_PRODUCT, c->threads, block->threads);
        return true;
    }
    return false;
}

static bool add_block_coordinates(kg_indices *x, kg_lattice *lattice, const kg_linear *offset)
{
    kg_coordinate unpaired[3];
    size_t count = 0;
    for (int axis = 0; axis < 3; axis++) {
        const kg_linear *index = index_form(x, KG_OP_BLOCK_INDEX, axis);
        const kg_quantity *blocks = kg_launch_fact(x->q, KG_GRID_BLOCKS, (uint64_t)axis);
        kg_coordinate block = {KG_NO_AXIS, axis, index, blocks, first_factor(offset, index), NULL};
        if (!block.stride && !kg_at_most(x->q, blocks, kg_number(x->q, 1)))
            return false;
        if (block.stride && !extend_coordinate(x, lattice, &block, false))
            unpaired[count++] = block;
    }
    for (size_t i = 0; i < count; i++)
        if (unpaired[i].stride->kind != KG_NUMBER ||
            !extend_coordinate(x, lattice, &unpaired[i], true))
            lattice->coordinates[lattice->count++] = unpaired[i];
    return true;
}

static void sort_by_stride(kg_lattice *lattice)
{
    kg_coordinate *all = lattice->coordinates;
    for (size_t i = 1; i < lattice->count; i++) {
        kg_coordinate moved = all[i];
        size_t place = i;
        for (; place > 0 && all[place - 1].stride->sample > moved.stride->sample; place--)
            all[place] = all[place - 1];
        all[place] = moved;
    }
}

/* Whether each stride is a whole number of the one before. */
static bool find_lengths(kg_quantities *q, kg_lattice *lattice)
{
    const kg_quantity *most = kg_number(q, MOST_THREADS);
    for (size_t i = 0; i < lattice->count; i++) {
        kg_coordinate *c = &lattice->coordinates[i];
        if (!kg_at_most(q, kg_number(q, 1), c->stride) || !kg_at_most(q, c->threads, most))
            return false;
        if (i + 1 == lattice->count)
            break;
        c->length = kg_calculate(q, KG_QUOTIENT, c[1].stride, c->stride);
        if (!kg_at_most(q, c[1].stride, kg_calculate(q, KG_PRODUCT, c->length, c->stride)) ||
            !kg_at_most(q, c->length, most))
            return false;
    }
    return true;
}

const kg_lattice *kg_find_lattice(kg_indices *indices, const kg_linear *offset)
{
    kg_quantities *q = indices->q;
    kg_lattice *lattice = KG_NEW(indices->module->scratch, kg_lattice);
    if (offset->count == 0 || !kg_is_of_the_thread(offset) ||
        !add_thread_coordinates(indices, lattice, offset) ||
        !add_block_coordinates(indices, lattice, offset))
        return NULL;
    sort_by_stride(lattice);
    const kg_quantity *cell = lattice->coordinates[0].stride;
    lattice->cell_bytes = cell->sample;
    return kg_at_most(q, cell, kg_number(q, LARGEST_CELL)) && find_lengths(q, lattice) &&
                   kg_same(q, cell, kg_number(q, cell->sample))
               ? lattice
               : NULL;
}

static int64_t modulo(int64_t number, int64_t modulus)
{
    return number % modulus + (number % modulus < 0 ? modulus : 0);
}

/* The step along `c` that `cells`, counted in its strides, holds; NULL if that may leave the row.
 */
static const kg_quantity *step_within_row(kg_indices *x, const kg_coordinate *c,
                                          const kg_site *site, const kg_quantity *cells)
{
    kg_quantities *q = x->q;
    kg_span span = kg_site_span(x, site, c->index);
    int64_t length = c->length->sample, low = span.low->sample;
    int64_t step = modulo(modulo(cells->sample, length) + modulo(low, length), length) - low;
    /* A step to the row's other end is counted from there, so as to suit rows of any length. */
    int64_t rows = 2 * step > length ? 1 : -2 * step > length ? -1 : 0;
    const kg_quantity *found = kg_shifted(q, kg_scaled(q, c->length, rows), step - rows * length);
    span = kg_span_sum(q, span, (kg_span){found, found});
    return kg_span_is_natural(q, span) && !kg_at_most(q, c->length, span.high) ? found : NULL;
}

/* `x` over `y`, or NULL if that is not whole. */
static const kg_quantity *exact_quotient(kg_quantities *q, const kg_quantity *x,
                                         const kg_quantity *y)
{
    const kg_quantity *quotient = kg_calculate(q, KG_QUOTIENT, x, y);
    return kg_at_most(q, x, kg_calculate(q, KG_PRODUCT, quotient, y)) ? quotient : NULL;
}

static bool is_short(kg_quantities *q, const kg_coordinate *c, const kg_quantity *step)
{
    return step && kg_at_most(q, step, c->threads) &&
           kg_at_most(q, kg_scaled(q, step, -1), c->threads);
}

static bool has_terms_of(kg_indices *x, const kg_linear *offset, const kg_lattice *lattice)
{
    size_t terms = 0;
    for (size_t i = 0; i < lattice->count; i++) {
        const kg_coordinate *c = &lattice->coordinates[i];
        const kg_quantity *stride = kg_multiple_in(x, offset, c->index);
        if (!stride || !kg_same(x->q, stride, c->stride))
            return false;
        terms += c->index->count;
    }
    return terms == offset->count;
}

bool kg_find_shift(kg_indices *indices, const kg_lattice *lattice, const kg_site *site,
                   kg_shift *shift)
{
    kg_quantities *q = indices->q;
    if (!has_terms_of(indices, site->offset, lattice))
        return false;
    const kg_quantity *constant = site->offset->constant;
    *shift = (kg_shift){.field = modulo(constant->sample, lattice->cell_bytes)};
    const kg_quantity *rest = exact_quotient(q, kg_shifted(q, constant, -shift->field),
                                             kg_number(q, lattice->cell_bytes));
    size_t last = lattice->count - 1;
    for (size_t i = 0; rest && i < last; i++) {
        const kg_coordinate *c = &lattice->coordinates[i];
        shift->steps[i] = step_within_row(indices, c, site, rest);
        if (!is_short(q, c, shift->steps[i]))
            return false;
        rest = exact_quotient(q, kg_calculate(q, KG_DIFFERENCE, rest, shift->steps[i]), c->length);
    }
    if (!is_short(q, &lattice->coordinates[last], rest) ||
        shift->field + site->size > lattice->cell_bytes)
        return false;
    /* Where one coordinate runs over all rows, even a short step may be a row's length. */
    bool is_fixed = (last > 0 || rest->sample == 0) &&
                    __builtin_llabs(rest->sample) <= LONGEST_FIXED_STEP &&
                    kg_same(q, rest, kg_number(q, rest->sample));
    shift->steps[last] = is_fixed ? kg_number(q, rest->sample) : rest;
    return true;
}
