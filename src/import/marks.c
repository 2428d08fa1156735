/* Reading the marks, and matching the names in them against the module's symbols. */
#include "import/marks.h"
#include "import/debug.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* ---- Spellings ---- */

/* LLVM's C API has no demangler, but the C++ library that LLVM brings along has. */
static char *demangle(kg_arena *arena, const char *symbol)
{
    char *(*function)(const char *, char *, size_t *, int *) = NULL;
    *(void **)&function = dlsym(RTLD_DEFAULT, "__cxa_demangle");
    if (!function)
        kg_raise(arena, KG_UNAVAILABLE, KG_NOWHERE,
                 "the C++ library has no demangler, which rules need; link the importer with "
                 "libstdc++ or libc++abi");
    char *found = kg_starts_with(symbol, "_Z") ? function(symbol, NULL, NULL, NULL) : NULL;
    char *text = kg_format(arena, "%s", found ? found : symbol);
    free(found);
    static const char unnamed[] = "(anonymous namespace)::";
    for (char *at; (at = strstr(text, unnamed));)
        memmove(at, at + strlen(unnamed), strlen(at + strlen(unnamed)) + 1);
    return text;
}

static int depth_change(char character)
{
    return (strchr("<([", character) != NULL) - (strchr(">)]", character) != NULL);
}

/* The bracket that `close` closes, or `text`. */
static char *opening_of(char *text, char *close)
{
    int depth = 0;
    while ((depth += depth_change(*close)) < 0 && close > text)
        close--;
    return close;
}

kg_spelling kg_spell(kg_arena *arena, LLVMValueRef global)
{
    char *text = demangle(arena, kg_llvm_name(global)), *close = strrchr(text, ')');
    kg_spelling spelling = {.template_arguments = ""};
    if (close && LLVMIsAFunction(global)) {
        char *open = opening_of(text, close);
        spelling.parameters = kg_copy_string(arena, open + 1, close - open - (close > open));
        *open = '\0';
    }
    char *end = text + strlen(text);
    if (end > text && end[-1] == '>') {
        end = opening_of(text, end - 1);
        spelling.template_arguments = kg_format(arena, "%s", end);
        *end = '\0';
    }
    /* A template's name follows its result type. */
    for (int depth = 0; end > text && (depth < 0 || end[-1] != ' '); end--)
        depth += depth_change(end[-1]);
    spelling.name = end;
    return spelling;
}

/* Without blanks, template arguments or a leading `&`. */
static const char *bare_name(kg_arena *arena, const char *name)
{
    char *bare = KG_NEW_ARRAY(arena, char, strlen(name) + 1), *out = bare;
    for (int depth = 0; *name; name++) {
        depth += *name == '<';
        if (depth == 0 && *name != ' ' && *name != '&')
            *out++ = *name;
        depth -= *name == '>';
    }
    return bare;
}

static const char *last_identifier(const char *name)
{
    return strrchr(name, ':') ? strrchr(name, ':') + 1 : name;
}

bool kg_mark_may_mean(kg_arena *arena, const kg_mark *mark, const char *name)
{
    const char *wanted = last_identifier(bare_name(arena, mark->subject));
    /* The demangler gives up on a long symbol, in which the name then follows its length. */
    if (kg_starts_with(name, "_Z") &&
        strstr(name, kg_format(arena, "%zu%s", strlen(wanted), wanted)))
        kg_raise(arena, KG_UNSUPPORTED, mark->position,
                 "a signature that names `%s` is too long to be matched with this mark; shorten "
                 "the names of its types",
                 wanted);
    return strcmp(wanted, last_identifier(bare_name(arena, name))) == 0;
}

bool kg_mark_means(kg_arena *arena, const kg_mark *mark, const char *name)
{
    const char *subject = bare_name(arena, mark->subject);
    name = bare_name(arena, name);
    return kg_kernel_name_matches(subject, name) &&
           (*subject == ':' || strncmp(name, mark->scope, strlen(name) - strlen(subject)) == 0);
}

/* ---- Marks ---- */

/* Splits at the commas outside brackets and quotes. */
static kg_strings split_arguments(kg_arena *arena, const char *text)
{
    kg_strings arguments = {0};
    while (*(text += strspn(text, ", "))) {
        size_t length = 0;
        for (int depth = 0; text[length] && (depth > 0 || text[length] != ',' || *text == '"');)
            depth += depth_change(text[length++]);
        while (text[length - 1] == ' ')
            length--;
        KG_PUSH(arena, arguments, kg_copy_string(arena, text, length));
        text += length;
    }
    return arguments;
}

static kg_mark read_mark(kg_importer *importer, LLVMValueRef global)
{
    kg_arena *arena = importer->arena;
    LLVMValueRef string = kg_llvm_without_casts(LLVMGetOperand(LLVMGetInitializer(global), 0));
    size_t length = 0;
    const char *text = LLVMGetAsString(LLVMGetInitializer(string), &length);
    const char *name = kg_spell(arena, global).name;
    kg_mark mark = {.kind = *text == 'f'   ? KG_FORWARD_MARK
                            : *text == 'r' ? KG_REVERSE_MARK
                                           : KG_BACKWARD_MARK,
                    .scope = kg_copy_string(arena, name, last_identifier(name) - name),
                    .position = kg_global_variable(importer, global).position};
    kg_strings arguments = split_arguments(arena, strchr(text, ' '));
    bool has_list =
        mark.kind == KG_BACKWARD_MARK && arguments.count == 3 && *arguments.items[2] == '"';
    if (arguments.count != 2U + has_list || strchr(mark.scope, '('))
        kg_raise(arena, KG_BAD_SOURCE, mark.position,
                 "a mark stands outside all functions and classes, and takes %s",
                 mark.kind == KG_BACKWARD_MARK
                     ? "a kernel, its backward kernel, and perhaps a string of arguments"
                     : "a function and then its rule");
    mark.subject = arguments.items[0];
    mark.rule = arguments.items[1];
    mark.arguments = has_list ? arguments.items[2] : NULL;
    return mark;
}

kg_marks kg_find_marks(kg_importer *importer)
{
    kg_marks marks = {0};
    KG_EACH_GLOBAL(global, importer->source)
    {
        if (!strstr(kg_llvm_name(global), "__kg_mark_"))
            continue;
        kg_mark mark = read_mark(importer, global);
        KG_PUSH(importer->arena, marks, mark);
    }
    return marks;
}
