/* Moves a value, with what it needs, out of a branch or a loop. */
#include "opt/opt.h"

enum { LARGEST_MOVE = 200 };

static bool can_move(const kg_value *value, const kg_value *control, int *budget)
{
    if (!kg_is_inside(value, control))
        return true;
    if (!kg_can_speculate(value) || (*budget)-- <= 0)
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!can_move(kg_arg(value, i), control, budget))
            return false;
    return true;
}

void kg_move_in_front(kg_value *value, kg_value *control)
{
    if (!kg_is_inside(value, control))
        return;
    for (size_t i = 0; i < value->args.count; i++)
        kg_move_in_front(kg_arg(value, i), control);
    kg_remove(value);
    kg_insert(control->parent, control, value);
}

bool kg_make_available(kg_value *value, kg_value *control)
{
    int budget = LARGEST_MOVE;
    if (!can_move(value, control, &budget))
        return false;
    kg_move_in_front(value, control);
    return true;
}
