/* Finding what a PTX instruction means, from its opcode, modifiers and types. */
#ifndef KG_IMPORT_PTX_FORMS_H
#define KG_IMPORT_PTX_FORMS_H

#include "import/request.h"

typedef struct kg_ptx_type {
    const char *name;
    const char *stored, *computed; /* the C++ types of one lane */
    unsigned bits, lanes;
} kg_ptx_type;

const kg_ptx_type *kg_ptx_type_named(const char *name); /* NULL if there is none */

enum { KG_PTX_MOST_OPERANDS = 5 };

/* A row of ptx_forms.def, with the types and modifiers of one instruction put in. */
typedef struct kg_ptx_form {
    const kg_ptx_type *type;   /* T, or NULL */
    const kg_ptx_type *result; /* or NULL */
    size_t source_count;
    const kg_ptx_type *sources[KG_PTX_MOST_OPERANDS];
    bool is_address[KG_PTX_MOST_OPERANDS];
    const char *code, *second_code; /* the second may be NULL */
} kg_ptx_form;

/* `mnemonic` is such as "ex2.approx.f32". Returns false if no row fits. */
bool kg_find_ptx_form(kg_arena *arena, const char *mnemonic, size_t operand_count,
                      kg_ptx_form *form);

/* The C++ for a register such as "laneid" or "tid.x"; NULL if it has no meaning here. */
const char *kg_ptx_special_register(kg_arena *arena, const char *name);

/* Why an instruction, register or intrinsic of this name is refused, and what to do instead. */
const char *kg_ptx_way_forward(const char *name);

#endif
