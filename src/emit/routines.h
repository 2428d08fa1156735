/* How the tables of the languages are written. */
#ifndef KG_EMIT_ROUTINES_H
#define KG_EMIT_ROUTINES_H

#include "emit/dialect.h"

// clang-format off
#define BUILTIN(name, type, operand_type, spelling) {name, type, operand_type, spelling, NULL, false}
#define UNSIGNED_BUILTIN(name, type, spelling) {name, type, KG_VOID, spelling, NULL, true}
#define DEFINED(name, type, operand_type, text) {name, type, operand_type, NULL, text, false}
#define UNSIGNED_DEFINED(name, type, text) {name, type, KG_VOID, NULL, text, true}
#define RETURNS(signature, expression) signature "\n{\n    return " expression ";\n}\n"
#define DOES(signature, statement) signature "\n{\n    " statement ";\n}\n"
#define ANY KG_VOID

#define TYPES(i8, u8, i16, u16, u32, i64, u64) { \
    [KG_VOID] = {"void", "void"}, [KG_BOOL] = {"bool", "bool"}, [KG_I8] = {i8, u8}, \
    [KG_I16] = {i16, u16}, [KG_I32] = {"int", u32}, [KG_I64] = {i64, u64}, \
    [KG_F16] = {u16, u16}, [KG_BF16] = {u16, u16}, [KG_F32] = {"float", "float"}, \
    [KG_F64] = {"double", "double"}}
// clang-format on

kg_language kg_opencl_language(const kg_target *target);
kg_language kg_metal_language(const kg_target *target);

#endif
