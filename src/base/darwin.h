/* What the sources use of glibc and macOS lacks. There the build includes this file before each. */
#ifndef KG_BASE_DARWIN_H
#define KG_BASE_DARWIN_H

#include <crt_externs.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define CLOCK_REALTIME_COARSE CLOCK_REALTIME /* by which files are stamped here */
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#define environ (*_NSGetEnviron()) /* a library cannot link to the variable */

static inline void *kg_darwin_memrchr(const void *memory, int byte, size_t length)
{
    for (const char *at = (const char *)memory + length; at > (const char *)memory;)
        if (*--at == (char)byte)
            return (void *)at;
    return NULL;
}

static inline void *kg_darwin_reallocarray(void *memory, size_t count, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : realloc(memory, bytes);
}

int pipe(int ends[2]); /* <unistd.h> would take names that the sources use */

/* Only for O_CLOEXEC. A child that another thread starts meanwhile may inherit the pipe. */
static inline int kg_darwin_pipe2(int ends[2], int flags)
{
    int result = pipe(ends);
    for (int i = 0; result == 0 && flags & O_CLOEXEC && i < 2; i++)
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
    return result;
}

/* Knows the first %m, which stands for the text of errno. */
__attribute__((format(printf, 2, 0))) static inline int
kg_darwin_vfprintf(FILE *out, const char *format, va_list values)
{
    const char *mark = format, *reason = strerror(errno);
    while ((mark = strchr(mark, '%')) && mark[1] && mark[1] != 'm')
        mark += 2;
    char *filled = NULL;
    if (mark && mark[1] &&
        asprintf(&filled, "%.*s%s%s", (int)(mark - format), format, reason, mark + 2) < 0)
        return -1;
    int written = vfprintf(out, filled ? filled : format, values);
    free(filled);
    return written;
}

#define memrchr kg_darwin_memrchr
#define reallocarray kg_darwin_reallocarray
#define pipe2 kg_darwin_pipe2
#define vfprintf kg_darwin_vfprintf

#endif
