/* Reading clang's log, whose lines are "FILE:LINE:COLUMN: error: text" or the same with "note". */
#include "import/diagnostics.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_QUOTED_LOG = 400, MOST_NAMED_INCLUDES = 6 };

static const char no_launch[] =
    "a launch from a kernel is not supported; launch each kernel from the host";

/* Features that the prelude does not declare, by the start of a name that clang then quotes. */
static const struct absent_feature {
    const char *prefixes[8];
    const char *message;
} absent_features[] = {
    {{"texture", "tex1D", "tex2D", "tex3D", "texCubemap", "cudaTexture"},
     "textures are not supported; pass the data as a pointer, and interpolate in the kernel"},
    {{"surface", "surf1D", "surf2D", "surf3D", "cudaSurface"},
     "surfaces are not supported; pass the data as a pointer"},
    {{"nvcuda", "wmma"},
     "tensor-core operations are not supported; write the product as plain loops"},
    {{"curand"},
     "of cuRAND, only uniform and normal draws from XORWOW and Philox are supported; draw other "
     "numbers first, and pass them as a buffer"},
    {{"malloc", "operator new", "cudaMalloc", "cudaFree"},
     "allocation in a kernel is not supported; use a local array, or pass a buffer"},
    {{"cudaStream", "cudaGraph"}, no_launch},
};

/* The position that `line` starts with, which ends at `label`. */
static kg_position parse_position(const kg_request *request, const char *line, const char *label)
{
    char *place = kg_copy_string(request->arena, line, label - line);
    unsigned numbers[2];
    for (int i = 1; i >= 0; i--) {
        char *colon = strrchr(place, ':');
        if (!colon)
            return KG_NOWHERE;
        numbers[i] = (unsigned)strtoul(colon + 1, NULL, 10);
        *colon = '\0';
    }
    const char *file = kg_request_user_file(request, place);
    return file ? (kg_position){file, numbers[0], numbers[1]} : KG_NOWHERE;
}

kg_diagnostic kg_first_diagnostic(const kg_request *request, const char *log)
{
    static const char *const labels[] = {": error: ", ": fatal error: ", ": note: "};
    kg_diagnostic found = {0};
    for (const char *at = log; *at && !found.position.file; at += strspn(at, "\n")) {
        const char *line = kg_copy_string(request->arena, at, strcspn(at, "\n"));
        at += strlen(line);
        for (size_t i = found.text ? 2 : 0, end = found.text ? 3 : 2; i < end; i++) {
            const char *label = strstr(line, labels[i]);
            if (!label)
                continue;
            found.position = parse_position(request, line, label);
            found.text = found.text ? found.text : label + strlen(labels[i]);
        }
    }
    int length = (int)strnlen(log, LONGEST_QUOTED_LOG);
    length -= length > 0 && log[length - 1] == '\n';
    if (!found.text)
        found.text = kg_format(request->arena, "clang failed: %.*s", length, log);
    return found;
}

static const char *absent_feature_message(const char *text)
{
    static const char *const launches[] = {"kernel launch from", "reference to __global__",
                                           "cudaConfigureCall", "cudaPushCallConfiguration"};
    for (size_t i = 0; i < KG_LENGTH(launches); i++)
        if (strstr(text, launches[i]))
            return no_launch;
    bool is_unknown = strstr(text, "undeclared") || strstr(text, "unknown type") ||
                      strstr(text, "no template named") || strstr(text, "no matching function");
    const char *name = is_unknown ? strchr(text, '\'') : NULL;
    for (size_t i = 0; name && i < KG_LENGTH(absent_features); i++)
        for (const char *const *prefix = absent_features[i].prefixes; *prefix; prefix++)
            if (kg_starts_with(name + 1, *prefix))
                return absent_features[i].message;
    return NULL;
}

const char *kg_missing_includes(const kg_request *request)
{
    kg_strings named = request->missing;
    named.count = named.count < MOST_NAMED_INCLUDES ? named.count : MOST_NAMED_INCLUDES;
    return kg_format(request->arena, "%s%s", kg_strings_join(request->arena, &named),
                     named.count < request->missing.count ? " and more" : "");
}

static const char *remedy(const kg_request *request, kg_diagnostic diagnostic)
{
    if (strstr(diagnostic.text, "encoding is not supported"))
        return "save the file as UTF-8";
    if (!diagnostic.position.file)
        return "check the kernel's name, its template arguments and the -D options";
    if (strstr(diagnostic.text, "file not found"))
        return "correct the path, or give its folder with -I";
    if (request->missing.count == 0)
        return "correct the source";
    return kg_format(request->arena,
                     "correct the source, or give -I if it needs an include that was not found "
                     "(%s)",
                     kg_missing_includes(request));
}

/* Whether the error is that a library's namespace lacks a name. */
static bool is_about_stand_in(const char *text)
{
    static const char *const libraries[] = {
        "at", "c10", "cooperative_groups", "cub", "cuda", "std", "thrust", "torch"};
    static const char lead[] = "in namespace '";
    const char *name = strstr(text, lead);
    for (size_t i = 0; name && i < KG_LENGTH(libraries); i++)
        if (kg_starts_with(name + strlen(lead), libraries[i]) &&
            strchr("':", name[strlen(lead) + strlen(libraries[i])]))
            return true;
    return false;
}

/* Metal's prelude and its rewriter refuse through clang, in a text that has its remedy. */
static const char *own_refusal(const char *text)
{
    const char *reason = strstr(text, "is unavailable: ");
    if (reason)
        return kg_starts_with(text, "'__kg_") ? strchr(reason, ':') + 2 : NULL;
    reason = strstr(text, "': ") ? strstr(text, "': ") + 1 : strchr(text, ':');
    return kg_starts_with(text, "static assertion") && reason && strstr(reason, "; ") ? reason + 2
                                                                                      : NULL;
}

_Noreturn void kg_raise_diagnostic(const kg_request *request, kg_diagnostic diagnostic)
{
    kg_arena *arena = request->arena;
    const char *own = request->language == KG_METAL ? own_refusal(diagnostic.text) : NULL;
    if (own)
        kg_raise(arena, KG_UNSUPPORTED, diagnostic.position, "%s", own);
    const char *feature = absent_feature_message(diagnostic.text);
    if (feature)
        kg_raise(arena, KG_UNSUPPORTED, diagnostic.position, "%s: %s", diagnostic.text, feature);
    if (is_about_stand_in(diagnostic.text))
        kg_raise(arena, KG_UNSUPPORTED, diagnostic.position,
                 "%s; kerngrad has only the common parts of that library, so check the name, or "
                 "write this part in plain CUDA",
                 diagnostic.text);
    if (strstr(diagnostic.text, "is unavailable: ")) /* the prelude gives the remedy */
        kg_raise(arena, KG_UNSUPPORTED, diagnostic.position, "%s", diagnostic.text);
    kg_raise(arena, KG_BAD_SOURCE, diagnostic.position, "%s; %s", diagnostic.text,
             remedy(request, diagnostic));
}
