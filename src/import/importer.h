/* Turning a kernel in LLVM's IR into a module of ours: the state, and the steps in their order. */
#ifndef KG_IMPORT_IMPORTER_H
#define KG_IMPORT_IMPORTER_H

#include "import/diagnostics.h"
#include "import/llvm.h"
#include "import/request.h"
#include "import/table.h"
#include "ir/builder.h"

typedef struct kg_importer {
    kg_arena *arena;
    const kg_request *request;
    LLVMContextRef context;
    LLVMBuilderRef llvm_builder;
    LLVMModuleRef source;
    LLVMTargetDataRef layout;
    LLVMValueRef kernel;
    const char *slice;       /* the text that was compiled, if it was not the whole file */
    kg_diagnostics unusable; /* of a slice, for kg_refuse_unusable */
    kg_table files;          /* LLVM's file to the user's spelling, or to "" */

    kg_module *module;
    kg_values inputs;   /* the SCALAR or ADDRESS leaf of each argument and field, in order */
    kg_table arguments; /* an argument that is no struct to its leaf */
    kg_table variables; /* a global variable or an alloca to its buffer */
    kg_table targets;   /* see targets.h */

    kg_builder b;    /* where translation stands */
    kg_table parts;  /* an instruction to its kg_values; see values.h */
    kg_table lifted; /* a value of ours to the result that carries it out of its region */
} kg_importer;

/* Raises KG_UNSUPPORTED at the place that is being translated. */
#define KG_REFUSE(importer, ...)                                                                   \
    kg_raise((importer)->arena, KG_UNSUPPORTED, (importer)->b.position, __VA_ARGS__)

/* Compiles the requested file, and sets `source`, `layout` and `kernel`. */
void kg_load_kernel(kg_importer *importer, kg_request *request);

/* Does so again with `more` after the file's text. Returns clang's log if that fails, else NULL. */
const char *kg_reload_kernel(kg_importer *importer, const char *more);

/* Adds the kernel's arguments to the module. A struct becomes a local variable that is filled
 * from its fields. */
void kg_declare_arguments(kg_importer *importer);
bool kg_is_input_name(const kg_importer *importer, const char *name);
/* The leaf of an argument or of a field; NULL for any other value. */
kg_value *kg_input_leaf(const kg_importer *importer, LLVMValueRef value);

/* Inlines all calls and moves variables to registers. Leaves reducible, two-way branches. */
void kg_prepare_kernel(kg_importer *importer);
void kg_run_llvm_passes(const kg_importer *importer, const char *passes);

/* Adds a buffer for each variable that the prepared kernel keeps in memory. */
void kg_declare_variables(kg_importer *importer);
/* The buffer at whose start `value` points by definition, or NULL. */
kg_buffer *kg_root_buffer(const kg_importer *importer, LLVMValueRef value);

/* Translates the kernel's blocks into nested regions at the builder. */
void kg_nest_blocks(kg_importer *importer);

/* Gives each __device__ variable that `function` writes the zeros that it starts with. */
void kg_zero_written_variables(const kg_function *function);

#endif
