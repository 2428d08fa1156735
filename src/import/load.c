/* From the user's file to LLVM's IR of one kernel.
 *
 * The whole file is tried first, which is quickest and keeps columns exact. But clang checks host
 * code even when it emits none, and the host's headers are not there. So after a failure the file
 * is preprocessed, with missing includes taken as empty, and cut down to what the kernel needs.
 */
#include "base/file.h"
#include "import/clang.h"
#include "import/debug.h"
#include "import/diagnostics.h"
#include "import/modules.h"
#include "import/prelude.h"
#include "import/ptx.h"
#include "import/shared_objects.h"
#include "import/slice.h"

#include <string.h>

/* What clang is given. A template is instantiated by a main file of ours that follows the user's.
 */
typedef struct sources {
    const char *first, *main;
} sources;

static void check_language(const kg_request *request)
{
    const char *extension = strrchr(request->file, '.');
    if (!extension || (strcmp(extension, ".cu") != 0 && strcmp(extension, ".cuh") != 0))
        kg_raise(request->arena, KG_UNSUPPORTED, KG_NOWHERE,
                 "the language of %s is not supported; give CUDA C++ in a .cu or .cuh file",
                 request->file);
    if (!kg_file_exists(request->file))
        kg_raise(request->arena, KG_BAD_SOURCE, KG_NOWHERE, "there is no file %s; check the path",
                 request->file);
}

static sources prepare_sources(const kg_request *request)
{
    kg_unpack_prelude(request);
    if (!request->kernel || !strchr(request->kernel, '<'))
        return (sources){NULL, request->file};
    return (sources){
        request->file,
        kg_request_write(request, "entry.cu", kg_entry_text(request->arena, request->kernel))};
}

/* ---- Finding the kernel in LLVM's module ---- */

/* LLVM 19 lists kernels in metadata; later versions give them a calling convention. */
static bool is_kernel(const kg_importer *importer, LLVMValueRef function)
{
    static const char list[] = "nvvm.annotations";
    unsigned count = LLVMGetNamedMetadataNumOperands(importer->source, list);
    LLVMValueRef *notes = KG_NEW_ARRAY(importer->arena, LLVMValueRef, count);
    LLVMGetNamedMetadataOperands(importer->source, list, notes);
    for (unsigned i = 0; i < count; i++)
        if (LLVMGetOperand(notes[i], 0) == function)
            return true;
    return LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv;
}

/* The kernels that the request may mean. */
static kg_llvm_values find_candidates(const kg_importer *importer)
{
    kg_llvm_values found = {0};
    const char *wanted = importer->request->kernel;
    LLVMValueRef entry = LLVMGetNamedGlobal(importer->source, KG_ENTRY_NAME);
    KG_EACH_FUNCTION(function, importer->source)
    {
        if (LLVMIsDeclaration(function) || !is_kernel(importer, function))
            continue;
        if (entry
                ? function == kg_llvm_without_casts(LLVMGetInitializer(entry))
                : !wanted || kg_kernel_name_matches(wanted, kg_qualified_name(importer, function)))
            KG_PUSH(importer->arena, found, function);
    }
    return found;
}

/* Returns false if the module has no kernel that fits. */
static bool take_kernel(kg_importer *importer, const char *bitcode)
{
    importer->source = kg_read_own_module(importer, bitcode);
    importer->layout = LLVMGetModuleDataLayout(importer->source);
    kg_llvm_values candidates = find_candidates(importer);
    kg_strings names = {0};
    for (size_t i = 0; i < candidates.count; i++)
        KG_PUSH(importer->arena, names, kg_qualified_name(importer, candidates.items[i]));
    if (candidates.count > 0)
        importer->kernel =
            candidates.items[names.count == 1 ? 0 : kg_request_choose(importer->request, &names)];
    return candidates.count > 0;
}

/* ---- Slicing ---- */

static bool stays_in_folder(const char *name)
{
    int climbs = 0;
    for (const char *at = name; (at = strstr(at, "..")); at += 2)
        climbs++;
    return *name != '/' && climbs <= KG_STAND_IN_DEPTH;
}

/* clang lists an include that it does not find as it is spelled, so a file of that name may well
 * exist in the working folder. An empty stand-in does no harm, since it is searched last. */
static void stand_in_for_missing(kg_request *request, const kg_strings *includes)
{
    for (size_t i = 0; i < includes->count; i++) {
        const char *name = includes->items[i];
        if (stays_in_folder(name))
            kg_request_write(request, kg_format(request->arena, KG_STAND_IN_FOLDER "%s", name), "");
    }
}

static void note_missing(kg_request *request)
{
    const char *folder = kg_request_path(request, KG_STAND_IN_FOLDER);
    for (size_t i = 0; i < request->read.count; i++)
        if (kg_starts_with(request->read.items[i], folder))
            KG_PUSH(request->arena, request->missing, request->read.items[i] + strlen(folder));
}

static const char *preprocess(kg_request *request, sources input, bool lacks_include)
{
    if (lacks_include) {
        kg_clang_result found =
            kg_run_clang(request, KG_CLANG_FIND_INCLUDES, input.first, input.main);
        stand_in_for_missing(request, &found.includes);
    }
    kg_clang_result result = kg_run_clang(request, KG_CLANG_PREPROCESS, input.first, input.main);
    if (!result.succeeded && !lacks_include)
        return preprocess(request, input, true);
    request->read = result.includes;
    note_missing(request);
    const char *text = result.succeeded ? kg_read_text(request->arena, result.output) : NULL;
    if (!text)
        kg_raise_diagnostic(request, kg_first_diagnostic(request, result.log));
    return text;
}

/* Of two reports of one error, the whole file's has the exact column. */
static kg_diagnostic better_diagnostic(kg_diagnostic whole, kg_diagnostic sliced)
{
    return whole.position.line == sliced.position.line && strcmp(whole.text, sliced.text) == 0
               ? whole
               : sliced;
}

static kg_clang_result compile_slice(const kg_request *request, const char *text)
{
    return kg_run_clang(request, KG_CLANG_COMPILE_EXPANDED, NULL,
                        kg_request_write(request, "slice.cu", text));
}

static void load_slice(kg_importer *importer, kg_request *request, sources input,
                       kg_diagnostic whole)
{
    const char *text = preprocess(request, input, strstr(whole.text, "file not found") != NULL);
    kg_slice slice = kg_slice_source(request, kg_escape_ptx_registers(request, text));
    kg_clang_result result = compile_slice(request, slice.text);
    if (kg_is_about_shared_object(result.log))
        result = compile_slice(request, kg_unconstruct_shared(request, slice.text));
    if (!result.succeeded)
        kg_raise_diagnostic(request,
                            better_diagnostic(whole, kg_first_diagnostic(request, result.log)));
    if (!take_kernel(importer, result.output))
        kg_raise(request->arena, KG_BAD_SOURCE, KG_NOWHERE,
                 "the kernel '%s' in %s is a template; name it with its arguments, as in "
                 "--kernel '%s<...>'",
                 slice.kernel, request->file, slice.kernel);
}

void kg_load_kernel(kg_importer *importer, kg_request *request)
{
    check_language(request);
    sources input = prepare_sources(request);
    kg_clang_result whole = kg_run_clang(request, KG_CLANG_COMPILE, input.first, input.main);
    request->read = whole.includes;
    if (!whole.succeeded || !take_kernel(importer, whole.output))
        load_slice(importer, request, input, kg_first_diagnostic(request, whole.log));
}
