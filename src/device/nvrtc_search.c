/* Finds NVRTC by looking at file names alone: in toolkits, in Python's wheels, and in the system's
 * folders. What the environment names comes first.
 */
#include "base/arena.h"
#include "base/process.h"
#include "device/nvrtc.h"

#include <glob.h>
#include <string.h>

#define WHEEL_FOLDERS "nvidia/{cu13,cuda_nvrtc}/lib"

/* Glob patterns, relative to a prefix. */
static const char toolkit_folders[] = "{lib64,lib,targets/*/lib}";
static const char python_folders[] = "lib/python3*/{site,dist}-packages/" WHEEL_FOLDERS;
static const char system_folders[] =
    "{{usr/local/cuda,usr/local/cuda-*,opt/cuda}/{lib64,lib},usr/local/lib,usr/lib/*-linux-gnu,"
    "usr/lib/*-linux-gnu/nvidia/current,usr/lib64,usr/lib}";

/* Newest first. A cubin needs a driver of the same major release or a later one. */
static const struct release {
    const char *file;
    int oldest_driver;
    uint32_t oldest_architecture, newest_architecture;
} releases[] = {
    {"libnvrtc.so.13", 13000, 75, UINT32_MAX},
    {"libnvrtc.so.12", 12000, 50, 129},
    {"libnvrtc.so.11.2", 11000, 35, 90},
};

typedef struct search {
    int driver_version;
    uint32_t architecture;
    kg_path *found;
    kg_path unfit; /* one that is there but cannot serve */
} search;

static bool suits(const search *wanted, const struct release *release)
{
    return wanted->driver_version >= release->oldest_driver &&
           wanted->architecture >= release->oldest_architecture &&
           wanted->architecture <= release->newest_architecture;
}

static bool search_folder(search *wanted, const char *folder)
{
    for (size_t i = 0; i < KG_LENGTH(releases); i++) {
        kg_path_print(wanted->found, "%s/%s", folder, releases[i].file);
        if (!kg_file_exists(wanted->found->text))
            continue;
        if (suits(wanted, &releases[i]))
            return true;
        wanted->unfit = *wanted->found;
    }
    return false;
}

static kg_path escape_for_glob(const char *text)
{
    kg_path escaped = {0};
    for (size_t length = 0; *text && length + 2 < sizeof escaped.text; text++) {
        if (strchr("*?[]{}\\", *text))
            escaped.text[length++] = '\\';
        escaped.text[length++] = *text;
    }
    return escaped;
}

static bool search_under(search *wanted, const char *prefix, const char *folders)
{
    kg_path pattern;
    if (!prefix || kg_path_print(&pattern, "%s/%s", escape_for_glob(prefix).text, folders) != 0)
        return false;
    glob_t matches = {0};
    bool found = false;
    if (glob(pattern.text, GLOB_BRACE, NULL, &matches) == 0)
        for (size_t i = 0; i < matches.gl_pathc && !found; i++)
            found = search_folder(wanted, matches.gl_pathv[i]);
    globfree(&matches);
    return found;
}

static bool search_library_path(search *wanted)
{
    const char *folders = kg_environment("LD_LIBRARY_PATH");
    kg_path folder;
    while (kg_path_list_next(&folders, &folder))
        if (search_folder(wanted, folder.text))
            return true;
    return false;
}

/* Looks in the installation that holds bin/`program`. */
static bool search_around(search *wanted, const char *program, const char *folders)
{
    kg_path path, prefix;
    if (!kg_program_find(program, &path))
        return false;
    *strrchr(path.text, '/') = '\0';
    kg_path_print(&prefix, "%s/..", path.text);
    return search_under(wanted, prefix.text, folders);
}

static bool search_toolkits(search *wanted)
{
    return search_under(wanted, kg_environment("CUDA_HOME"), toolkit_folders) ||
           search_under(wanted, kg_environment("CUDA_PATH"), toolkit_folders) ||
           search_library_path(wanted) ||
           search_under(wanted, kg_environment("CONDA_PREFIX"), toolkit_folders) ||
           search_around(wanted, "nvcc", toolkit_folders) ||
           search_under(wanted, "", system_folders);
}

static bool search_wheels(search *wanted)
{
    kg_path own, user = {0};
    const char *home = kg_environment("HOME");
    return (kg_own_folder(&own) && search_under(wanted, own.text, "{..,../..}/" WHEEL_FOLDERS)) ||
           search_under(wanted, kg_environment("VIRTUAL_ENV"), python_folders) ||
           search_under(wanted, kg_environment("CONDA_PREFIX"), python_folders) ||
           search_around(wanted, "python3", python_folders) ||
           (home && kg_path_print(&user, "%s/.local", home) == 0 &&
            search_under(wanted, user.text, python_folders)) ||
           search_under(wanted, "/usr/local", python_folders);
}

static bool search_chosen(search *wanted, const char *chosen)
{
    if (!kg_file_exists(chosen))
        return search_folder(wanted, chosen);
    return kg_path_print(wanted->found, "%s%s", strchr(chosen, '/') ? "" : "./", chosen) == 0;
}

kg_status kg_nvrtc_find(int driver_version, uint32_t architecture, kg_path *library,
                        kg_error **error)
{
    search wanted = {driver_version, architecture, library, {{0}}};
    const char *chosen = kg_environment("KERNGRAD_NVRTC");
    if (chosen ? search_chosen(&wanted, chosen)
               : search_toolkits(&wanted) || search_wheels(&wanted))
        return KG_OK;
    const char *wheel =
        suits(&wanted, &releases[0]) ? "nvidia-cuda-nvrtc" : "nvidia-cuda-nvrtc-cu12";
    if (*wanted.unfit.text)
        return kg_fail(error, KG_UNAVAILABLE,
                       "%s cannot compile for sm_%u under a driver for CUDA %d; run `pip install "
                       "%s`, or name another NVRTC in KERNGRAD_NVRTC",
                       wanted.unfit.text, architecture, driver_version / 1000, wheel);
    if (chosen)
        return kg_fail(error, KG_UNAVAILABLE,
                       "KERNGRAD_NVRTC is `%s`, where there is no NVRTC; set it to a libnvrtc.so "
                       "or its folder",
                       chosen);
    return kg_fail(error, KG_UNAVAILABLE,
                   "NVRTC, NVIDIA's compiler library, was not found; run `pip install %s`, or name "
                   "a libnvrtc.so in KERNGRAD_NVRTC",
                   wheel);
}
