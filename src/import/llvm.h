/* Small questions about LLVM's IR that its C API leaves to the caller. */
#ifndef KG_IMPORT_LLVM_H
#define KG_IMPORT_LLVM_H

#include "ir/ir.h"

#include <llvm-c/Core.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/Target.h>

typedef KG_VECTOR(LLVMValueRef) kg_llvm_values;

enum kg_address_space { KG_ADDRESS_GLOBAL = 1, KG_ADDRESS_SHARED = 3, KG_ADDRESS_CONSTANT = 4 };

#define KG_EACH_FUNCTION(function, module)                                                         \
    for (LLVMValueRef function = LLVMGetFirstFunction(module); function;                           \
         (function) = LLVMGetNextFunction(function))
#define KG_EACH_GLOBAL(global, module)                                                             \
    for (LLVMValueRef global = LLVMGetFirstGlobal(module); global;                                 \
         (global) = LLVMGetNextGlobal(global))

kg_llvm_values kg_llvm_instructions(kg_arena *arena, LLVMValueRef function);
kg_llvm_values kg_llvm_all_instructions(kg_arena *arena, LLVMModuleRef module);
const char *kg_llvm_name(LLVMValueRef value);
/* The identifier in a symbol, without namespaces, template arguments or parameter types. */
const char *kg_llvm_plain_name(kg_arena *arena, LLVMValueRef global);
/* Of an instruction or a constant expression; 0 for any other value. */
LLVMOpcode kg_llvm_opcode(LLVMValueRef value);
/* The name of the function that `value` calls; "" unless it is a direct call. */
const char *kg_llvm_callee(LLVMValueRef value);
bool kg_llvm_is_in_section(LLVMValueRef global, const char *name);
uint64_t kg_llvm_constant_bits(LLVMValueRef number);
LLVMValueRef kg_llvm_without_casts(LLVMValueRef pointer);
LLVMValueRef kg_llvm_build_offset(LLVMBuilderRef builder, LLVMValueRef pointer, uint64_t bytes);
unsigned kg_llvm_attribute_kind(const char *name);
LLVMAttributeRef kg_llvm_attribute(LLVMContextRef context, const char *name);

/* New code goes in front of `inst`, and has its source position. */
void kg_llvm_build_before(LLVMBuilderRef builder, LLVMValueRef inst);
/* Calls the function `name`, which is declared first if need be. */
LLVMValueRef kg_llvm_build_call(LLVMBuilderRef builder, const char *name, LLVMTypeRef result,
                                LLVMValueRef *arguments, unsigned count);
/* A variable of the function that holds `inst`. Moves the builder. */
LLVMValueRef kg_llvm_add_local(LLVMBuilderRef builder, LLVMValueRef inst, LLVMTypeRef type);
/* Erases `inst`. `with` may be NULL where nothing uses it. */
void kg_llvm_replace(LLVMValueRef inst, LLVMValueRef with);

bool kg_llvm_is_pointer(LLVMTypeRef type);
bool kg_llvm_holds_pointer(LLVMTypeRef type); /* at any depth */
/* KG_VOID for a type that the IR lacks, or that is no integer or float. */
kg_type kg_llvm_scalar_type(LLVMTypeRef type);
LLVMTypeRef kg_llvm_type(LLVMContextRef context, kg_type type);
/* The fields of a struct, or the elements of an array or vector. Other types have none. */
bool kg_llvm_is_aggregate(LLVMTypeRef type);
unsigned kg_llvm_member_count(LLVMTypeRef type);
LLVMTypeRef kg_llvm_member_type(LLVMTypeRef type, unsigned index);
uint64_t kg_llvm_member_offset(LLVMTargetDataRef layout, LLVMTypeRef type, unsigned index);
/* The one scalar type that `type` is made of, or NULL. */
LLVMTypeRef kg_llvm_uniform_scalar(LLVMTypeRef type);

/* What a GEP adds to its pointer: `constant` bytes, and `stride` bytes for each `index`. */
typedef struct kg_displacement {
    int64_t constant;
    KG_VECTOR(struct kg_term {
        LLVMValueRef index;
        uint64_t stride;
    })
    terms;
} kg_displacement;

kg_displacement kg_llvm_displacement(kg_arena *arena, LLVMTargetDataRef layout, LLVMValueRef gep);

#endif
