/* Child processes by posix_spawn, which is cheap and safe in a large host with many threads.
 *
 * The child leads a process group of its own, so that a time-out also ends a compiler's helpers.
 * Ctrl-C does not reach that group, so it holds a lifeline: a pipe whose other end only we have.
 * When that end closes, however we end, the system itself signals the group.
 */
#include "base/process.h"

#include "base/arena.h"
#include "base/footprint.h"
#include "base/limits.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef __APPLE__
#include <link.h>
#endif

enum { STREAM_COUNT = 2, READ_BYTES = 16384, LONGEST_POLL_MS = 50, TIDYING_MS = 50 };
enum { LIFELINE = STDERR_FILENO + 1 }; /* its descriptor in the child */
static const size_t longest_capture = (size_t)1 << 30;
static const double seconds_between_weighings = 0.1;

/* One of the child's output streams: a pipe, and what has come through it. */
typedef struct capture {
    int reader, writer;
    FILE *text;
    size_t length;
} capture;

static void close_descriptor(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

/* `*theirs` is above the numbers that the child's descriptors get: in a host that has closed its
 * standard streams, a pipe could take one of those. */
static int open_pipe(int *ours, int *theirs, bool we_read)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    *ours = ends[!we_read];
    *theirs = fcntl(ends[we_read], F_DUPFD_CLOEXEC, LIFELINE + 1);
    int failure = *theirs < 0 ? errno : 0;
    close(ends[we_read]);
    return failure;
}

static int open_capture(capture *stream, char **data, size_t *length)
{
    stream->text = open_memstream(data, length);
    return stream->text ? open_pipe(&stream->reader, &stream->writer, true) : ENOMEM;
}

static int close_capture(capture *stream)
{
    close_descriptor(&stream->reader);
    close_descriptor(&stream->writer);
    if (!stream->text)
        return 0;
    bool incomplete = ferror(stream->text);
    return fclose(stream->text) != 0 || incomplete ? ENOMEM : 0;
}

static void read_capture(capture *stream)
{
    char buffer[READ_BYTES];
    ssize_t got = read(stream->reader, buffer, sizeof buffer);
    if (got > 0 && stream->length < longest_capture)
        stream->length += fwrite(buffer, 1, (size_t)got, stream->text);
    else if (got >= 0 || errno != EINTR)
        close_descriptor(&stream->reader);
}

typedef enum news { NOTHING, OUTPUT, INTERRUPT } news;

/* Other signals are held back meanwhile, so that only a handler of SIGINT cuts the wait short. */
static news await_output(struct pollfd *watched, int milliseconds)
{
    sigset_t others, previous;
    sigfillset(&others);
    sigdelset(&others, SIGINT);
    pthread_sigmask(SIG_BLOCK, &others, &previous);
    int ready = poll(watched, STREAM_COUNT, milliseconds);
    news found = ready > 0 ? OUTPUT : ready < 0 && errno == EINTR ? INTERRUPT : NOTHING;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return found;
}

static news poll_captures(capture *streams, int milliseconds)
{
    struct pollfd watched[STREAM_COUNT];
    for (int i = 0; i < STREAM_COUNT; i++)
        watched[i] = (struct pollfd){.fd = streams[i].reader, .events = POLLIN};
    news found = await_output(watched, milliseconds);
    for (int i = 0; i < STREAM_COUNT && found == OUTPUT; i++)
        if (watched[i].revents)
            read_capture(&streams[i]);
    return found;
}

static int route_descriptors(posix_spawn_file_actions_t *actions, const capture *streams,
                             int lifeline)
{
    int failure = posix_spawn_file_actions_adddup2(actions, streams[0].writer, STDOUT_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(actions, streams[1].writer, STDERR_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(actions, lifeline, LIFELINE);
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 34)
    if (!failure)
        failure = posix_spawn_file_actions_addclosefrom_np(actions, LIFELINE + 1);
#endif
    return failure;
}

/* The host may block or ignore signals, which the child would inherit. */
static void isolate_signals(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setpgroup(attributes, 0);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                             POSIX_SPAWN_SETPGROUP);
}

/* SIGTERM lets a compiler remove its temporary files. */
static void arm_lifeline(int lifeline, pid_t group)
{
#ifdef F_SETSIG
    if (fcntl(lifeline, F_SETOWN, -group) == 0 && fcntl(lifeline, F_SETSIG, SIGTERM) == 0)
        fcntl(lifeline, F_SETFL, O_ASYNC);
#else
    (void)lifeline, (void)group;
#endif
}

static int spawn(const char *const *arguments, const capture *streams, int lifeline, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure)
        return failure;
    failure = posix_spawnattr_init(&attributes);
    if (!failure) {
        isolate_signals(&attributes);
        failure = route_descriptors(&actions, streams, lifeline);
        if (!failure)
            failure = posix_spawnp(child, arguments[0], &actions, &attributes,
                                   (char *const *)arguments, environ);
        if (!failure)
            arm_lifeline(lifeline, *child);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

/* In a host that ignores SIGCHLD the status is lost. It then reads as 0, and callers notice a
 * failure by the missing result. */
static bool reap(pid_t child, int options, kg_process *process)
{
    int status = 0;
    pid_t ended;
    do
        ended = waitpid(child, &status, options);
    while (ended < 0 && errno == EINTR);
    process->ending = WIFSIGNALED(status) ? KG_ENDED_BY_SIGNAL : KG_ENDED_BY_EXIT;
    process->code = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
    return ended != 0;
}

static void end_group(pid_t child, kg_ending ending, int code, kg_process *process)
{
    kill(-child, SIGTERM);
    poll(NULL, 0, TIDYING_MS);
    kill(-child, SIGKILL);
    reap(child, 0, process);
    process->ending = ending;
    process->code = code;
}

/* The end of the output does not mark the end of the child, nor the other way round: a process
 * that either of us has forked may hold the pipes. */
static void supervise(pid_t child, capture *streams, int seconds, kg_process *process)
{
    int megabytes = kg_memory_limit(KG_MOST_COMPILER_MEGABYTES);
    double start = kg_steady_seconds(), weighed = start;
    while (!reap(child, WNOHANG, process)) {
        double now = kg_steady_seconds();
        if (now - start > seconds) {
            end_group(child, KG_ENDED_BY_TIME, seconds, process);
            break;
        }
        if (now - weighed > seconds_between_weighings) {
            weighed = now;
            if (kg_group_footprint(child) > (uint64_t)megabytes * KG_MEGABYTE) {
                end_group(child, KG_ENDED_BY_MEMORY, megabytes, process);
                break;
            }
        }
        bool is_ending = streams[0].reader < 0 && streams[1].reader < 0;
        if (poll_captures(streams, is_ending ? 1 : LONGEST_POLL_MS) == INTERRUPT) {
            end_group(child, KG_ENDED_BY_INTERRUPT, SIGINT, process);
            break;
        }
    }
    while (poll_captures(streams, 0) != NOTHING)
        continue;
}

int kg_process_run(const char *const *arguments, int seconds, kg_process *process)
{
    *process = (kg_process){0};
    capture streams[STREAM_COUNT] = {{.reader = -1, .writer = -1}, {.reader = -1, .writer = -1}};
    pid_t child = 0;
    int held = -1, lifeline = -1;
    int failure = open_capture(&streams[0], &process->output, &process->output_length);
    if (!failure)
        failure = open_capture(&streams[1], &process->errors, &process->errors_length);
    if (!failure)
        failure = open_pipe(&held, &lifeline, false);
    if (!failure)
        failure = spawn(arguments, streams, lifeline, &child);
    close_descriptor(&lifeline);
    for (int i = 0; i < STREAM_COUNT; i++)
        close_descriptor(&streams[i].writer);
    if (!failure)
        supervise(child, streams, kg_time_limit(seconds), process);
    close_descriptor(&held);
    for (int i = 0; i < STREAM_COUNT; i++)
        if (close_capture(&streams[i]) != 0)
            failure = ENOMEM;
    if (failure)
        kg_process_free(process);
    return failure;
}

void kg_process_free(kg_process *process)
{
    free(process->output);
    free(process->errors);
    process->output = process->errors = NULL;
}

bool kg_process_succeeded(const kg_process *process)
{
    return process->ending == KG_ENDED_BY_EXIT && process->code == 0;
}

bool kg_process_met_limit(const kg_process *process)
{
    return process->ending == KG_ENDED_BY_TIME || process->ending == KG_ENDED_BY_MEMORY;
}

const char *kg_process_describe(const kg_process *process, char *text, size_t size)
{
    switch (process->ending) {
    case KG_ENDED_BY_EXIT: snprintf(text, size, "exited with status %d", process->code); break;
    case KG_ENDED_BY_SIGNAL: snprintf(text, size, "was killed by signal %d", process->code); break;
    case KG_ENDED_BY_INTERRUPT: snprintf(text, size, "was interrupted"); break;
    case KG_ENDED_BY_TIME:
        snprintf(text, size, "did not finish in %d seconds (KERNGRAD_TIME_LIMIT)", process->code);
        break;
    case KG_ENDED_BY_MEMORY:
        snprintf(text, size, "needed more than %d MB of memory (KERNGRAD_MEMORY_LIMIT)",
                 process->code);
        break;
    }
    return text;
}

static bool is_executable(const char *path)
{
    return kg_file_exists(path) && access(path, X_OK) == 0;
}

bool kg_program_find(const char *name, kg_path *out)
{
    if (strchr(name, '/'))
        return kg_path_print(out, "%s", name) == 0 && is_executable(name);
    const char *folders = kg_environment("PATH");
    if (!folders)
        folders = "/usr/local/bin:/usr/bin:/bin";
    kg_path folder;
    while (kg_path_list_next(&folders, &folder))
        if (kg_path_print(out, "%s/%s", folder.text, name) == 0 && is_executable(out->text))
            return true;
    return false;
}

static const char *own_path(void)
{
    Dl_info object;
#ifdef __APPLE__
    return dladdr(&longest_capture, &object) ? object.dli_fname : "";
#else
    /* For a program, dladdr gives argv[0], which need not be a path; its link map has no name. */
    struct link_map *map = NULL;
    bool is_library =
        dladdr1(&longest_capture, &object, (void **)&map, RTLD_DL_LINKMAP) && map && *map->l_name;
    return is_library ? map->l_name : "/proc/self/exe";
#endif
}

bool kg_own_folder(kg_path *out)
{
    if (!realpath(own_path(), out->text))
        return false;
    *strrchr(out->text, '/') = '\0';
    return true;
}

bool kg_own_program_find(const char *name, const char *as_built, kg_path *out)
{
    static const char *const places[] = {"", "../libexec/kerngrad/"};
    kg_path own, candidate;
    bool has_folder = kg_own_folder(&own);
    for (size_t i = 0; has_folder && i < KG_LENGTH(places); i++)
        if (kg_path_print(&candidate, "%s/%s%s", own.text, places[i], name) == 0 &&
            kg_program_find(candidate.text, out))
            return true;
    return (*as_built && kg_program_find(as_built, out)) || kg_program_find(name, out);
}
