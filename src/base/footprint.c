/* Watching memory serves where setrlimit does not: macOS ignores that, a sanitizer's reserved
 * addresses break it, and a program that meets it fails in some way of its own.
 */
#include "base/footprint.h"

#include "base/arena.h"
#include "base/file.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __APPLE__
#include <libproc.h>

uint64_t kg_group_footprint(pid_t group)
{
    pid_t members[64] = {0};
    uint64_t bytes = 0;
    proc_listpgrppids(group, members, sizeof members);
    for (size_t i = 0; i < KG_LENGTH(members) && members[i]; i++) {
        struct proc_taskinfo task;
        if (proc_pidinfo(members[i], PROC_PIDTASKINFO, 0, &task, sizeof task) == (int)sizeof task)
            bytes += task.pti_resident_size;
    }
    return bytes;
}

#else

/* The second number in the file. */
static uint64_t resident_pages(pid_t process)
{
    kg_path path;
    char *numbers;
    kg_path_print(&path, "/proc/%d/statm", (int)process);
    if (kg_file_read(path.text, &numbers, NULL) != 0)
        return 0;
    uint64_t pages = strtoull(numbers + strcspn(numbers, " "), NULL, 10);
    free(numbers);
    return pages;
}

uint64_t kg_group_footprint(pid_t group)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    uint64_t pages = 0;
    for (const struct dirent *item; (item = readdir(processes));) {
        pid_t process = (pid_t)strtol(item->d_name, NULL, 10);
        if (process > 0 && getpgid(process) == group)
            pages += resident_pages(process);
    }
    closedir(processes);
    return pages * (uint64_t)sysconf(_SC_PAGESIZE);
}

#endif
