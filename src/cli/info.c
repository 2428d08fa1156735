/* `kerngrad info`: each kind of device with its limits, or the reason why it is absent. */
#include "commands.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct report {
    const char *kind;
    kg_device *device; /* NULL if it is absent */
    const char *reason;
    bool is_default;
} report;

static const struct limit {
    kg_limit limit;
    const char *key, *text;
} limits[] = {
    {KG_LIMIT_BLOCK_THREADS, "block_threads", "threads in a block"},
    {KG_LIMIT_SHARED_BYTES, "shared_bytes", "bytes of shared memory"},
    {KG_LIMIT_PROCESSORS, "processors", "processors"},
};

static report examine(const char *kind)
{
    static const char prefix[] = "error: ";
    report result = {.kind = kind};
    kg_error *error = NULL;
    if (kg_device_open(kind, &result.device, &error) != KG_OK) {
        const char *message = kg_error_message(error);
        bool has_prefix = strncmp(message, prefix, strlen(prefix)) == 0;
        result.reason = cli_format("%s", message + (has_prefix ? strlen(prefix) : 0));
        kg_error_destroy(error);
    }
    return result;
}

static void print_text(const report *about)
{
    if (!about->device) {
        printf("%s: absent\n    %s\n", about->kind, about->reason);
        return;
    }
    printf("%s: present%s\n    %s\n", kg_device_name(about->device),
           about->is_default ? ", the default" : "", kg_device_description(about->device));
    for (size_t i = 0; i < CLI_LENGTH(limits); i++)
        printf("%s%" PRIu64 " %s", i ? ", " : "    ",
               kg_device_limit(about->device, limits[i].limit), limits[i].text);
    putchar('\n');
}

static void print_json_string(const char *key, const char *text)
{
    printf("\"%s\": \"", key);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            printf("\\u%04x", (unsigned)*text);
        else
            putchar(*text);
    }
    printf("\", ");
}

static void print_json(const report *about, bool is_first)
{
    printf("%s\n  {", is_first ? "" : ",");
    print_json_string("kind", about->kind);
    print_json_string("name", about->device ? kg_device_name(about->device) : about->kind);
    if (about->device)
        print_json_string("description", kg_device_description(about->device));
    else
        print_json_string("reason", about->reason);
    for (size_t i = 0; about->device && i < CLI_LENGTH(limits); i++)
        printf("\"%s\": %" PRIu64 ", ", limits[i].key,
               kg_device_limit(about->device, limits[i].limit));
    printf("\"present\": %s, \"default\": %s}", about->device ? "true" : "false",
           about->is_default ? "true" : "false");
}

void cli_info(const cli_options *options)
{
    if (options->is_json)
        printf("{\"version\": \"%s\", \"devices\": [", kg_version());
    else
        printf("kerngrad %s\n", kg_version());
    bool has_default = false;
    for (size_t i = 0; kg_device_kind(i); i++) {
        report about = examine(kg_device_kind(i));
        about.is_default = about.device && !has_default;
        has_default |= about.is_default;
        if (options->is_json)
            print_json(&about, i == 0);
        else
            print_text(&about);
        kg_device_destroy(about.device);
    }
    if (options->is_json)
        printf("\n]}\n");
}
