/* A macro that a missing header would define is an error where code uses it, but silently false in
 * `#if`. Whether that matters is found by trial: the stand-ins define the macros that are tested,
 * and the kernel is cut out again.
 */
#include "import/missing.h"
#include "import/clang.h"
#include "import/diagnostics.h"
#include "import/prelude.h"
#include "import/tokens.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Macros can cancel each other, as in `A && !B`, so a set this small is also tried in parts. */
enum { SMALL_SET = 4, MOST_TRIALS = 32 };

/* ---- Stand-ins ---- */

static bool stays_in_folder(const char *name)
{
    int climbs = 0;
    for (const char *at = name; (at = strstr(at, "..")); at += 2)
        climbs++;
    return *name != '/' && climbs <= KG_STAND_IN_DEPTH;
}

static void write_stand_in(const kg_request *request, const char *name, const char *text)
{
    kg_request_write(request, kg_format(request->arena, KG_STAND_IN_FOLDER "%s", name), text);
}

/* clang lists an include that it does not find as it is spelled, so a file of that name may well
 * exist in the working folder. A stand-in does no harm, since it is searched last. */
static void stand_in_for_missing(const kg_request *request, kg_sources input)
{
    kg_strings all =
        kg_run_clang(request, KG_CLANG_FIND_INCLUDES, input.first, input.main).includes;
    for (size_t i = 0; i < all.count; i++) {
        const char *name = all.items[i], *own = kg_library_stand_in(request->arena, name);
        if (stays_in_folder(name) && !kg_strings_contain(&request->missing, name))
            write_stand_in(request, name,
                           own ? kg_format(request->arena, "#include <%s>\n", own) : "");
    }
}

static kg_clang_result run_preprocessor(const kg_request *request, kg_sources input)
{
    kg_clang_result result = kg_run_clang(request, KG_CLANG_PREPROCESS, input.first, input.main);
    if (result.succeeded)
        return result;
    stand_in_for_missing(request, input);
    return kg_run_clang(request, KG_CLANG_PREPROCESS, input.first, input.main);
}

const char *kg_preprocess(kg_request *request, kg_sources input, bool lacks_include)
{
    request->missing = (kg_strings){0};
    if (lacks_include)
        stand_in_for_missing(request, input);
    kg_clang_result result = run_preprocessor(request, input);
    request->read = result.includes;
    const char *folder = kg_request_path(request, KG_STAND_IN_FOLDER);
    for (size_t i = 0; i < request->read.count; i++) {
        const char *path = request->read.items[i];
        if (kg_starts_with(path, folder) &&
            !kg_library_stand_in(request->arena, path + strlen(folder)))
            KG_PUSH(request->arena, request->missing, path + strlen(folder));
    }
    const char *text = result.succeeded ? kg_read_text(request->arena, result.output) : NULL;
    if (!text)
        kg_raise_diagnostic(request, kg_first_diagnostic(request, result.log));
    return text;
}

/* ---- The macros that are tested ---- */

typedef struct macro {
    const char *name;
    kg_position position; /* of its first test */
    long long value;      /* that turns a comparison round */
    bool is_expected;     /* its value is tested, so something ought to define it */
    bool has_default;     /* as in #ifndef N, #define N 8 */
} macro;

typedef struct inquiry {
    const kg_request *request;
    kg_sources input;
    kg_slice slice;
    KG_VECTOR(macro) macros;
    kg_strings quoted; /* the includes in quotes: the project's own */
    int trials;
} inquiry;

static size_t word_length(const char *at)
{
    size_t length = 0;
    while (isalnum((unsigned char)at[length]) || at[length] == '_')
        length++;
    return length;
}

/* What follows the name if `line` is that directive, or NULL. */
static const char *directive(const char *line, const char *name)
{
    line += strspn(line, " \t");
    if (*line != '#')
        return NULL;
    line += 1 + strspn(line + 1, " \t");
    size_t length = word_length(line);
    bool matches = length == strlen(name) && kg_starts_with(line, name);
    return matches ? line + length + strspn(line + length, " \t") : NULL;
}

static const char *line_end(const char *at)
{
    while (*at && *at != '\n')
        at += *at == '\\' && at[1] ? 2 + (at[1] == '\r' && at[2]) : 1;
    return at;
}

static const char *next_directive(const char *at)
{
    do {
        at = line_end(at);
        at += strspn(at, " \t\r\n");
    } while (*at && *at != '#');
    return at;
}

static bool ends_directive(const char *at)
{
    return strchr("\r\n", *at) || kg_starts_with(at, "//") || kg_starts_with(at, "/*");
}

/* Options are spelled with capitals. The compiler or the build sets those listed, and no header. */
static bool may_be_option(const char *word)
{
    static const char *const prefixes[] = {"__",    "_MSC_",  "_WIN",    "WIN32",
                                           "WIN64", "NDEBUG", "_OPENMP", "USE_ROCM"};
    for (size_t i = 0; i < KG_LENGTH(prefixes); i++)
        if (kg_starts_with(word, prefixes[i]))
            return false;
    return !isdigit((unsigned char)*word) &&
           strcspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") < word_length(word);
}

static macro *note_macro(inquiry *q, const char *word, kg_position position)
{
    const char *name = kg_copy_string(q->request->arena, word, word_length(word));
    for (size_t i = 0; i < q->macros.count; i++)
        if (strcmp(q->macros.items[i].name, name) == 0)
            return &q->macros.items[i];
    KG_PUSH(q->request->arena, q->macros, (macro){.name = name, .position = position, .value = 1});
    return &q->macros.items[q->macros.count - 1];
}

/* `rest` follows the macro in an `#if`. */
static void note_comparison(macro *tested, const char *rest)
{
    const char *sign = rest + strspn(rest, " \t");
    long long other = strtoll(sign + strspn(sign, "<>=!"), NULL, 0);
    bool must_exceed = kg_starts_with(sign, "<=") || (*sign == '>' && sign[1] != '=');
    other += must_exceed && other < LLONG_MAX;
    tested->value = other > tested->value ? other : tested->value;
    tested->is_expected = true;
}

static void note_condition(inquiry *q, const char *at, kg_position position, bool asks_if_defined)
{
    for (const char *end = line_end(at); at < end && !(*at == '/' && ends_directive(at));) {
        size_t length = kg_starts_with(at, "__has_include") ? strcspn(at, ")\n") : word_length(at);
        macro *tested = may_be_option(at) ? note_macro(q, at, position) : NULL;
        if (tested && !asks_if_defined)
            note_comparison(tested, at + length);
        if (length > 0)
            asks_if_defined = kg_starts_with(at, "defined");
        at += length ? length : 1;
    }
}

/* An include guard is no option, and any header would give the same meaning to MAX(a, b). */
static void note_negated_test(inquiry *q, const char *name, kg_position position, bool is_first)
{
    size_t length = word_length(name);
    const char *defined = directive(next_directive(name), "define");
    if (!defined || word_length(defined) != length || strncmp(defined, name, length) != 0) {
        note_condition(q, name, position, true);
        return;
    }
    const char *body = defined + length, *after = line_end(body);
    bool is_guard = ends_directive(body + strspn(body, " \t")) ||
                    (is_first && !directive(after + strspn(after, " \t\r\n"), "endif"));
    if (!is_guard && *body != '(' && may_be_option(name))
        note_macro(q, name, position)->has_default = true;
}

static void scan_file(inquiry *q, const char *path)
{
    kg_arena *arena = q->request->arena;
    kg_position position = {path, 1, 1};
    bool is_first = true;
    for (const char *line = kg_read_text(arena, path); line; position.line++) {
        const char *rest = NULL;
        if ((rest = directive(line, "ifndef")))
            note_negated_test(q, rest, position, is_first);
        else if ((rest = directive(line, "ifdef")))
            note_condition(q, rest, position, true);
        else if ((rest = directive(line, "if")) || (rest = directive(line, "elif")))
            note_condition(q, rest, position, false);
        else if ((rest = directive(line, "include")) && *rest == '"')
            KG_PUSH(arena, q->quoted, kg_copy_string(arena, rest + 1, strcspn(rest + 1, "\"\n")));
        is_first &= !rest;
        line = strchr(line, '\n');
        line += line != NULL;
    }
}

/* ---- Trials ---- */

/* A header of the project's own may define anything. So may one in angle brackets that is named as
 * a configuration. Any other is a library's, which does not know the user's optional flags. */
static bool may_define(const inquiry *q, const char *header, const macro *tested)
{
    size_t library = strcspn(header, "/._");
    return kg_strings_contain(&q->quoted, header) || strstr(header, "onfig") ||
           (library > 0 && strncasecmp(header, tested->name, library) == 0) ||
           (tested->is_expected && !tested->has_default);
}

static void define_in_stand_ins(const inquiry *q, const macro *macros, size_t count)
{
    const kg_strings *missing = &q->request->missing;
    for (size_t i = 0; i < missing->count; i++) {
        kg_text text = {.arena = q->request->arena};
        for (size_t j = 0; j < count; j++)
            if (may_define(q, missing->items[i], &macros[j]))
                kg_text_print(&text, "#ifndef %s\n#define %s (%lld)\n#endif\n", macros[j].name,
                              macros[j].name, macros[j].value);
        write_stand_in(q->request, missing->items[i], text.data ? text.data : "");
    }
}

static bool has_same_code(const kg_request *request, const char *first, const char *second)
{
    const kg_token *a = kg_tokenise(request, first), *b = kg_tokenise(request, second);
    for (;; a++, b++) {
        while (a->length > 0 && !a->file)
            a++;
        while (b->length > 0 && !b->file)
            b++;
        if (a->length != b->length || memcmp(a->text, b->text, a->length) != 0)
            return false;
        if (a->length == 0)
            return true;
    }
}

typedef enum outcome { SAME, DIFFERENT, REJECTED /* by an #error, say */ } outcome;

static outcome try_macros(inquiry *q, const macro *macros, size_t count)
{
    const kg_request *request = q->request;
    q->trials++;
    define_in_stand_ins(q, macros, count);
    kg_clang_result result = run_preprocessor(request, q->input);
    const char *text = result.succeeded ? kg_read_text(request->arena, result.output) : NULL;
    if (!text)
        return REJECTED;
    text = kg_slice_again(request, text, q->slice.kernel);
    return text && has_same_code(request, q->slice.text, text) ? SAME : DIFFERENT;
}

/* One of `macros` that the slice depends on, or NULL. */
static const macro *find_decisive(inquiry *q, const macro *macros, size_t count)
{
    if (count == 0 || q->trials >= MOST_TRIALS)
        return NULL;
    outcome together = try_macros(q, macros, count);
    const macro *found = NULL;
    if (count > 1 && (together != SAME || count <= SMALL_SET)) {
        found = find_decisive(q, macros, count / 2);
        found = found ? found : find_decisive(q, macros + count / 2, count - count / 2);
    }
    return found || together != DIFFERENT ? found : macros;
}

void kg_refuse_missing_macros(const kg_request *request, kg_sources input, kg_slice slice)
{
    inquiry q = {.request = request, .input = input, .slice = slice};
    for (size_t i = 0; request->missing.count > 0 && i < request->read.count; i++) {
        const char *path = kg_request_user_file(request, request->read.items[i]);
        if (path)
            scan_file(&q, path);
    }
    const macro *decisive = find_decisive(&q, q.macros.items, q.macros.count);
    define_in_stand_ins(&q, NULL, 0); /* the file may be read again */
    if (decisive)
        kg_raise(request->arena, KG_BAD_SOURCE, decisive->position,
                 "the kernel depends on the macro %s, which an include that was not found may "
                 "define (%s); give the macro with -D, or the include's folder with -I, if "
                 "need be with an empty file of its name",
                 decisive->name, kg_missing_includes(request));
}
