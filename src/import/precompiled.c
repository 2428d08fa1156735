/* Parsing the prelude takes clang three times as long as the rest of a small kernel, so it is done
 * once for each clang and prelude.
 *
 * A precompiled header remembers the paths of its sources, and each request unpacks the prelude in
 * a new folder. So clang sees that folder under one fixed name, through a virtual file system.
 */
#include "import/precompiled.h"
#include "base/cache_folder.h"
#include "base/process.h"
#include "import/prelude.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { CLANG_SECONDS = 60 };

static const char entry_extension[] = "pch";
static const char overlay[] =
    "{version: 0, use-external-names: false, overlay-relative: true, roots: [\n"
    "{type: directory-remap, name: '" KG_PRECOMPILED_FOLDER "', external-contents: 'prelude'}]}\n";

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static bool has_word(const char *text, const char *word)
{
    for (const char *at = text; (at = strstr(at, word)); at++)
        if ((at == text || !is_word_character(at[-1])) && !is_word_character(at[strlen(word)]))
            return true;
    return false;
}

/* A macro such as NDEBUG must be defined before the prelude is parsed. Its subfolders are for
 * other languages. */
static bool options_reach_prelude(const kg_request *request)
{
    for (size_t i = 0; i < request->options.count; i++) {
        const char *option = request->options.items[i];
        if (!kg_starts_with(option, "-D"))
            continue;
        const char *name = kg_copy_string(request->arena, option + 2, strcspn(option + 2, "=("));
        for (const kg_embedded_file *file = kg_prelude_files; file->name; file++)
            if (!*name || (!strchr(file->name, '/') && has_word(file->text, name)))
                return true;
    }
    return false;
}

static kg_hash make_key(const kg_request *request, const kg_strings *command, const char *header)
{
    kg_hash key = kg_hash_of(header, strlen(header));
    kg_hash_add_file_identity(&key, command->items[0]);
    for (size_t i = 1; i < command->count; i++)
        if (!strstr(command->items[i], request->folder))
            kg_hash_add_string(&key, command->items[i]);
    for (const kg_embedded_file *file = kg_prelude_files; file->name; file++)
        kg_hash_add_string(&key, file->text);
    return key;
}

/* clang reads a copy, which no other process can remove from under it. */
static bool copy_entry(const kg_cache_entry *entry, void *path)
{
    return kg_file_write(path, entry->data, entry->length) == 0;
}

static void store(kg_hash key, const char *path)
{
    char *data;
    size_t length;
    kg_workshop workshop;
    if (kg_file_read(path, &data, &length) == 0 && kg_workshop_open(&workshop, NULL) == KG_OK) {
        kg_workshop_store(&workshop, key, entry_extension, data, length);
        kg_workshop_close(&workshop);
    }
    free(data);
}

static bool precompile(const kg_request *request, const kg_strings *flags, const char *header,
                       const char *overlay_path, const char *output)
{
    kg_arena *arena = request->arena;
    const char *source = kg_format(arena, KG_PRECOMPILED_FOLDER "/%s", header);
    // clang-format off
    const char *const more[] = {
        "-ivfsoverlay", overlay_path, "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp",
        "-include", source, "-o", output, "-", NULL,
    };
    // clang-format on
    kg_strings command = {0};
    for (size_t i = 0; i < flags->count + KG_LENGTH(more); i++)
        KG_PUSH(arena, command, i < flags->count ? flags->items[i] : more[i - flags->count]);
    kg_process process;
    if (kg_process_run(command.items, CLANG_SECONDS, &process) != 0)
        return false;
    bool succeeded = kg_process_succeeded(&process);
    kg_process_free(&process);
    return succeeded && kg_file_exists(output);
}

bool kg_add_precompiled_header(const kg_request *request, kg_strings *command, const char *header)
{
    if (options_reach_prelude(request))
        return false;
    const char *overlay_path = kg_request_write(request, "precompiled.yaml", overlay);
    const char *path = kg_request_path(request, "precompiled.pch");
    kg_hash key = make_key(request, command, header);
    if (!kg_cache_find(key, entry_extension, copy_entry, (void *)path)) {
        if (!precompile(request, command, header, overlay_path, path))
            return false;
        store(key, path);
    }
    const char *const flags[] = {"-ivfsoverlay", overlay_path, "-include-pch", path};
    for (size_t i = 0; i < KG_LENGTH(flags); i++)
        KG_PUSH(request->arena, *command, flags[i]);
    return true;
}
