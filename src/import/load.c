/* From the user's file to LLVM's IR of one kernel.
 *
 * Of CUDA, the whole file is tried first, which is quickest and keeps columns exact. But clang
 * checks host code even when it emits none, and the host's headers are not there. So after a
 * failure the file is preprocessed, with missing includes taken as empty, and cut down to what the
 * kernel needs.
 */
#include "base/file.h"
#include "import/clang.h"
#include "import/debug.h"
#include "import/foreign.h"
#include "import/marks.h"
#include "import/metal.h"
#include "import/modules.h"
#include "import/opencl.h"
#include "import/prelude.h"
#include "import/whole_file.h"

#include <assert.h>
#include <string.h>
#include <strings.h>

static kg_language find_language(const kg_request *request)
{
    static const struct {
        const char *extension;
        kg_language language;
    } known[] = {{".cu", KG_CUDA},     {".cuh", KG_CUDA},   {".cl", KG_OPENCL},
                 {".metal", KG_METAL}, {".ll", KG_LLVM_IR}, {".bc", KG_LLVM_IR}};
    const char *extension = strrchr(request->file, '.');
    for (size_t i = 0; extension && i < KG_LENGTH(known); i++)
        if (strcasecmp(extension, known[i].extension) == 0)
            return known[i].language;
    kg_raise(
        request->arena, KG_UNSUPPORTED, KG_NOWHERE,
        "the language of %s is not supported; give CUDA C++ in a .cu or .cuh file, OpenCL C in "
        "a .cl file, Metal in a .metal file, or LLVM IR in a .ll or .bc file",
        request->file);
}

static kg_sources prepare_sources(const kg_request *request)
{
    if (!kg_request_names_instance(request))
        return (kg_sources){NULL, request->file};
    return (kg_sources){
        request->file,
        kg_request_write(request, "entry.cu", kg_entry_text(request->arena, request->kernel))};
}

/* ---- Finding the kernel in LLVM's module ---- */

/* A note is a function, and then pairs of a word and a number. */
static bool notes_kernel(LLVMValueRef note, LLVMValueRef function)
{
    for (int i = 1; i < LLVMGetNumOperands(note) && LLVMGetOperand(note, 0) == function; i += 2) {
        unsigned length = 0;
        LLVMValueRef key = LLVMGetOperand(note, i);
        const char *word = key ? LLVMGetMDString(key, &length) : NULL;
        if (length == strlen("kernel") && memcmp(word, "kernel", length) == 0)
            return true;
    }
    return false;
}

/* LLVM 19 lists kernels in metadata; later versions give them a calling convention. */
static bool is_kernel(const kg_importer *importer, LLVMValueRef function)
{
    static const char list[] = "nvvm.annotations";
    unsigned count = LLVMGetNamedMetadataNumOperands(importer->source, list);
    LLVMValueRef *notes = KG_NEW_ARRAY(importer->arena, LLVMValueRef, count);
    LLVMGetNamedMetadataOperands(importer->source, list, notes);
    for (unsigned i = 0; i < count; i++)
        if (notes_kernel(notes[i], function))
            return true;
    return LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv;
}

static bool may_be_meant(const kg_importer *importer, LLVMValueRef function)
{
    const char *wanted = importer->request->kernel;
    bool is_metal = importer->request->language == KG_METAL;
    LLVMValueRef entry = LLVMGetNamedGlobal(importer->source, KG_ENTRY_NAME);
    if (!is_metal && !is_kernel(importer, function))
        return false;
    if (entry)
        return function == kg_llvm_without_casts(LLVMGetInitializer(entry));
    if (is_metal)
        return kg_llvm_is_in_section(function, KG_KERNEL_SECTION);
    return !wanted || kg_kernel_name_matches(wanted, kg_qualified_name(importer, function));
}

static kg_llvm_values find_candidates(const kg_importer *importer)
{
    kg_llvm_values found = {0};
    KG_EACH_FUNCTION(function, importer->source)
    if (!LLVMIsDeclaration(function) && may_be_meant(importer, function))
        KG_PUSH(importer->arena, found, function);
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

static void take_slice(kg_importer *importer, kg_compiled_slice slice)
{
    const kg_request *request = importer->request;
    if (!take_kernel(importer, slice.bitcode))
        kg_raise(request->arena, KG_BAD_SOURCE, KG_NOWHERE,
                 "the kernel '%s' in %s is a template; name it with its arguments, as in "
                 "--kernel '%s<...>'",
                 slice.kernel, request->file, slice.kernel);
    importer->slice = slice.text;
    importer->unusable = slice.unusable;
}

/* Here a template's instances exist already, so its arguments choose among them. */
static bool is_instance(const kg_importer *importer, LLVMValueRef function)
{
    const kg_request *request = importer->request;
    if (!kg_request_names_instance(request))
        return true;
    const char *own = kg_spell(request->arena, function).template_arguments;
    for (const char *at = strchr(request->kernel, '<');; at++, own++) {
        at += strspn(at, " ");
        own += strspn(own, " ");
        if (*at != *own || !*at)
            return *at == *own;
    }
}

static void load_foreign(kg_importer *importer)
{
    const char *wanted = importer->request->kernel;
    kg_read_foreign(importer);
    importer->layout = LLVMGetModuleDataLayout(importer->source);
    kg_llvm_values kernels = {0};
    kg_strings names = {0};
    KG_EACH_FUNCTION(function, importer->source)
    {
        if (LLVMIsDeclaration(function) || !is_kernel(importer, function))
            continue;
        const char *name = kg_qualified_name(importer, function);
        if (!strchr(name, '<'))
            name = kg_format(importer->arena, "%s%s", name,
                             kg_spell(importer->arena, function).template_arguments);
        if (wanted && strcmp(wanted, kg_llvm_name(function)) == 0)
            name = wanted;
        else if (!is_instance(importer, function))
            continue;
        KG_PUSH(importer->arena, kernels, function);
        KG_PUSH(importer->arena, names, name);
    }
    if (kernels.count == 0 && wanted)
        kg_raise(importer->arena, KG_BAD_SOURCE, KG_NOWHERE,
                 "%s has no kernel called '%s'; name one that it defines", importer->request->file,
                 wanted);
    size_t chosen = kg_request_choose(importer->request, &names);
    assert(chosen < kernels.count);
    importer->kernel = kernels.items[chosen];
}

static void load_cuda(kg_importer *importer, kg_request *request)
{
    kg_sources input = prepare_sources(request);
    kg_clang_result whole = kg_run_clang(request, KG_CLANG_COMPILE, input.first, input.main);
    request->read = whole.includes;
    if (!whole.succeeded || !take_kernel(importer, whole.output))
        take_slice(importer,
                   kg_compile_slice(request, input, kg_first_diagnostic(request, whole.log)));
}

static void load_opencl(kg_importer *importer, kg_request *request)
{
    kg_clang_result whole = kg_run_clang(request, KG_CLANG_COMPILE, NULL, request->file);
    request->read = whole.includes;
    if (!whole.succeeded)
        kg_raise_diagnostic(request, kg_first_diagnostic(request, whole.log));
    importer->source = kg_read_own_module(importer, whole.output);
    importer->layout = LLVMGetModuleDataLayout(importer->source);
    importer->kernel = kg_choose_opencl_kernel(importer);
    kg_narrow_vector_stores(importer);
}

/* Metal shifts by the low bits of a distance, as OpenCL does. */
static void wrap_shift_distances(const kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_all_instructions(importer->arena, importer->source);
    for (size_t i = 0; i < all.count; i++) {
        LLVMValueRef shift = all.items[i];
        LLVMOpcode opcode = LLVMGetInstructionOpcode(shift);
        kg_type type = kg_llvm_scalar_type(LLVMTypeOf(shift));
        if ((opcode != LLVMShl && opcode != LLVMLShr && opcode != LLVMAShr) || type == KG_VOID)
            continue;
        LLVMValueRef mask = LLVMConstInt(LLVMTypeOf(shift), kg_type_bits(type) - 1, false);
        kg_llvm_build_before(importer->llvm_builder, shift);
        LLVMSetOperand(shift, 1,
                       LLVMBuildAnd(importer->llvm_builder, LLVMGetOperand(shift, 1), mask, ""));
    }
}

static void load_metal(kg_importer *importer, kg_request *request)
{
    take_slice(importer, kg_compile_metal(request, prepare_sources(request)));
    wrap_shift_distances(importer);
}

void kg_load_kernel(kg_importer *importer, kg_request *request)
{
    request->language = find_language(request);
    if (!kg_file_exists(request->file))
        kg_raise(request->arena, KG_BAD_SOURCE, KG_NOWHERE, "there is no file %s; check the path",
                 request->file);
    kg_unpack_prelude(request);
    switch (request->language) {
    case KG_LLVM_IR: load_foreign(importer); break;
    case KG_OPENCL: load_opencl(importer, request); break;
    case KG_METAL: load_metal(importer, request); break;
    default: load_cuda(importer, request);
    }
}

const char *kg_reload_kernel(kg_importer *importer, const char *more)
{
    const kg_request *request = importer->request;
    const char *start = importer->slice;
    if (!start)
        start = kg_request_names_instance(request) ? kg_entry_text(importer->arena, request->kernel)
                                                   : "";
    const char *path =
        kg_request_write(request, "again.cu", kg_format(importer->arena, "%s%s", start, more));
    kg_clang_result result = importer->slice
                                 ? kg_run_clang(request, KG_CLANG_COMPILE_EXPANDED, NULL, path)
                                 : kg_run_clang(request, KG_CLANG_COMPILE, request->file, path);
    return result.succeeded && take_kernel(importer, result.output) ? NULL : result.log;
}
