/* What differs between the languages that the printer writes. */
#ifndef KG_EMIT_DIALECT_H
#define KG_EMIT_DIALECT_H

#include "ir/ir.h"

/* One way to do the operation `name`: a function of the language, or one that the printer defines.
 *
 * In a definition, $N is the function's own name, $T and $U are the signed and the unsigned
 * spelling of the result's type, $B is its number of bits, and $S is the first operand's type.
 * $V is a vector of $T, and $W its number of lanes. In an atomic, $A is the qualifier of the
 * cell's address space. The first line may be a comment. */
typedef struct kg_routine {
    const char *name;
    kg_type type, operand_type; /* KG_VOID matches any */
    const char *builtin, *definition;
    bool is_unsigned; /* the integers that it takes and gives */
} kg_routine;

typedef struct kg_language {
    const char *preamble;
    const char *types[KG_TYPE_COUNT][2]; /* signed, unsigned */
    const char *long_suffix;
    const char *spaces[KG_PRIVATE + 1]; /* what a pointer's type starts with */
    const char *function_prefix;        /* of a routine's definition */
    const char *restricted;             /* or NULL */
    const char *aligned_to_16;
    const char *thread_indices[3], *block_indices[3], *block_sizes[3], *grid_sizes[3], *slot;
    bool indices_are_unsigned;
    bool division_traps;
    bool avoids_branches; /* & and | on conditions keep a loop fit for the vectoriser */
    bool runs_whole_blocks;
    bool fuses_unasked; /* and has no pragma against it, but routines for fmul, fadd and fsub */
    const kg_routine *routines;        /* ends with a NULL name */
    const kg_routine *native_routines; /* likewise, for this target alone; or NULL */
} kg_language;

kg_language kg_target_language(const kg_target *target);

/* The first match among the language's routines, then among those of all languages; or NULL. */
const kg_routine *kg_find_routine(const kg_language *language, const char *name, kg_type type,
                                  kg_type operand_type);

/* The same for an atomic on `type`. A native one may be for one space: "global_atomic_add". */
const kg_routine *kg_find_atomic(const kg_language *language, kg_arena *arena,
                                 const kg_value *atomic, kg_type type);

/* The name under which an op's routine is listed. */
const char *kg_routine_name(kg_arena *arena, const kg_value *inst);

#endif
