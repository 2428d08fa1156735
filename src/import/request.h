/* What the importer is asked for, and how it names the files involved. */
#ifndef KG_IMPORT_REQUEST_H
#define KG_IMPORT_REQUEST_H

#include "base/arena.h"

typedef KG_VECTOR(const char *) kg_strings;

typedef enum kg_language {
    KG_CUDA,
    KG_OPENCL,
    KG_METAL,
    KG_LLVM_IR,
    KG_PLAIN_CPP /* the importer's own text, over prelude/vector */
} kg_language;

typedef struct kg_request {
    kg_arena *arena;
    const char *file; /* as the user spelled it */
    kg_language language;
    const char *kernel; /* NULL: the only one */
    kg_strings options; /* -D and -I, each in one piece */
    const char *folder; /* absolute; holds the prelude and every temporary file */
    kg_strings read;    /* the files that clang has read */
    kg_strings missing; /* the includes that were taken as empty */
} kg_request;

/* The path of `name` in the request's folder. The second also writes that file. */
const char *kg_request_path(const kg_request *request, const char *name);
const char *kg_request_write(const kg_request *request, const char *name, const char *text);

/* The contents of a file; NULL if it cannot be read. */
const char *kg_read_text(kg_arena *arena, const char *path);

/* The user's spelling of a path that clang reports; NULL for a file that is not the user's. */
const char *kg_request_user_file(const kg_request *request, const char *path);

/* Whether its kernel is named with template arguments. */
bool kg_request_names_instance(const kg_request *request);

/* Whether `wanted`, as given to --kernel, names the kernel `qualified`. Leading namespaces may be
 * left out, and template arguments are ignored on both sides. */
bool kg_kernel_name_matches(const char *wanted, const char *qualified);

/* The one of `kernels` that the request names. Raises an error that lists them otherwise. */
size_t kg_request_choose(const kg_request *request, const kg_strings *kernels);

bool kg_starts_with(const char *text, const char *prefix);
bool kg_strings_contain(const kg_strings *strings, const char *text);
/* The pieces between any of `separators`, apart from empty ones. */
kg_strings kg_strings_split(kg_arena *arena, const char *text, const char *separators);
const char *kg_strings_join(kg_arena *arena, const kg_strings *strings); /* with commas */
/* The same, but a long list ends with the number of those that it leaves out. */
const char *kg_strings_join_some(kg_arena *arena, const kg_strings *strings);

#endif
