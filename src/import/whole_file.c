/* The file is preprocessed and cut down to what the kernel reaches by name. What clang then still
 * objects to is mended where that cannot change the kernel's meaning. */
#include "import/whole_file.h"
#include "import/clang.h"
#include "import/ptx.h"
#include "import/shared_objects.h"
#include "import/tokens.h"

#include <string.h>

enum { MOST_UNUSABLE_FUNCTIONS = 32 };

/* Of two reports of one error, the whole file's has the exact column. */
static kg_diagnostic better_diagnostic(kg_diagnostic whole, kg_diagnostic sliced)
{
    return whole.position.line == sliced.position.line && strcmp(whole.text, sliced.text) == 0
               ? whole
               : sliced;
}

/* To nvcc, `extern __shared__ float tile[32];` is a static array, since it has a size. */
static const char *drop_extern(const kg_request *request, const char *text, kg_position position)
{
    const kg_token *at = kg_token_at(kg_tokenise(request, text), position);
    while (at && at->file && !kg_token_is(at, "extern ; { }"))
        at--;
    if (!at || !kg_token_is(at, "extern"))
        return NULL;
    char *copy = kg_copy_string(request->arena, text, strlen(text));
    kg_blank_tokens(copy, text, at, at + 1);
    return copy;
}

/* `text` without the error; NULL if that cannot be mended. */
static const char *mend(const kg_request *request, const char *text, kg_diagnostic error,
                        kg_diagnostics *unusable)
{
    if (kg_is_about_shared_object(error.text)) {
        const char *rewritten = kg_unconstruct_shared(request, text);
        return strcmp(rewritten, text) != 0 ? rewritten : NULL;
    }
    if (strstr(error.text, "cannot be 'extern'"))
        return drop_extern(request, text, error.position);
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
        kg_diagnostic error = kg_first_diagnostic(request, result.log);
        text = mend(request, text, error, &compiled.unusable);
        if (!text)
            kg_raise_diagnostic(request, better_diagnostic(whole, error));
    }
}
