/* The words of the text form that the printer and the parser share. */
#ifndef KG_IR_SPELLING_H
#define KG_IR_SPELLING_H

#include "ir/ir.h"

static const char *const kg_space_words[] = {"global", "constant", "shared", "private"};
static const char *const kg_role_words[] = {"user", "shadow", "internal"};
static const char *const kg_scope_words[] = {"block", "device"};
static const char *const kg_axis_words[] = {"x", "y", "z"};
/* By the number of the flag's bit. */
static const char *const kg_flag_words[] = {
    "no_wrap",   "exact",       "volatile", "warp_uniform", "block_uniform",
    "any_order", "consecutive", "logged",   "rare",         "rides"};

static inline bool kg_is_word_character(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

static inline bool kg_op_has_axis(kg_op op)
{
    return op >= KG_OP_THREAD_INDEX && op <= KG_OP_GRID_SIZE;
}

static inline bool kg_op_has_combiner(kg_op op)
{
    return op == KG_OP_ATOMIC || op == KG_OP_WARP_REDUCE || op == KG_OP_BLOCK_REDUCE;
}

#endif
