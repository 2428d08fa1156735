/* A launch's options, each set by name from a string. */
#include "runtime/runtime.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static kg_status set_disabled(kg_options *options, const char *list, kg_error **error)
{
#define KG_SWITCH(id, name) name,
    static const char *const names[] = {KG_SWITCHES(KG_SWITCH) "all"};
#undef KG_SWITCH
    kg_switches switches = KG_ALL_SWITCHES;
    while (*list) {
        size_t length = strcspn(list, ","), i = 0;
        while (i < KG_LENGTH(names) &&
               (strlen(names[i]) != length || strncmp(names[i], list, length) != 0))
            i++;
        if (i == KG_LENGTH(names))
#define KG_SWITCH(id, name) name ", "
            return kg_fail(
                error, KG_BAD_ARGUMENT,
                "no optimisation is called `%.*s`; choose from " KG_SWITCHES(KG_SWITCH) "all",
                (int)length, list);
#undef KG_SWITCH
        switches &= i == KG_SWITCH_COUNT ? 0 : ~((kg_switches)1 << i);
        list += length + (list[length] == ',');
    }
    options->switches = switches;
    return KG_OK;
}

static kg_status set_workspace(kg_options *options, const char *value, kg_error **error)
{
    errno = 0;
    uint64_t bytes = strtoull(value, NULL, 10);
    if (!*value || value[strspn(value, "0123456789")] || errno)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the workspace cannot be `%s`; give a number of bytes", value);
    options->workspace = bytes;
    return KG_OK;
}

static kg_status set_string(char **option, const char *value, kg_error **error)
{
    char *copy = *value ? strdup(value) : NULL;
    if (*value && !copy)
        return kg_fail_memory(error);
    free(*option);
    *option = copy;
    return KG_OK;
}

static kg_status set_flag(bool *flag, const char *name, const char *value, const char *off,
                          const char *on, kg_error **error)
{
    if (strcmp(value, off) != 0 && strcmp(value, on) != 0)
        return kg_fail(error, KG_BAD_ARGUMENT, "the option %s cannot be `%s`; choose %s or %s",
                       name, value, on, off);
    *flag = strcmp(value, on) == 0;
    return KG_OK;
}

/* A shape that is already set must keep the new limits. */
static kg_status set_profile(kg_launch *launch, const char *value, kg_error **error)
{
    kg_launch trial = *launch;
    KG_TRY(set_flag(&trial.options.settings.is_apple, "profile", *value ? value : "none", "none",
                    "apple", error));
    if (launch->has_shape) {
        KG_TRY(kg_check_extents(&trial, launch->grid, launch->block, error));
        KG_TRY(kg_check_shared(&trial, launch->shared_bytes, error));
    }
    launch->options.settings = trial.options.settings;
    return KG_OK;
}

kg_status kg_launch_set_option(kg_launch *launch, const char *name, const char *value,
                               kg_error **error)
{
    if (!name || !value)
        return kg_fail(error, KG_BAD_ARGUMENT, "an option needs a name and a value; pass both");
    kg_settings *settings = &launch->options.settings;
    if (strcmp(name, "profile") == 0)
        return set_profile(launch, value, error);
    if (strcmp(name, "double") == 0)
        return set_flag(&settings->narrows_doubles, name, value, "double", "float", error);
    if (strcmp(name, "checked") == 0)
        return set_flag(&settings->is_checked, name, value, "0", "1", error);
    if (strcmp(name, "all_blocks") == 0)
        return set_flag(&launch->options.checks_all_blocks, name, value, "0", "1", error);
    if (strcmp(name, "disable") == 0)
        return set_disabled(&launch->options, value, error);
    if (strcmp(name, "workspace") == 0)
        return set_workspace(&launch->options, value, error);
    if (strcmp(name, "dump") == 0)
        return set_string(&launch->options.dump, value, error);
    if (strcmp(name, "dump_file") == 0)
        return set_string(&launch->options.dump_file, value, error);
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "no option is called `%s`; choose from profile, double, checked, all_blocks, "
                   "disable, workspace, dump, dump_file",
                   name);
}
