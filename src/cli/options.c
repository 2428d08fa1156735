/* Reads the command line. One table says which commands take which flags. */
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SEE_HELP "see kerngrad --help"

static const char *const command_names[] = {
    [CLI_RUN] = "run",   [CLI_GRAD] = "grad",   [CLI_JVP] = "jvp",
    [CLI_DIFF] = "diff", [CLI_CHECK] = "check", [CLI_EVAL] = "eval",
    [CLI_INFO] = "info", [CLI_HELP] = "help",   [CLI_VERSION] = "--version",
};

enum {
    GRAD = 1 << CLI_GRAD,
    JVP = 1 << CLI_JVP,
    CHECK = 1 << CLI_CHECK,
    DIFF = 1 << CLI_DIFF,
    EVAL = 1 << CLI_EVAL,
    INFO = 1 << CLI_INFO,
    RESULTS = 1 << CLI_RUN | GRAD | JVP,
    LAUNCH = RESULTS | CHECK,
    KERNELS = LAUNCH | DIFF,
    COMPILE = KERNELS | EVAL
};

typedef enum flag_id {
    KERNEL,
    GRID,
    BLOCK,
    SHARED,
    DEVICE,
    OUT,
    DEFINE,
    INCLUDE,
    FUNCTIONS,
    SEED,
    WRT,
    TANGENT,
    OFFSET,
    OPTION,
    DISABLE,
    WORKSPACE,
    PROFILE,
    DOUBLE_AS_FLOAT,
    CHECKED,
    ALL_BLOCKS,
    NO_DERIVATIVES,
    CAST,
    TIME,
    EXPLAIN,
    JSON,
    OF,
    MODE,
    TARGET,
    NAME,
    OUT_FILE,
    FLAG_COUNT
} flag_id;

static const struct flag {
    const char *name;
    const char *value; /* how it is written; NULL if the flag takes none */
    unsigned taken_by, needed_by;
    bool repeats;
} flags[FLAG_COUNT] = {
    [KERNEL] = {"--kernel", "NAME", KERNELS, 0, false},
    [GRID] = {"--grid", "X[,Y[,Z]]", KERNELS, LAUNCH, false},
    [BLOCK] = {"--block", "X[,Y[,Z]]", KERNELS, LAUNCH, false},
    [SHARED] = {"--shared", "BYTES", KERNELS, 0, false},
    [DEVICE] = {"--device", "NAME", LAUNCH | EVAL, 0, false},
    [OUT] = {"--out", "DIR", RESULTS | EVAL, RESULTS | EVAL, false},
    [DEFINE] = {"-D", "NAME[=VALUE]", COMPILE, 0, true},
    [INCLUDE] = {"-I", "DIR", COMPILE, 0, true},
    [FUNCTIONS] = {"--functions", "FILE", DIFF | EVAL, 0, false},
    [SEED] = {"--seed", "NAME=FILE.npy", GRAD | EVAL, 0, true},
    [WRT] = {"--wrt", "NAME[,NAME]...", GRAD | CHECK | DIFF | EVAL, GRAD, true},
    [TANGENT] = {"--tangent", "NAME=VALUE", JVP | EVAL, JVP, true},
    [OFFSET] = {"--offset", "NAME=ELEMENTS", LAUNCH, 0, true},
    [OPTION] = {"--option", "NAME=VALUE", COMPILE, 0, true},
    [DISABLE] = {"--disable", "PASS[,PASS]...", COMPILE, 0, false},
    [WORKSPACE] = {"--workspace", "BYTES", COMPILE, 0, false},
    [PROFILE] = {"--profile", "apple", COMPILE, 0, false},
    [DOUBLE_AS_FLOAT] = {"--double-as-float", NULL, COMPILE, 0, false},
    [CHECKED] = {"--checked", NULL, LAUNCH | EVAL, 0, false},
    [ALL_BLOCKS] = {"--all-blocks", NULL, CHECK, 0, true},
    [NO_DERIVATIVES] = {"--no-derivatives", NULL, CHECK, 0, true},
    [CAST] = {"--cast", NULL, LAUNCH, 0, true},
    [TIME] = {"--time", NULL, LAUNCH, 0, true},
    [EXPLAIN] = {"--explain", NULL, GRAD, 0, true},
    [JSON] = {"--json", NULL, INFO, 0, true},
    [OF] = {"--of", "NAME[,NAME]...", CHECK | DIFF, 0, true},
    [MODE] = {"--mode", "reverse|forward", DIFF, 0, false},
    [TARGET] = {"--target", "cuda|metal|opencl|c", DIFF, 0, false},
    [NAME] = {"--name", "NAME", DIFF, 0, false},
    [OUT_FILE] = {"-o", "FILE", DIFF, DIFF, false},
};

const cli_pair *cli_pairs_find(const cli_pairs *pairs, const char *name)
{
    for (size_t i = 0; i < pairs->count; i++)
        if (strcmp(pairs->items[i].name, name) == 0)
            return &pairs->items[i];
    return NULL;
}

const char *const *cli_pairs_words(const cli_pairs *pairs)
{
    const char **words = (const char **)cli_keep(pairs->count + 1, sizeof *words);
    for (size_t i = 0; i < pairs->count; i++) {
        const cli_pair *pair = &pairs->items[i];
        words[i] = pair->value ? cli_format("%s=%s", pair->name, pair->value) : pair->name;
    }
    return pairs->count ? words : NULL;
}

static void add_pair(cli_pairs *pairs, const char *what, const char *name, const char *value)
{
    if (cli_pairs_find(pairs, name))
        cli_fail_usage("%s `%s` is given twice; give it once", what, name);
    bool is_full = (pairs->count & (pairs->count - 1)) == 0; /* room doubles at powers of two */
    if (is_full) {
        cli_pair *larger = cli_keep(2 * pairs->count + 1, sizeof *larger);
        for (size_t i = 0; i < pairs->count; i++)
            larger[i] = pairs->items[i];
        pairs->items = larger;
    }
    pairs->items[pairs->count++] = (cli_pair){name, value};
}

static void add_assignment(cli_pairs *pairs, const char *what, const char *word)
{
    const char *equals = strchr(word, '=');
    if (!equals || equals == word || !equals[1])
        cli_fail_usage("%s `%s` lacks a name or a value; write NAME=VALUE", what, word);
    add_pair(pairs, what, cli_format("%.*s", (int)(equals - word), word), equals + 1);
}

static _Noreturn void refuse_value(const struct flag *flag, const char *value)
{
    cli_fail_usage("`%s` is not a value for %s; write %s %s", value, flag->name, flag->name,
                   flag->value);
}

static void add_names(cli_pairs *names, const struct flag *flag, const char *value)
{
    for (char *rest = cli_format("%s", value), *name; (name = strsep(&rest, ","));) {
        if (!*name)
            refuse_value(flag, value);
        if (!cli_pairs_find(names, name))
            add_pair(names, flag->name, name, NULL);
    }
}

static uint64_t parse_count(const struct flag *flag, const char *value, const char *digits,
                            uint64_t most)
{
    char *end;
    errno = 0;
    uint64_t count = strtoull(digits, &end, 10);
    if (!isdigit((unsigned char)*digits) || *end)
        refuse_value(flag, value);
    if (errno || count > most)
        cli_fail_usage("%s %s is too large; the most that can be given is %llu", flag->name, value,
                       (unsigned long long)most);
    return count;
}

static void parse_extent(uint32_t extent[3], const struct flag *flag, const char *value)
{
    char *rest = cli_format("%s", value);
    for (int axis = 0; axis < 3; axis++)
        extent[axis] =
            rest ? (uint32_t)parse_count(flag, value, strsep(&rest, ","), UINT32_MAX) : 1;
    if (rest)
        refuse_value(flag, value);
}

/* The flag's way of writing its value lists the choices. */
static const char *check_choice(const struct flag *flag, const char *value)
{
    if (strchr(value, '|') || !strstr(cli_format("|%s|", flag->value), cli_format("|%s|", value)))
        refuse_value(flag, value);
    return value;
}

static void apply_flag(cli_options *options, flag_id id, const char *value)
{
    const struct flag *flag = &flags[id];
    switch (id) {
    case KERNEL: options->kernel = value; break;
    case GRID: parse_extent(options->grid, flag, value); break;
    case BLOCK: parse_extent(options->block, flag, value); break;
    case SHARED: options->shared_bytes = parse_count(flag, value, value, SIZE_MAX); break;
    case DEVICE: options->device = value; break;
    case OUT:
    case OUT_FILE: options->out = value; break;
    case DEFINE:
    case INCLUDE:
        options->source_options[options->source_option_count++] =
            cli_format("%s%s", flag->name, value);
        break;
    case FUNCTIONS: options->functions = value; break;
    case SEED: add_assignment(&options->seeds, "the seed", value); break;
    case WRT: add_names(&options->wrt, flag, value); break;
    case TANGENT: add_assignment(&options->tangents, "the tangent", value); break;
    case OFFSET: add_assignment(&options->offsets, "the offset", value); break;
    case OPTION: add_assignment(&options->launch_options, "the option", value); break;
    case DISABLE:
    case NAME:
    case PROFILE:
    case WORKSPACE:
        add_pair(&options->launch_options, "the option", flag->name + strlen("--"), value);
        break;
    case DOUBLE_AS_FLOAT:
        add_pair(&options->launch_options, "the option", "double", "float");
        break;
    case CHECKED: add_pair(&options->launch_options, "the option", "checked", "1"); break;
    case ALL_BLOCKS: add_pair(&options->launch_options, "the option", "all_blocks", "1"); break;
    case NO_DERIVATIVES: options->skips_derivatives = true; break;
    case CAST: options->casts = true; break;
    case TIME: options->times = true; break;
    case EXPLAIN: options->explains = true; break;
    case JSON: options->is_json = true; break;
    case OF: add_names(&options->of, flag, value); break;
    case MODE: options->is_forward = strcmp(check_choice(flag, value), "forward") == 0; break;
    case TARGET: options->target = check_choice(flag, value); break;
    case FLAG_COUNT: break;
    }
}

/* Sets `*value` where the word holds it too, as in --grid=4 and -DN=4. */
static flag_id find_flag(const char *word, const char **value)
{
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        size_t length = strlen(flags[id].name);
        if (strncmp(word, flags[id].name, length) != 0)
            continue;
        const char *rest = word + length;
        bool is_short = word[1] != '-';
        if (*rest && !(flags[id].value && (is_short || *rest == '=')))
            continue;
        *value = *rest ? rest + !is_short : NULL;
        return id;
    }
    cli_fail_usage("unknown option `%s`; " SEE_HELP, word);
}

/* Returns how many words the flag takes up. */
static int parse_flag(cli_options *options, char **words, bool *given)
{
    const char *value;
    flag_id id = find_flag(words[0], &value);
    const struct flag *flag = &flags[id];
    if (!(flag->taken_by & 1U << options->command))
        cli_fail_usage("%s does not take %s; " SEE_HELP, command_names[options->command],
                       flag->name);
    if (given[id] && !flag->repeats)
        cli_fail_usage("%s is given twice; give it once", flag->name);
    given[id] = true;
    bool takes_next = flag->value && !value;
    if (takes_next && words[1] && strncmp(words[1], "--", 2) != 0)
        value = words[1];
    if (flag->value && (!value || !*value))
        cli_fail_usage("%s lacks its value; write %s %s", flag->name, flag->name, flag->value);
    apply_flag(options, id, value ? value : "");
    return takes_next ? 2 : 1;
}

static bool takes_source(cli_command command)
{
    return COMPILE & 1U << command;
}

static void parse_operand(cli_options *options, const char *word)
{
    if (!takes_source(options->command))
        cli_fail_usage("%s does not take `%s`; " SEE_HELP, command_names[options->command], word);
    if (options->file)
        add_assignment(&options->arguments, "the argument", word);
    else
        options->file = word;
}

static void check_complete(const cli_options *options, const bool *given)
{
    const char *command = command_names[options->command];
    if (takes_source(options->command) && !options->file)
        cli_fail_usage("%s needs %s; " SEE_HELP, command,
                       options->command == CLI_EVAL ? "a formula" : "the kernel's source file");
    if (options->command == CLI_DIFF && given[BLOCK] && !options->block[0])
        cli_fail_usage("--block has no threads; give some, or leave it out to serve any launch");
    for (flag_id id = 0; id < FLAG_COUNT; id++)
        if (!given[id] && flags[id].needed_by & 1U << options->command)
            cli_fail_usage("%s needs %s %s; " SEE_HELP, command, flags[id].name, flags[id].value);
}

static cli_command find_command(const char *word)
{
    if (!word)
        cli_fail_usage(
            "no command is given; use run, grad, jvp, check, diff, eval or info, or " SEE_HELP);
    for (size_t i = 0; i < CLI_LENGTH(command_names); i++)
        if (strcmp(word, command_names[i]) == 0)
            return (cli_command)i;
    cli_fail_usage(
        "unknown command `%s`; use run, grad, jvp, check, diff, eval or info, or " SEE_HELP, word);
}

static bool asks_for_help(char **words)
{
    for (; *words && strcmp(*words, "--") != 0; words++)
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            return true;
    return false;
}

cli_options cli_options_parse(int count, char **words)
{
    if (asks_for_help(words))
        return (cli_options){.command = CLI_HELP};
    cli_options options = {
        .command = find_command(count > 1 ? words[1] : NULL),
        .source_options = (const char **)cli_keep((size_t)count, sizeof(char *)),
    };
    bool given[FLAG_COUNT] = {0}, has_flags = true;
    for (words += 2; *words;) {
        if (!has_flags || **words != '-') {
            parse_operand(&options, *words++);
        } else if (strcmp(*words, "--") == 0) {
            has_flags = false;
            words++;
        } else {
            words += parse_flag(&options, words, given);
        }
    }
    check_complete(&options, given);
    return options;
}
