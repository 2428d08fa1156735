/* A source file to IR text: runs the importer in a child process, unless the cache has its answer.
 *
 *     kerngrad-import --output OUT --dependencies LIST [--kernel NAME] [-DX]... [-IDIR]... -- FILE
 *
 * After status 0, OUT is IR text and LIST names what was read (see dependencies.h). After status 1,
 * OUT has the line "STATUS LINE COLUMN", a line with the file, and then the whole message.
 * A cache entry is the record of the dependencies, a zero byte, and the text.
 */
#include "base/arena.h"
#include "base/cache_folder.h"
#include "base/limits.h"
#include "base/process.h"
#include "runtime/cache.h"
#include "runtime/dependencies.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define IMPORTER_NAME "kerngrad-import"

enum { IMPORT_SECONDS = 300, FIXED_WORDS = 10, REFUSED = 1, NOT_LOADED = 127 };

static const char entry_extension[] = "import";

/* These change which clang runs or what it finds. */
static const char *const deciding_variables[] = {"KERNGRAD_CLANG", "CPATH", "CPLUS_INCLUDE_PATH"};

typedef struct request {
    const char *path, *name;
    const char *const *options;
    size_t option_count;
    kg_path importer;
    kg_hash key;
    char *text; /* the answer */
    size_t length;
} request;

static kg_status find_importer(kg_path *out, kg_error **error)
{
    const char *chosen = kg_environment("KERNGRAD_IMPORTER");
    if (chosen ? kg_program_find(chosen, out)
               : kg_own_program_find(IMPORTER_NAME, KG_IMPORTER_PATH, out))
        return KG_OK;
    if (chosen)
        return kg_fail(error, KG_UNAVAILABLE,
                       "KERNGRAD_IMPORTER is `%s`, which is not a program; set it to the path "
                       "of " IMPORTER_NAME ", or unset it",
                       chosen);
    return kg_fail(error, KG_UNAVAILABLE,
                   "the program " IMPORTER_NAME ", which reads kernels, was not found; install it "
                   "with kerngrad, or name it in KERNGRAD_IMPORTER");
}

static kg_status check_options(request *wanted, kg_error **error)
{
    for (; wanted->options && wanted->options[wanted->option_count]; wanted->option_count++) {
        const char *option = wanted->options[wanted->option_count];
        if ((strncmp(option, "-D", 2) != 0 && strncmp(option, "-I", 2) != 0) || !option[2])
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "`%s` is not an option for reading a kernel; use -DNAME, -DNAME=VALUE "
                           "or -IDIR",
                           option);
    }
    return KG_OK;
}

static kg_status hash_source(const char *path, kg_hash *key, kg_error **error)
{
    struct stat facts;
    bool exists = stat(path, &facts) == 0;
    if (exists && facts.st_size > (off_t)KG_MOST_SOURCE_MEGABYTES * KG_MEGABYTE)
        return kg_fail(error, KG_UNSUPPORTED,
                       "%s has %jd bytes, and a source may have %d; move the kernel to a smaller "
                       "file, and pass large tables as buffers",
                       path, (intmax_t)facts.st_size, KG_MOST_SOURCE_MEGABYTES * KG_MEGABYTE);
    if (exists && !S_ISREG(facts.st_mode))
        return kg_fail(error, KG_BAD_SOURCE,
                       "%s is not a regular file; name the source file of the kernel", path);
    char *source;
    size_t length;
    int failure = kg_file_read(path, &source, &length);
    if (failure)
        return kg_fail(error, KG_BAD_SOURCE, "cannot read %s: %s; check the path", path,
                       strerror(failure));
    kg_hash_add(key, source, length);
    free(source);
    return KG_OK;
}

static kg_status make_key(request *wanted, kg_error **error)
{
    kg_hash *key = &wanted->key;
    KG_TRY(hash_source(wanted->path, key, error));
    KG_TRY(find_importer(&wanted->importer, error));
    kg_hash_add_file_identity(key, wanted->importer.text);
    kg_path here;
    kg_hash_add_string(key, getcwd(here.text, sizeof here.text));
    kg_hash_add_string(key, wanted->path);
    kg_hash_add_string(key, wanted->name);
    for (size_t i = 0; i < KG_LENGTH(deciding_variables); i++)
        kg_hash_add_string(key, kg_environment(deciding_variables[i]));
    for (size_t i = 0; i < wanted->option_count; i++)
        kg_hash_add_string(key, wanted->options[i]);
    return KG_OK;
}

static bool take_entry(const kg_cache_entry *entry, void *context)
{
    request *wanted = context;
    size_t record_size = strlen(entry->data) + 1;
    if (record_size > entry->length || !kg_dependencies_hold(entry->data))
        return false;
    wanted->length = entry->length - record_size;
    wanted->text = malloc(wanted->length + 1);
    if (wanted->text)
        memcpy(wanted->text, entry->data + record_size, wanted->length + 1);
    return wanted->text != NULL;
}

static void store_entry(const request *wanted, const kg_workshop *workshop, const char *list,
                        struct timespec start)
{
    char *entry = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&entry, &length);
    if (!out)
        return;
    /* The source may have changed since it went into the key, so it is a dependency too. */
    kg_path source;
    bool is_sound = kg_path_print(&source, "+%s", wanted->path) == 0 &&
                    kg_dependencies_record(out, source.text, start) &&
                    kg_dependencies_record(out, list, start) && fputc('\0', out) != EOF &&
                    fwrite(wanted->text, 1, wanted->length, out) == wanted->length;
    if (fclose(out) == 0 && is_sound)
        kg_workshop_store(workshop, wanted->key, entry_extension, entry, length);
    free(entry);
}

static int run_importer(const request *wanted, const char *output, const char *list,
                        kg_process *process)
{
    const char **command =
        (const char **)calloc(FIXED_WORDS + wanted->option_count, sizeof(char *));
    if (!command)
        return ENOMEM;
    const char *const first[] = {wanted->importer.text, "--output", output, "--dependencies", list};
    size_t count = 0;
    for (size_t i = 0; i < KG_LENGTH(first); i++)
        command[count++] = first[i];
    if (wanted->name) {
        command[count++] = "--kernel";
        command[count++] = wanted->name;
    }
    for (size_t i = 0; i < wanted->option_count; i++)
        command[count++] = wanted->options[i];
    command[count++] = "--";
    command[count] = wanted->path;
    int failure = kg_process_run(command, IMPORT_SECONDS, process);
    free((void *)command);
    return failure;
}

/* Returns the importer's own refusal, or KG_OK if `report` is not one. Cuts `report` in pieces. */
static kg_status relay_refusal(char *report, kg_error **error)
{
    char *end;
    long status = strtol(report, &end, 10);
    kg_position position = {.line = (unsigned)strtoul(end, &end, 10)};
    position.column = (unsigned)strtoul(end, &end, 10);
    char *message = *end == '\n' ? strchr(end + 1, '\n') : NULL;
    if (!message || status <= KG_OK || status > KG_INTERNAL_ERROR)
        return KG_OK;
    *message++ = '\0';
    position.file = end[1] ? end + 1 : NULL;
    for (size_t length = strlen(message); length > 0 && message[length - 1] == '\n'; length--)
        message[length - 1] = '\0';
    return kg_fail_verbatim(error, (kg_status)status, position, message);
}

static kg_status report_failure(const request *wanted, const kg_process *process, kg_error **error)
{
    if (wanted->text && process->ending == KG_ENDED_BY_EXIT && process->code <= REFUSED)
        KG_TRY(relay_refusal(wanted->text, error));
    char ending[KG_ENDING_BYTES];
    kg_process_describe(process, ending, sizeof ending);
    const char *importer = wanted->importer.text, *newline = process->errors_length ? "\n" : "";
    if (process->ending == KG_ENDED_BY_INTERRUPT)
        return kg_fail(error, KG_SYSTEM_ERROR, "reading %s was stopped by Ctrl-C; try again",
                       wanted->path);
    if (kg_process_met_limit(process))
        return kg_fail(error, KG_UNSUPPORTED,
                       "reading %s %s; move the kernel to a smaller file, or raise that limit",
                       wanted->path, ending);
    if (process->ending == KG_ENDED_BY_EXIT && process->code == NOT_LOADED)
        return kg_fail(error, KG_UNAVAILABLE,
                       "%s, which reads kernels, cannot start; run `sudo apt-get install "
                       "clang-" KG_LLVM_MAJOR
                       "`, which brings the LLVM library that it needs%s%.*s",
                       importer, newline, KG_LONGEST_COMPILER_LOG, process->errors);
    return kg_fail(error, KG_INTERNAL_ERROR,
                   "%s %s and gave no answer for %s; please report this with that file%s%.*s",
                   importer, ending, wanted->path, newline, KG_LONGEST_COMPILER_LOG,
                   process->errors);
}

static kg_status import_afresh(request *wanted, const kg_workshop *workshop, kg_error **error)
{
    kg_path output, list_path;
    kg_path_print(&output, "%s/output", workshop->folder.text);
    kg_path_print(&list_path, "%s/dependencies", workshop->folder.text);
    struct timespec start = kg_dependencies_start();
    kg_process process;
    int failure = run_importer(wanted, output.text, list_path.text, &process);
    if (failure)
        return kg_fail(error, KG_SYSTEM_ERROR, "cannot start %s: %s; install kerngrad again",
                       wanted->importer.text, strerror(failure));
    char *list = NULL;
    bool answered = kg_file_read(output.text, &wanted->text, &wanted->length) == 0 &&
                    kg_process_succeeded(&process) &&
                    kg_file_read(list_path.text, &list, NULL) == 0;
    kg_status status = answered ? KG_OK : report_failure(wanted, &process, error);
    if (answered)
        store_entry(wanted, workshop, list, start);
    free(list);
    kg_process_free(&process);
    return status;
}

static kg_status import(request *wanted, kg_error **error)
{
    KG_TRY(check_options(wanted, error));
    KG_TRY(make_key(wanted, error));
    if (kg_cache_find(wanted->key, entry_extension, take_entry, wanted))
        return KG_OK;
    kg_workshop workshop;
    KG_TRY(kg_workshop_open(&workshop, error));
    kg_status status =
        kg_workshop_explain(&workshop, import_afresh(wanted, &workshop, error), error);
    kg_workshop_close(&workshop);
    return status;
}

kg_status kg_import(const char *path, const char *name, const char *const *options, char **text,
                    size_t *length, kg_error **error)
{
    request wanted = {.path = path, .name = name, .options = options};
    kg_status status = import(&wanted, error);
    if (status != KG_OK)
        free(wanted.text);
    *text = status == KG_OK ? wanted.text : NULL;
    *length = status == KG_OK ? wanted.length : 0;
    return status;
}
