/* Reading and linking LLVM's modules. */
#include "import/modules.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>
#include <llvm/Config/llvm-config.h>
#include <string.h>

LLVMModuleRef kg_read_own_module(const kg_importer *importer, const char *path)
{
    LLVMMemoryBufferRef bitcode = NULL;
    LLVMModuleRef module = NULL;
    char *message = NULL;
    bool failed = LLVMCreateMemoryBufferWithContentsOfFile(path, &bitcode, &message) ||
                  LLVMParseBitcodeInContext2(importer->context, bitcode, &module);
    LLVMDisposeMemoryBuffer(bitcode);
    LLVMDisposeMessage(message);
    if (failed)
        kg_raise(importer->arena, KG_UNAVAILABLE, KG_NOWHERE,
                 "LLVM %d cannot read what clang wrote; set KERNGRAD_CLANG to clang-%d",
                 LLVM_VERSION_MAJOR, LLVM_VERSION_MAJOR);
    return module;
}

/* Modules whose flags differ do not link, and the C API can drop flags only from the text. */
static LLVMModuleRef without_flags(const kg_importer *importer, LLVMModuleRef module)
{
    char *text = LLVMPrintModuleToString(module), *message = NULL;
    char *flags = strstr(text, "\n!llvm.module.flags");
    if (flags)
        flags[1] = ';';
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
    LLVMDisposeMessage(text);
    LLVMModuleRef copy = NULL;
    LLVMParseIRInContext(importer->context, buffer, &copy, &message);
    LLVMDisposeMessage(message);
    return copy;
}

void kg_link_own_module(kg_importer *importer, LLVMModuleRef own)
{
    LLVMStripModuleDebugInfo(own);
    LLVMModuleRef bare = without_flags(importer, own);
    if (!bare || LLVMLinkModules2(importer->source, bare))
        KG_REFUSE(importer,
                  "%s defines a name that kerngrad uses itself; rename what starts with "
                  "__kg_",
                  importer->request->file);
}
