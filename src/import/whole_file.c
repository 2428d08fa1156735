/* The file is preprocessed and cut down to what the kernel reaches by name. What clang then still
 * objects to is mended where that cannot change the kernel's meaning. */
#include "import/whole_file.h"
#include "import/clang.h"
#include "import/ptx.h"
#include "import/shared_objects.h"
#include "import/slice.h"

#include <string.h>

enum { MOST_UNUSABLE_FUNCTIONS = 32 };

/* Of two reports of one error, the whole file's has the exact column. */
static kg_diagnostic better_diagnostic(kg_diagnostic whole, kg_diagnostic sliced)
{
    return whole.position.line == sliced.position.line && strcmp(whole.text, sliced.text) == 0
               ? whole
               : sliced;
}

/* `text` without the error; NULL if that cannot be mended. */
static const char *mend(const kg_request *request, const char *text, kg_diagnostic error,
                        kg_diagnostics *unusable)
{
    if (kg_is_about_shared_object(error.text)) {
        const char *rewritten = kg_unconstruct_shared(request, text);
        return strcmp(rewritten, text) != 0 ? rewritten : NULL;
    }
    return unusable->count < MOST_UNUSABLE_FUNCTIONS
               ? kg_make_unusable(request, text, error, unusable)
               : NULL;
}

kg_compiled_slice kg_compile_slice(kg_request *request, kg_sources input, kg_diagnostic whole)
{
    const char *text = kg_preprocess(request, input, strstr(whole.text, "file not found") != NULL);
    kg_slice slice = kg_slice_source(request, text);
    kg_refuse_missing_macros(request, input, slice);
    kg_compiled_slice compiled = {.kernel = slice.kernel};
    for (text = kg_escape_ptx_registers(request, slice.text);;) {
        kg_clang_result result = kg_run_clang(request, KG_CLANG_COMPILE_EXPANDED, NULL,
                                              kg_request_write(request, "slice.cu", text));
        compiled.bitcode = result.output;
        if (result.succeeded)
            return compiled;
        kg_diagnostic error = better_diagnostic(whole, kg_first_diagnostic(request, result.log));
        text = mend(request, text, error, &compiled.unusable);
        if (!text)
            kg_raise_diagnostic(request, error);
    }
}
