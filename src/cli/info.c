/* `kerngrad info`: versions, and each device with its limits or the reason why it is absent. */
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

/* Frees the error. */
static const char *reason_of(kg_error *error)
{
    static const char prefix[] = "error: ";
    const char *message = kg_error_message(error);
    bool has_prefix = strncmp(message, prefix, strlen(prefix)) == 0;
    const char *reason = cli_format("%s", message + (has_prefix ? strlen(prefix) : 0));
    kg_error_destroy(error);
    return reason;
}

static report examine(const char *kind, unsigned index)
{
    report result = {.kind = kind};
    kg_error *error = NULL;
    if (kg_device_open(cli_format("%s:%u", kind, index), &result.device, &error) != KG_OK)
        result.reason = reason_of(error);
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

/* Reading a kernel that is named after clang's version also shows that reading works. */
static void print_clang(bool is_json)
{
    static const char source[] = "#define NAME(major, minor) JOINED(major, minor)\n"
                                 "#define JOINED(major, minor) v##major##_##minor\n"
                                 "__global__ void NAME(__clang_major__, __clang_minor__)() {}\n";
    kg_kernel *kernel;
    kg_error *error = NULL;
    bool works = kg_kernel_load_text(source, "cu", NULL, NULL, &kernel, &error) == KG_OK;
    char *version = cli_format("%s", works ? kg_kernel_name(kernel) + 1 : "");
    kg_kernel_destroy(kernel);
    if (works)
        version[strcspn(version, "_")] = '.';
    if (is_json)
        print_json_string(works ? "clang" : "clang_reason", works ? version : reason_of(error));
    else if (works)
        printf("clang %s reads the source files\n", version);
    else
        printf("source files cannot be read\n    %s\n", reason_of(error));
}

/* Only the first of a kind is shown if it is absent. */
static void print_devices(bool is_json)
{
    const char *best = NULL;
    kg_device *device;
    if (kg_device_open(NULL, &device, NULL) == KG_OK)
        best = cli_format("%s", kg_device_name(device));
    for (size_t i = 0; kg_device_kind(i); i++) {
        report about = examine(kg_device_kind(i), 0);
        for (unsigned index = 0; index == 0 || about.device; about = examine(about.kind, ++index)) {
            about.is_default = about.device && best && !strcmp(kg_device_name(about.device), best);
            if (is_json)
                print_json(&about, i == 0 && index == 0);
            else
                print_text(&about);
            kg_device_destroy(about.device);
        }
    }
    kg_device_destroy(device);
}

void cli_info(const cli_options *options)
{
    printf(options->is_json ? "{\"version\": \"%s\", " : "kerngrad %s\n", kg_version());
    print_clang(options->is_json);
    if (options->is_json)
        printf("\"devices\": [");
    print_devices(options->is_json);
    if (options->is_json)
        printf("\n]}\n");
}
