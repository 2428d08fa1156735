/* The file is preprocessed and cut down to what the kernel reaches by name. What clang then still
 * objects to is mended where that cannot change the kernel's meaning. */
#include "import/whole_file.h"
#include "import/clang.h"
#include "import/metal.h"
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

/* The first token of the statement or declaration that holds `at`. */
static const kg_token *statement_start(const kg_token *at)
{
    while (at[-1].file && !kg_token_is(at - 1, "; { }"))
        at--;
    return at;
}

static char *without(kg_arena *arena, const char *text, const kg_token *first, const kg_token *end)
{
    char *copy = kg_copy_string(arena, text, strlen(text));
    kg_blank_tokens(copy, text, first, end);
    return copy;
}

/* To nvcc, `extern __shared__ float tile[32];` is a static array, since it has a size. */
static const char *drop_extern(kg_arena *arena, const char *text, const kg_token *place)
{
    for (const kg_token *at = statement_start(place); at < place; at++)
        if (kg_token_is(at, "extern"))
            return without(arena, text, at, at + 1);
    return NULL;
}

/* nvcc takes `__shared__ alignas(16) float`, where clang may want the alignment first. */
static const char *move_alignment(kg_arena *arena, const char *text, const kg_token *word)
{
    const kg_token *first = statement_start(word), *end = kg_skip_brackets(word + 1);
    if (kg_token_is(first, "alignas"))
        return NULL;
    const char *rest = without(arena, text, word, end);
    return kg_format(arena, "%.*s%.*s %s", (int)(first->text - text), rest,
                     (int)(end[-1].text + 1 - word->text), word->text, rest + (first->text - text));
}

/* `text` without the error; NULL if that cannot be mended. */
static const char *mend(const kg_request *request, const char *text, kg_diagnostic error,
                        kg_diagnostics *unusable)
{
    if (kg_is_about_shared_object(error.text)) {
        const char *rewritten = kg_unconstruct_shared(request, text);
        return strcmp(rewritten, text) != 0 ? rewritten : NULL;
    }
    const kg_token *tokens = kg_tokenise(request, text);
    const kg_token *place = kg_token_at(tokens, error.position);
    if (place && strstr(error.text, "cannot be 'extern'"))
        return drop_extern(request->arena, text, place);
    if (place && strstr(error.text, "cannot appear here") && kg_token_is(place, "alignas"))
        return move_alignment(request->arena, text, place);
    return unusable->count < MOST_UNUSABLE_FUNCTIONS
               ? kg_make_unusable(request->arena, text, tokens, error, unusable)
               : NULL;
}

static kg_compiled_slice compile_and_mend(const kg_request *request, kg_slice slice,
                                          kg_diagnostic whole)
{
    kg_compiled_slice compiled = {.kernel = slice.kernel};
    for (const char *text = slice.text;;) {
        kg_clang_result result = kg_run_clang(request, KG_CLANG_COMPILE_EXPANDED, NULL,
                                              kg_request_write(request, "slice.cu", text));
        compiled.text = text;
        compiled.bitcode = result.output;
        if (result.succeeded)
            return compiled;
        kg_diagnostic error = kg_first_diagnostic(request, result.log);
        text = mend(request, text, error, &compiled.unusable);
        if (!text)
            kg_raise_diagnostic(request, better_diagnostic(whole, error));
    }
}

kg_compiled_slice kg_compile_slice(kg_request *request, kg_sources input, kg_diagnostic whole)
{
    const char *text = kg_preprocess(request, input, strstr(whole.text, "file not found") != NULL);
    kg_slice slice = kg_slice_source(request, text);
    kg_refuse_missing_macros(request, input, slice);
    slice.text = kg_escape_ptx_registers(request, slice.text);
    return compile_and_mend(request, slice, whole);
}

/* Metal has no host code, so every include must be there. */
kg_compiled_slice kg_compile_metal(kg_request *request, kg_sources input)
{
    kg_clang_result result = kg_run_clang(request, KG_CLANG_PREPROCESS, input.first, input.main);
    request->read = result.includes;
    const char *text = result.succeeded ? kg_read_text(request->arena, result.output) : NULL;
    if (!text)
        kg_raise_diagnostic(request, kg_first_diagnostic(request, result.log));
    return compile_and_mend(request, kg_rewrite_metal(request, text), (kg_diagnostic){.text = ""});
}
