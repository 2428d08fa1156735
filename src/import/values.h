/* What stands for an LLVM value: a list of scalars, its parts. A number has one, a pointer has two
 * (see pointers.h), and an aggregate has those of its members. */
#ifndef KG_IMPORT_VALUES_H
#define KG_IMPORT_VALUES_H

#include "import/importer.h"

size_t kg_part_count(LLVMTypeRef type);
/* Refuses a type that the IR lacks. */
kg_type kg_require_scalar(const kg_importer *importer, LLVMTypeRef type);

/* A fresh list of the parts of `value`, each usable at the builder. */
kg_values kg_parts(kg_importer *importer, LLVMValueRef value);
kg_value *kg_scalar_of(kg_importer *importer, LLVMValueRef value);
void kg_define(kg_importer *importer, LLVMValueRef inst, kg_values parts);

kg_values kg_one_part(const kg_importer *importer, kg_value *value);
void kg_append_parts(const kg_importer *importer, kg_values *list, kg_values more);

/* `value` as seen at the builder. One that lies in a finished region is passed out of it, and is
 * undefined on the paths that do not compute it. */
kg_value *kg_visible(kg_importer *importer, kg_value *value);
/* The value after `branch` that is one of these two, according to the arm taken. */
kg_value *kg_join(kg_importer *importer, kg_value *branch, kg_value *if_true, kg_value *if_false);

/* Regroups the bits of `parts`, the lowest first, into values of `type`. */
kg_values kg_regroup_bits(kg_importer *importer, kg_values parts, kg_type type);

#endif
