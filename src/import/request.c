/* The files of a request, and how its names are matched against those that clang finds. */
#include "import/request.h"
#include "base/file.h"
#include "import/precompiled.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LISTED = 100 };

bool kg_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool kg_strings_contain(const kg_strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++)
        if (strcmp(strings->items[i], text) == 0)
            return true;
    return false;
}

kg_strings kg_strings_split(kg_arena *arena, const char *text, const char *separators)
{
    kg_strings pieces = {0};
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        KG_PUSH(arena, pieces, kg_copy_string(arena, text, length));
        text += length;
    }
    return pieces;
}

const char *kg_strings_join(kg_arena *arena, const kg_strings *strings)
{
    kg_text text = {.arena = arena};
    for (size_t i = 0; i < strings->count; i++)
        kg_text_print(&text, "%s%s", i ? ", " : "", strings->items[i]);
    return text.data ? text.data : "";
}

const char *kg_strings_join_some(kg_arena *arena, const kg_strings *strings)
{
    if (strings->count <= MOST_LISTED)
        return kg_strings_join(arena, strings);
    kg_strings first = {strings->items, MOST_LISTED, 0};
    return kg_format(arena, "%s and %zu more", kg_strings_join(arena, &first),
                     strings->count - MOST_LISTED);
}

const char *kg_request_path(const kg_request *request, const char *name)
{
    return kg_format(request->arena, "%s/%s", request->folder, name);
}

const char *kg_request_write(const kg_request *request, const char *name, const char *text)
{
    const char *path = kg_request_path(request, name);
    int failure = kg_folder_make(kg_copy_string(request->arena, path, strrchr(path, '/') - path));
    if (!failure)
        failure = kg_file_write(path, text, strlen(text));
    if (failure)
        kg_raise(request->arena, KG_SYSTEM_ERROR, KG_NOWHERE,
                 "cannot write %s: %s; make room there, or set KERNGRAD_CACHE_DIR", path,
                 strerror(failure));
    return path;
}

const char *kg_read_text(kg_arena *arena, const char *path)
{
    char *data = NULL;
    size_t length = 0;
    const char *text =
        kg_file_read(path, &data, &length) ? NULL : kg_copy_string(arena, data, length);
    free(data);
    return text;
}

static const char *without_dot(const char *path)
{
    while (kg_starts_with(path, "./"))
        path += 1 + strspn(path + 1, "/");
    return path;
}

/* clang drops a leading "./" and doubled slashes in some places, and adds "./" in others. */
static bool is_same_path(const char *first, const char *second)
{
    first = without_dot(first);
    second = without_dot(second);
    while (*first && *first == *second) {
        bool is_slash = *first == '/';
        first += is_slash ? strspn(first, "/") : 1;
        second += is_slash ? strspn(second, "/") : 1;
    }
    return *first == *second;
}

const char *kg_request_user_file(const kg_request *request, const char *path)
{
    if (is_same_path(path, request->file))
        return request->file;
    bool is_ours = path[0] == '<' || kg_starts_with(path, request->folder) ||
                   kg_starts_with(path, KG_PRECOMPILED_FOLDER);
    return is_ours ? NULL : without_dot(path);
}

static size_t length_before_arguments(const char *name)
{
    size_t length = strcspn(name, "<");
    while (length > 0 && name[length - 1] == ' ')
        length--;
    return length;
}

bool kg_request_names_instance(const kg_request *request)
{
    return request->kernel && strchr(request->kernel, '<');
}

bool kg_kernel_name_matches(const char *wanted, const char *qualified)
{
    bool is_anchored = kg_starts_with(wanted, "::");
    wanted += is_anchored ? 2 : 0;
    size_t length = length_before_arguments(wanted), whole = length_before_arguments(qualified);
    if (length > whole || memcmp(qualified + whole - length, wanted, length) != 0)
        return false;
    return length == whole || (!is_anchored && qualified[whole - length - 1] == ':');
}

static _Noreturn void refuse_choice(const kg_request *request, const kg_strings *kernels,
                                    const kg_strings *matches)
{
    kg_arena *arena = request->arena;
    if (kernels->count == 0)
        kg_raise(arena, KG_BAD_SOURCE, KG_NOWHERE, "%s defines no kernel; mark one function %s",
                 request->file,
                 request->language == KG_OPENCL || request->language == KG_METAL ? "`kernel`"
                                                                                 : "__global__");
    if (matches->count == 0)
        kg_raise(arena, KG_BAD_SOURCE, KG_NOWHERE, "%s has no kernel called '%s'; name one of: %s",
                 request->file, request->kernel, kg_strings_join_some(arena, kernels));
    if (!request->kernel)
        kg_raise(arena, KG_BAD_SOURCE, KG_NOWHERE,
                 "%s has several kernels; choose one with --kernel: %s", request->file,
                 kg_strings_join_some(arena, matches));
    kg_raise(arena, KG_BAD_SOURCE, KG_NOWHERE,
             "%s has several kernels called '%s' (%s); add the namespace or the template "
             "arguments, or rename an overload",
             request->file, request->kernel, kg_strings_join(arena, matches));
}

/* Returns the index of the last match. */
static size_t find_matches(const kg_request *request, const char *wanted, const kg_strings *kernels,
                           kg_strings *matches)
{
    size_t last = 0;
    for (size_t i = 0; i < kernels->count; i++) {
        if (wanted && !kg_kernel_name_matches(wanted, kernels->items[i]))
            continue;
        KG_PUSH(request->arena, *matches, kernels->items[i]);
        last = i;
    }
    return last;
}

size_t kg_request_choose(const kg_request *request, const kg_strings *kernels)
{
    kg_strings matches = {0};
    size_t chosen = 0;
    if (request->kernel) /* a name that is complete wins over the same one in a namespace */
        chosen = find_matches(request, kg_format(request->arena, "::%s", request->kernel), kernels,
                              &matches);
    if (matches.count == 0)
        chosen = find_matches(request, request->kernel, kernels, &matches);
    if (matches.count != 1)
        refuse_choice(request, kernels, &matches);
    return chosen;
}
