/* The marks of prelude/kerngrad.cuh, from the compiled file to the ops that stand for them. */
#ifndef KG_IMPORT_MARKS_H
#define KG_IMPORT_MARKS_H

#include "import/importer.h"

/* ---- marks.c ---- */

typedef enum kg_mark_kind { KG_FORWARD_MARK, KG_REVERSE_MARK, KG_BACKWARD_MARK } kg_mark_kind;

typedef struct kg_mark {
    kg_mark_kind kind;
    const char *subject, *rule; /* as the user wrote them */
    const char *arguments;      /* of a backward kernel, with the quotes; or NULL */
    const char *scope;          /* such as "outer::inner::" */
    kg_position position;
} kg_mark;

typedef KG_VECTOR(kg_mark) kg_marks;

kg_marks kg_find_marks(kg_importer *importer);

/* A function or variable as C++ spells it. */
typedef struct kg_spelling {
    const char *name;               /* with its namespaces */
    const char *template_arguments; /* with the brackets, or "" */
    const char *parameters;         /* without the brackets; NULL if the symbol does not tell */
} kg_spelling;

kg_spelling kg_spell(kg_arena *arena, LLVMValueRef global);

/* Whether the mark names a function that has the last identifier of `name`. */
bool kg_mark_may_mean(kg_arena *arena, const kg_mark *mark, const char *name);
/* Whether it names `name` itself, from its own scope or one around it. */
bool kg_mark_means(kg_arena *arena, const kg_mark *mark, const char *name);

/* ---- bindings.c ---- */

/* The variables that pair a function with its wrapper. */
#define KG_BINDING_PREFIX "__kg_binding_"

/* Compiles the file again if a function has a rule, and checks the rule's signature. */
void kg_bind_rules(kg_importer *importer, const kg_marks *marks);

/* ---- wrappers.c ---- */

/* Makes the kernel call each wrapper in place of its function, and turns what the wrappers and
 * kg_stop_gradient do to whole objects into a primitive for each number. Needs every function to be
 * inlinable, and runs before unused ones are dropped. */
void kg_install_wrappers(kg_importer *importer);

/* After inlining: refuses a pointer parameter that reaches beyond one object. Returns whether there
 * were any, whose objects can now move to registers. */
bool kg_release_objects(kg_importer *importer);

/* ---- backward.c ---- */

/* The mark that pairs the importer's kernel with a backward kernel, or NULL. */
const kg_mark *kg_find_pairing(const kg_importer *importer, const kg_marks *marks);
/* The name to ask for, with the kernel's template arguments. */
const char *kg_backward_kernel_name(const kg_importer *importer, const kg_mark *mark);
/* Like kg_declare_arguments, under the names that the mark gives. */
void kg_declare_backward_arguments(kg_importer *second, const kg_mark *mark);
/* Makes `backward`, which `second` has added to the same module, the backward kernel. */
void kg_join_backward(const kg_importer *importer, const kg_importer *second,
                      kg_function *backward);

#endif
