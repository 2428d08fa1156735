/* Metal source as C++. Macros cannot do this: C++ has no address spaces for classes, `threadgroup`
 * is both a qualifier and an attribute, and a parameter's attribute says where its value comes
 * from. So the preprocessed tokens are rewritten, and each stays on its line. Nothing here needs
 * LLVM, a file or a process. */
#ifndef KG_IMPORT_METAL_H
#define KG_IMPORT_METAL_H

#include "import/slice.h"
#include "import/tokens.h"

/* What the rewritten source tells the steps that read its LLVM IR. */
#define KG_KERNEL_SECTION "kernel"
#define KG_CONSTANT_SECTION "function_constant"
#define KG_SHARED_PREFIX "__kg_shared_"     /* a parameter in threadgroup memory */
#define KG_SUPPLIED_PREFIX "__kg_supplied_" /* a parameter that the kernel's body now sets */

/* The kernel that the request names, with all that it needs, as C++ over prelude/metal. Raises an
 * error only if there is no such kernel; any other fault is left for clang to report. */
kg_slice kg_rewrite_metal(const kg_request *request, const char *preprocessed);

/* ---- Between the rewriter's own files ---- */

/* A text with changes to some of its tokens. */
typedef struct kg_draft {
    const kg_request *request;
    kg_arena *arena;
    const char *source;
    char *spaces; /* a copy of the source, from which what lies between tokens is taken */
    const kg_token *tokens;
    const char **spellings; /* by token; NULL keeps it */
} kg_draft;

kg_draft kg_draft_start(const kg_request *request, const char *text);
const char *kg_draft_finish(const kg_draft *draft);
const char *kg_draft_spelling(const kg_draft *draft, const kg_token *token);
bool kg_draft_has_changed(const kg_draft *draft, const kg_token *token);
void kg_draft_spell(kg_draft *draft, const kg_token *token, const char *format, ...) KG_PRINTF(3);
void kg_draft_erase(kg_draft *draft, const kg_token *first, const kg_token *end);

/* The token after `[[...]]` if that starts at `at`, or NULL. */
const kg_token *kg_skip_attributes(const kg_token *at);

/* metal_kernels.c: marks the requested kernel, binds its parameters, and erases the instances of
 * all others. Returns its name with namespaces. */
const char *kg_choose_metal_kernel(kg_draft *draft);

/* metal_threadgroup.c: `word` is `threadgroup`. Gives a variable that it declares shared memory. */
void kg_rewrite_threadgroup(kg_draft *draft, const kg_token *word);

/* metal_overloads.c: `text` without the functions that differed only in address spaces. */
const char *kg_merge_overloads(const kg_request *request, const char *text);

#endif
