/* What the parts of the source printer share. */
#ifndef KG_EMIT_PRINTER_H
#define KG_EMIT_PRINTER_H

#include "emit/dialect.h"
#include "emit/emit.h"
#include "emit/math_helpers.h"
#include "emit/names.h"
#include "ir/shape.h"

enum { KG_LINE_WIDTH = 100 };

/* How tightly an expression holds together, loosest first. */
typedef enum kg_binding {
    KG_BINDS_CHOICE,
    KG_BINDS_LOGIC,
    KG_BINDS_BITS,
    KG_BINDS_COMPARISON,
    KG_BINDS_SUM,
    KG_BINDS_PRODUCT,
    KG_BINDS_PREFIX,
    KG_BINDS_ATOM
} kg_binding;

/* The IR's integers have no sign, so each expression says which its text has. */
typedef struct kg_expression {
    const char *text;
    kg_binding binding;
    bool is_unsigned;
    const char *symbol, *right; /* if it is binary: the operator, and the end of `text` after it */
} kg_expression;

typedef struct kg_value_notes {
    const char *name; /* once it is declared */
    uint32_t uses;
    bool is_unsigned;
    bool is_read_as_signed;      /* by some user, so declaring it so saves casts */
    bool varies;                 /* between a cpu's lanes */
    bool is_vector;              /* as it is declared */
    bool is_inlined;             /* printed where it is used */
    bool takes_index;            /* an access whose first operand counts elements, not bytes */
    bool tests_first;            /* a loop whose `go` is tested before each trip, not after */
    const char *job;             /* a name for it, from how it is used */
    const kg_value *last_reader; /* the statement in its region; NULL for the region's end */
    bool is_in_run;              /* an access that is printed together with its neighbours */
    bool is_pinned;              /* float arithmetic that is spelled so that it cannot be fused */
    bool is_lock_free;           /* a loop that stands in for an atomic */
} kg_value_notes;

typedef struct kg_buffer_notes {
    const char *name;
    kg_type element; /* KG_VOID where it is accessed as several types */
    bool is_used, is_typed, is_written, is_volatile;
    bool takes_locks; /* it is updated a vector at a time */
} kg_buffer_notes;

struct kg_printer {
    kg_module *module;
    kg_arena *arena;
    const kg_target *target;
    kg_dialect dialect;
    const kg_language *language;
    bool is_kept; /* by a person: see emit.h */
    kg_text definitions, code;
    kg_names defined;
    struct kg_vector_type {
        const char *name;
        uint32_t lanes;
    } vector_types[KG_TYPE_COUNT][2]; /* the one last spelled, signed and unsigned */
    uint64_t maths_defined[KG_MATH_PRINTED_WORDS];
    struct kg_source_file *sources;
    KG_VECTOR(const char *) tables; /* the contents of those at file scope */

    /* For the function in hand. */
    KG_VECTOR(kg_position) quoted; /* in the regions that are open */
    kg_names names;
    kg_value_notes *values;
    kg_buffer_notes *buffers;
    int depth;
    uint32_t lanes;
    bool in_one_lane; /* inside a loop over the lanes, where all new values are scalars */
};

/* An index without casts may cost a GPU a few instructions, so tuned kernels keep theirs. */
static inline bool kg_favours_tidiness(const kg_printer *p)
{
    return kg_serves_any_launch(p->module);
}

static inline kg_value_notes *kg_notes(const kg_printer *p, const kg_value *value)
{
    return &p->values[value->id];
}

/* A copy of `function` with only ops that the language has; fills in `values` and `buffers`. */
kg_function *kg_prepare_printing(kg_printer *p, const kg_function *function);
/* Returns the loops that are to test first. For them, `go` reads the variables as a trip starts. */
kg_values kg_shape_loops(const kg_function *function);
/* Sets `is_pinned`. */
void kg_pin_roundings(const kg_printer *p, const kg_region *body);
/* Sets `is_inlined`. */
void kg_choose_inlined(kg_printer *p, const kg_region *region);
/* Sets `last_reader`, once `is_inlined` is. */
void kg_find_last_readers(const kg_printer *p, const kg_region *region);

/* A declared value whose variable `value` may be assigned to, or NULL. */
const kg_value *kg_find_variable(const kg_printer *p, const kg_value *value);
bool kg_reads_value(const kg_printer *p, const kg_value *expression, const kg_value *value);
const char *kg_suggest_name(const kg_printer *p, const kg_value *value); /* or NULL */

const char *kg_spell_type(const kg_printer *p, kg_type type, bool is_unsigned);
/* The text, in parentheses if it binds less tightly than `binding`. */
const char *kg_enclose(const kg_printer *p, kg_expression expression, kg_binding binding);
kg_expression kg_spell_constant(kg_printer *p, kg_type type, uint64_t bits, bool is_unsigned);
/* What stands for `value` as an operand; the same, cast to the sign asked for. */
kg_expression kg_spell_operand(kg_printer *p, const kg_value *value);
kg_expression kg_spell_as(kg_printer *p, const kg_value *value, bool is_unsigned);
kg_expression kg_spell_opposite(kg_printer *p, const kg_value *condition);
/* What computes an instruction that has no regions and is no store. */
kg_expression kg_spell_instruction(kg_printer *p, const kg_value *inst);
/* The cell that an access touches, and its address as a pointer to the access's type. */
kg_expression kg_spell_cell(kg_printer *p, const kg_value *access);
const char *kg_spell_address(kg_printer *p, const kg_value *access, bool is_unsigned);
/* The type of a buffer's elements as it is declared. */
const char *kg_spell_element(const kg_printer *p, const kg_buffer *buffer);

/* Adds `text` to the file under `name`, unless it is there. See kg_routine for what it may hold. */
void kg_define(kg_printer *p, const char *name, const char *text, kg_type type,
               kg_type operand_type);
/* The name to call; the routine's definition is added to the file if it is not there. */
const char *kg_use_routine(kg_printer *p, const kg_routine *routine, kg_type type,
                           kg_type operand_type);
/* The same for the routine of an atomic on a cell in `space`. */
const char *kg_use_atomic(kg_printer *p, const kg_routine *routine, kg_type type, kg_space space);

/* GPU: a collective's mask, and the routines for warps that may lack lanes. */
const char *kg_spell_lanes(kg_printer *p, const kg_value *mask);
const char *kg_use_padded_shuffle(kg_printer *p, const kg_value *shuffle);
const char *kg_use_reduction(kg_printer *p, const kg_value *reduce);

/* Whether `inst` is a statement about vectors, given that it is not inside one lane's code. */
bool kg_involves_lanes(const kg_printer *p, const kg_value *inst);
const char *kg_spell_vector_type(kg_printer *p, kg_type type);
/* `value` as a vector; a bool's lanes are 0 or -1. */
const char *kg_spell_vector(kg_printer *p, const kg_value *value);
/* What does `inst` for all lanes at once, or NULL if they must take turns. */
const char *kg_spell_vector_instruction(kg_printer *p, const kg_value *inst);
/* An add to or an exchange with a buffer that takes locks, by one lane or by all. */
const char *kg_spell_locked_update(kg_printer *p, const kg_value *atomic);
/* The name of the routine that does that for one lane. */
const char *kg_use_locked_update(kg_printer *p, kg_combiner combiner, kg_type type);

/* A parameter, and on cpu the expression that the entry point passes for it. */
typedef struct kg_parameter_text {
    const char *declaration; /* NULL if only the entry point needs it */
    const char *argument;
    const kg_value *input; /* if it is one of kg_function_inputs */
} kg_parameter_text;

typedef KG_VECTOR(kg_parameter_text) kg_parameter_texts;

/* The declarations, the closing parenthesis and the opening brace. */
void kg_print_parameters(kg_printer *p, const kg_parameter_texts *list);
/* A kernel up to its arrays. */
void kg_print_opencl_head(kg_printer *p, const kg_function *function,
                          const kg_parameter_texts *list);
void kg_print_metal_head(kg_printer *p, const kg_function *function,
                         const kg_parameter_texts *list);

/* The kg_cpu_kernel that calls kg_block_of_NAME for each block. */
void kg_print_cpu_entry(kg_printer *p, const kg_function *function, const kg_parameter_texts *list);

/* Prints the run of accesses that starts at `inst`. Returns whether `inst` is part of one. */
bool kg_print_run(kg_printer *p, const kg_value *inst);

void kg_print_line(kg_printer *p, const char *format, ...) KG_PRINTF(2);
/* In a file that is kept, a comment with that line, unless there has just been one. */
void kg_quote_source(kg_printer *p, kg_position position);
void kg_print_region(kg_printer *p, const kg_region *region);

#endif
