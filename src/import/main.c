/* kerngrad-import: reads one kernel from CUDA, OpenCL C, Metal or LLVM IR, and writes it as IR
 * text. It is a program of its own so that the library never loads LLVM.
 *
 *     kerngrad-import --output OUT --dependencies LIST [--kernel NAME] [-DX]... [-IDIR]... -- FILE
 *
 * With status 0, OUT is the text and LIST is as includes.h says. With status 1, OUT has the line
 * "STATUS LINE COLUMN", a line with the file, and then the message.
 */
#include "base/file.h"
#include "import/debug.h"
#include "import/foreign.h"
#include "import/includes.h"
#include "import/marks.h"
#include "import/targets.h"
#include "ir/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REFUSED = 1, WRONG_USAGE = 2 };

typedef struct job {
    char **arguments;
    const char *output, *dependencies;
    kg_request request;
    kg_importer importer;
} job;

static const char **option_value(job *work, const char *flag)
{
    if (strcmp(flag, "--output") == 0)
        return &work->output;
    if (strcmp(flag, "--dependencies") == 0)
        return &work->dependencies;
    if (strcmp(flag, "--kernel") == 0)
        return &work->request.kernel;
    return strcmp(flag, "--") == 0 ? &work->request.file : NULL;
}

static void parse_arguments(job *work)
{
    kg_request *request = &work->request;
    char **at = work->arguments;
    for (; *at; at++) {
        const char **value = option_value(work, *at);
        if (value && at[1])
            *value = *++at;
        else if ((kg_starts_with(*at, "-D") || kg_starts_with(*at, "-I")) && (*at)[2])
            KG_PUSH(request->arena, request->options, *at);
        else
            break;
    }
    if (*at || !work->output || !work->dependencies || !request->file)
        kg_raise(request->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
                 "usage: kerngrad-import --output OUT --dependencies LIST [--kernel NAME] "
                 "[-DNAME]... [-IDIR]... -- FILE");
}

static void check_system(const job *work, int failure, const char *path)
{
    if (failure)
        kg_raise(work->request.arena, KG_SYSTEM_ERROR, KG_NOWHERE,
                 "cannot write to %s: %s; make room there, or set KERNGRAD_CACHE_DIR", path,
                 strerror(failure));
}

static void make_folder(job *work)
{
    kg_arena *arena = work->request.arena;
    const char *slash = strrchr(work->output, '/');
    const char *beside =
        slash ? kg_copy_string(arena, work->output, slash + 1 - work->output) : ".";
    kg_path parent, folder;
    check_system(work, realpath(beside, parent.text) ? 0 : errno, beside);
    check_system(work, kg_folder_make_temporary(parent.text, &folder), beside);
    work->request.folder = kg_format(arena, "%s", folder.text);
}

static kg_importer fresh_importer(const kg_request *request, LLVMContextRef context,
                                  LLVMBuilderRef builder)
{
    kg_table empty = {.arena = request->arena};
    return (kg_importer){.arena = request->arena,
                         .request = request,
                         .context = context,
                         .llvm_builder = builder,
                         .files = empty,
                         .arguments = empty,
                         .variables = empty,
                         .targets = empty,
                         .parts = empty,
                         .lifted = empty};
}

/* `pairing` is NULL unless this is a backward kernel. */
static kg_function *translate_kernel(kg_importer *importer, const kg_mark *pairing)
{
    const char *name = kg_qualified_name(importer, importer->kernel);
    name = kg_copy_string(importer->arena, name, strcspn(name, "<"));
    kg_function *function = kg_module_add_function(
        importer->module, strrchr(name, ':') ? strrchr(name, ':') + 1 : name);
    function->position = kg_function_position(importer, importer->kernel);
    importer->b = (kg_builder){importer->module, function->body, NULL, function->position};

    bool is_foreign = importer->request->language == KG_LLVM_IR;
    if (pairing)
        kg_declare_backward_arguments(importer, pairing);
    else if (is_foreign)
        kg_declare_foreign_arguments(importer);
    else
        kg_declare_arguments(importer);
    kg_prepare_kernel(importer);
    kg_declare_variables(importer);
    kg_find_targets(importer);
    kg_nest_blocks(importer);
    kg_zero_written_variables(function);
    if (is_foreign)
        kg_infer_buffer_types(function);
    kg_validate(function, "import");
    return function;
}

static void import_backward(const kg_importer *importer, const kg_mark *pairing, const char *name)
{
    kg_request request = *importer->request;
    request.kernel = name;
    kg_importer second = fresh_importer(&request, importer->context, importer->llvm_builder);
    second.module = importer->module;
    kg_load_kernel(&second, &request);
    kg_join_backward(importer, &second, translate_kernel(&second, pairing));
}

static void import_kernel(kg_importer *importer, kg_request *request)
{
    kg_load_kernel(importer, request);
    kg_marks marks = kg_find_marks(importer);
    kg_bind_rules(importer, &marks);
    const kg_mark *pairing = kg_find_pairing(importer, &marks);
    const char *backward = pairing ? kg_backward_kernel_name(importer, pairing) : NULL;
    translate_kernel(importer, NULL);
    if (pairing)
        import_backward(importer, pairing, backward);
}

static void import(void *data)
{
    job *work = data;
    parse_arguments(work);
    make_folder(work);
    kg_importer *importer = &work->importer;
    kg_arena *arena = importer->arena;
    importer->module = kg_module_create(arena);
    import_kernel(importer, &work->request);

    kg_text text = {.arena = arena};
    kg_print_module(&text, importer->module);
    const char *list = kg_list_dependencies(&work->request);
    check_system(work, kg_file_write(work->dependencies, list, strlen(list)), work->dependencies);
    check_system(work, kg_file_write(work->output, text.data, text.length), work->output);
}

static int report(const job *work, const kg_error *error)
{
    FILE *out = work->request.folder ? fopen(work->output, "w") : NULL;
    if (!out) {
        fprintf(stderr, "%s\n", kg_error_message(error));
        return kg_error_status(error) == KG_BAD_ARGUMENT ? WRONG_USAGE : REFUSED;
    }
    fprintf(out, "%d %u %u\n%s\n%s\n", (int)kg_error_status(error), kg_error_line(error),
            kg_error_column(error), kg_error_file(error) ? kg_error_file(error) : "",
            kg_error_message(error));
    fclose(out);
    return REFUSED;
}

static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *data)
{
    (void)diagnostic;
    (void)data;
}

static kg_importer start_importer(const kg_request *request)
{
    LLVMContextRef context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(context, ignore_diagnostic, NULL);
    return fresh_importer(request, context, LLVMCreateBuilderInContext(context));
}

int main(int count, char **arguments)
{
    job work = {.arguments = arguments + (count > 0), .request.arena = kg_arena_create()};
    work.importer = start_importer(&work.request);
    kg_error *error = NULL;
    kg_status status = work.request.arena
                           ? kg_arena_guard(work.request.arena, import, &work, &error)
                           : kg_fail_memory(&error);
    if (work.request.folder)
        kg_folder_remove(work.request.folder);
    int code = status == KG_OK ? 0 : report(&work, error);
    kg_error_destroy(error);
    LLVMDisposeBuilder(work.importer.llvm_builder);
    LLVMContextDispose(work.importer.context);
    kg_arena_destroy(work.request.arena);
    return code;
}
