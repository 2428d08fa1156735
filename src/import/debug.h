/* What debug information says about the source: positions, names and declared types. */
#ifndef KG_IMPORT_DEBUG_H
#define KG_IMPORT_DEBUG_H

#include "import/importer.h"

/* The innermost place in the user's own files, through inlined calls; `otherwise` if none. */
kg_position kg_instruction_position(kg_importer *importer, LLVMValueRef inst,
                                    kg_position otherwise);
kg_position kg_location_position(kg_importer *importer, LLVMMetadataRef location,
                                 kg_position otherwise);
kg_position kg_function_position(kg_importer *importer, LLVMValueRef function);
/* With namespaces and template arguments. */
const char *kg_qualified_name(const kg_importer *importer, LLVMValueRef function);

/* The stretch of source that a loop statement covers; `start` is NULL if it is unknown. */
typedef struct kg_extent {
    LLVMMetadataRef start, end;
} kg_extent;

kg_extent kg_loop_extent(const kg_importer *importer, LLVMValueRef back_branch);
/* Whether `inst` is known to come from outside `extent`. */
bool kg_lies_outside(LLVMValueRef inst, kg_extent extent);

typedef struct kg_variable {
    const char *name; /* "" if it has none */
    LLVMMetadataRef type;
    kg_position position;
} kg_variable;

typedef KG_VECTOR(kg_variable) kg_variables;

kg_variable kg_read_variable(kg_importer *importer, LLVMMetadataRef node);
/* The parameters in order, then the local variables. */
kg_variables kg_function_variables(kg_importer *importer, LLVMValueRef function);
/* `type` is NULL for a variable that is only declared. */
kg_variable kg_global_variable(kg_importer *importer, LLVMValueRef global);

/* A scalar or a pointer inside a declared type. */
typedef struct kg_field {
    const char *name; /* such as "params.weights[2]" */
    uint64_t offset;
    kg_dtype dtype; /* of a pointer, the scalar type of what it points to */
    bool is_pointer, takes_any_type;
    kg_element element; /* what a pointer points to */
} kg_field;

typedef KG_VECTOR(kg_field) kg_fields;

kg_fields kg_variable_fields(const kg_importer *importer, kg_variable variable);
/* The one scalar type that `type` is made of, or KG_DTYPE_UNKNOWN. */
kg_dtype kg_declared_dtype(const kg_importer *importer, LLVMMetadataRef type);
/* The struct that `type` is, or is an array of. */
kg_element kg_declared_element(const kg_importer *importer, LLVMMetadataRef type);
bool kg_is_declared_const(const kg_importer *importer, LLVMMetadataRef type);
/* What `type` refers to, if it is a reference to something const; else NULL. */
LLVMMetadataRef kg_const_referent(const kg_importer *importer, LLVMMetadataRef type);
/* The name of what `type` points to, or "". */
const char *kg_pointee_name(const kg_importer *importer, LLVMMetadataRef type);

#endif
