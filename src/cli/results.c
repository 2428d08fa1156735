/* Writes every result to a hidden temporary in the output folder, and then renames them all. */
#include "results.h"

#include "npy.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NEW_FOLDER_MODE = 0777 }; /* less the umask */

static volatile sig_atomic_t interruption;

static bool is_file(const char *path, const struct stat *file)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

static bool is_input(const cli_options *options, const struct stat *file)
{
    const cli_pairs *lists[] = {&options->arguments, &options->seeds, &options->tangents};
    for (size_t list = 0; list < CLI_LENGTH(lists); list++)
        for (size_t i = 0; i < lists[list]->count; i++)
            if (is_file(lists[list]->items[i].value, file))
                return true;
    return is_file(options->file, file);
}

static void check_replaceable(const cli_options *options, const char *path)
{
    struct stat existing;
    if (stat(path, &existing) != 0)
        return;
    if (is_input(options, &existing))
        cli_fail_usage("the result %s would replace an input file; choose another folder for --out",
                       path);
    if (S_ISDIR(existing.st_mode))
        cli_fail("the result %s would replace a folder; choose another folder for --out", path);
}

void cli_results_add(cli_result **results, const cli_session *session, const char *name,
                     const char *suffix, const cli_layout *layout, const void *memory)
{
    const char *folder = session->options->out;
    cli_result *result = cli_keep(1, sizeof *result);
    *result = (cli_result){
        .path = cli_format("%s/%s%s.npy", folder, name, suffix),
        .temporary = cli_format("%s/.%s%s.%ld.partial", folder, name, suffix, (long)getpid()),
        .layout = layout,
        .memory = memory,
        .next = *results,
    };
    check_replaceable(session->options, result->path);
    *results = result;
}

static void make_folder(const char *path)
{
    char *parent = cli_format("%s", path);
    for (char *slash = strchr(parent + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(parent, NEW_FOLDER_MODE);
        *slash = '/';
    }
    int failure = mkdir(path, NEW_FOLDER_MODE) == 0 ? 0 : errno;
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        cli_fail("cannot make the folder %s: %s; choose another for --out", path,
                 strerror(failure));
}

static void note_interruption(int signal_number)
{
    interruption = signal_number;
}

/* From here on a signal waits until the temporaries are gone. */
static void defer_signals(void)
{
    static const int deferred[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < CLI_LENGTH(deferred); i++)
        if (signal(deferred[i], note_interruption) == SIG_IGN)
            signal(deferred[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

/* Removes all that was written; the results before `unrenamed` are already in place. */
static void discard(const cli_result *results, const cli_result *unrenamed)
{
    for (; results != unrenamed; results = results->next)
        unlink(results->path);
    for (; results; results = results->next)
        unlink(results->temporary);
}

static int write_file(const char *path, const cli_array *array)
{
    unlink(path);
    FILE *file = fopen(path, "wbx");
    if (!file)
        return errno;
    int failure = cli_npy_write(file, array) ? 0 : errno;
    return fclose(file) != 0 && !failure ? errno : failure;
}

static _Noreturn void fail_to_write(const cli_result *result, int failure)
{
    cli_fail("cannot write %s: %s; choose another folder for --out", result->path,
             strerror(failure));
}

static void write_temporaries(const cli_result *results, cli_session *session, void *buffer)
{
    for (const cli_result *each = results; each; each = each->next) {
        kg_status status = kg_device_read(session->device, buffer, each->memory,
                                          each->layout->bytes, NULL, &session->error);
        int failure =
            status == KG_OK ? write_file(each->temporary, &(cli_array){*each->layout, buffer}) : 0;
        if (status != KG_OK || failure || interruption)
            discard(results, results);
        if (interruption) {
            signal(interruption, SIG_DFL);
            raise(interruption);
        }
        cli_check(status, &session->error);
        if (failure)
            fail_to_write(each, failure);
    }
}

static size_t largest_bytes(const cli_result *results)
{
    size_t largest = 0;
    for (; results; results = results->next)
        if (results->layout->bytes > largest)
            largest = results->layout->bytes;
    return largest;
}

void cli_results_write(cli_result *results, cli_session *session)
{
    void *buffer = cli_keep(largest_bytes(results), 1);
    make_folder(session->options->out);
    defer_signals();
    write_temporaries(results, session, buffer);
    for (const cli_result *each = results; each; each = each->next) {
        if (rename(each->temporary, each->path) != 0) {
            int failure = errno;
            discard(results, each);
            fail_to_write(each, failure);
        }
    }
}
