/* The tables of the languages: their spellings, and a routine for each op that is no operator. */
#include "emit/routines.h"

#include "ir/spelling.h"

#include <string.h>

// clang-format off
#define TRIPS(type, moves) \
    "/* How many of low, low + step and so on are below high. */\n" \
    RETURNS(type " $N(" type " low, " type " high, " type " step)", \
            "low >= high ? 0 : " moves " ? (($U)high - ($U)low - 1) / step + 1 : ($U)-1")

static const kg_routine common_routines[] = {
    DEFINED("sdiv", ANY, ANY,
            RETURNS("$T $N($T x, $T y)", "y == 0 ? 0 : y == -1 ? ($T)(0 - ($U)x) : x / y")),
    DEFINED("srem", ANY, ANY, RETURNS("$T $N($T x, $T y)", "y == 0 || y == -1 ? 0 : x % y")),
    UNSIGNED_DEFINED("udiv", ANY, RETURNS("$U $N($U x, $U y)", "y == 0 ? 0 : x / y")),
    UNSIGNED_DEFINED("urem", ANY, RETURNS("$U $N($U x, $U y)", "y == 0 ? 0 : x % y")),
    UNSIGNED_DEFINED("shl", ANY, RETURNS("$U $N($U x, $U count)", "count < $B ? x << count : 0")),
    UNSIGNED_DEFINED("lshr", ANY, RETURNS("$U $N($U x, $U count)", "count < $B ? x >> count : 0")),
    DEFINED("ashr", ANY, ANY,
            RETURNS("$T $N($T x, $T count)", "x >> (($U)count < $B ? count : $B - 1)")),
    DEFINED("smin", ANY, ANY, RETURNS("$T $N($T x, $T y)", "x < y ? x : y")),
    DEFINED("smax", ANY, ANY, RETURNS("$T $N($T x, $T y)", "x > y ? x : y")),
    UNSIGNED_DEFINED("umin", ANY, RETURNS("$U $N($U x, $U y)", "x < y ? x : y")),
    UNSIGNED_DEFINED("umax", ANY, RETURNS("$U $N($U x, $U y)", "x > y ? x : y")),
    UNSIGNED_DEFINED("reverse_bits", ANY,
            "$U $N($U x)\n{\n"
            "    $U mask = ($U)-1;\n"
            "    for (int span = $B / 2; span > 0; span /= 2) {\n"
            "        mask ^= mask << span;\n"
            "        x = (x >> span & mask) | (x & mask) << span;\n    }\n"
            "    return x;\n}\n"),
    DEFINED("trips", ANY, ANY, TRIPS("$T", "step > 0")),
    UNSIGNED_DEFINED("utrips", ANY, TRIPS("$U", "($T)step > 0")),
    DEFINED("mulz", ANY, ANY,
            "/* A product in which zero wins, even beside a NaN or an infinity. */\n"
            "$T $N($T x, $T y)\n{\n"
            "    $T product = x * y;\n"
            "    return ((x == 0) | (y == 0)) ? 0 : product;\n}\n"),
    DEFINED("float_to_sint", ANY, ANY,
            "$T $N($S x)\n{\n"
            "    const $T top = ($T)(($U)-1 >> 1);\n"
            "    return x != x ? 0 : x >= ($S)top ? top : x <= ($S)(-top - 1) ? -top - 1 : ($T)x;\n"
            "}\n"),
    UNSIGNED_DEFINED("float_to_uint", ANY,
            "$U $N($S x)\n{\n"
            "    const $U top = ($U)-1;\n"
            "    return x >= ($S)top ? top : x > 0 ? ($U)x : 0;\n}\n"),
    DEFINED("bitcast", ANY, ANY,
            "$T $N($S x)\n{\n"
            "    union {\n        $S from;\n        $T to;\n    } cast = {x};\n"
            "    return cast.to;\n}\n"),
    DEFINED("fconvert", KG_F32, KG_BF16,
            "float $N($S x)\n{\n"
            "    union {\n        unsigned bits;\n        float number;\n"
            "    } wide = {(unsigned)x << 16};\n"
            "    return wide.number;\n}\n"),
    DEFINED("fconvert", KG_BF16, KG_F32,
            "$T $N(float x)\n{\n"
            "    union {\n        float number;\n        unsigned bits;\n    } wide = {x};\n"
            "    unsigned rounded = (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;\n"
            "    return ($T)(x != x ? 0x7fff : rounded);\n}\n"),
    DEFINED("round_to_odd", KG_F32, KG_F64,
            "float $N(double x)\n{\n"
            "    union {\n        float number;\n        unsigned bits;\n    } near = {(float)x};\n"
            "    if (x == x && near.number != x)\n"
            "        near.bits = (near.bits - ((near.number > x) == (x > 0))) | 1;\n"
            "    return near.number;\n}\n"),
    {0},
};

#define C_ATOMIC(name, type, builtin) \
    DEFINED("atomic_" name, type, ANY, \
            RETURNS("$T $N($T *cell, $T x)", builtin "(cell, x, __ATOMIC_RELAXED)"))
#define C_ATOMICS(type) \
    C_ATOMIC("add", type, "__atomic_fetch_add"), C_ATOMIC("exchange", type, "__atomic_exchange_n"), \
    C_ATOMIC("and", type, "__atomic_fetch_and"), C_ATOMIC("or", type, "__atomic_fetch_or"), \
    C_ATOMIC("xor", type, "__atomic_fetch_xor")
#define C_FLOAT_ADD \
    "$T $N($T *cell, $T x)\n{\n" \
    "    $T old, sum;\n" \
    "    __atomic_load(cell, &old, __ATOMIC_RELAXED);\n" \
    "    do\n        sum = old + x;\n" \
    "    while (!__atomic_compare_exchange(cell, &old, &sum, true, __ATOMIC_RELAXED, " \
    "__ATOMIC_RELAXED));\n" \
    "    return old;\n}\n"

static const kg_routine c_routines[] = {
    BUILTIN("fma", KG_F32, ANY, "__builtin_fmaf"),
    BUILTIN("fma", KG_F64, ANY, "__builtin_fma"),
    BUILTIN("popcount", KG_I32, ANY, "__builtin_popcount"),
    BUILTIN("popcount", KG_I64, ANY, "(int64_t)__builtin_popcountll"),
    DEFINED("leading_zeros", ANY, ANY,
            RETURNS("$T $N($U x)", "x ? __builtin_clzll(x) - (64 - $B) : $B")),
    DEFINED("fconvert", KG_F32, KG_F16,
            "float $N(uint16_t x)\n{\n"
            "    union {\n        unsigned bits;\n        float number;\n"
            "    } wide = {(x & 0x7fffu) << 13};\n"
            "    wide.number *= 0x1p112f;\n"
            "    wide.bits |= ((x & 0x7c00) == 0x7c00 ? 0x7f800000u : 0) | (x & 0x8000u) << 16;\n"
            "    return wide.number;\n}\n"),
    DEFINED("fconvert", KG_F16, KG_F32,
            "uint16_t $N(float x)\n{\n"
            "    union {\n        float number;\n        unsigned bits;\n"
            "    } wide = {x}, tiny = {__builtin_fabsf(x) + 0.5f};\n"
            "    unsigned size = wide.bits & 0x7fffffff;\n"
            "    unsigned normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;\n"
            "    unsigned bits = size < 0x38800000 ? tiny.bits - 0x3f000000 : normal;\n"
            "    bits = size > 0x7f800000 ? 0x7fff : size >= 0x47800000 ? 0x7c00 : bits;\n"
            "    return (uint16_t)(bits | (wide.bits >> 16 & 0x8000));\n}\n"),
    C_ATOMICS(KG_I8), C_ATOMICS(KG_I16), C_ATOMICS(KG_I32), C_ATOMICS(KG_I64),
    DEFINED("atomic_add", KG_F32, ANY, C_FLOAT_ADD),
    DEFINED("atomic_add", KG_F64, ANY, C_FLOAT_ADD),
    DEFINED("compare_swap", ANY, ANY,
            "$T $N($T *cell, $T expected, $T desired)\n{\n"
            "    __atomic_compare_exchange_n(cell, &expected, desired, false, __ATOMIC_RELAXED,\n"
            "                                __ATOMIC_RELAXED);\n"
            "    return expected;\n}\n"),
    DEFINED("fence_block", ANY, ANY,
            "void $N(void)\n{\n    __atomic_signal_fence(__ATOMIC_SEQ_CST);\n}\n"),
    DEFINED("fence_device", ANY, ANY,
            "void $N(void)\n{\n    __atomic_thread_fence(__ATOMIC_SEQ_CST);\n}\n"),
    DEFINED("fault", ANY, ANY,
            "__attribute__((cold)) int $N(void *record, int site, int thread, int64_t block,\n"
            "    int64_t first, int64_t second)\n{\n"
            "    struct {\n        int site, thread;\n        int64_t block, values[2];\n"
            "    } *fault = record;\n"
            "    if (__sync_bool_compare_and_swap(&fault->site, 0, site)) {\n"
            "        fault->thread = thread;\n        fault->block = block;\n"
            "        fault->values[0] = first;\n        fault->values[1] = second;\n    }\n"
            "    return 1;\n}\n"),
    {0},
};

#define CUDA_CONVERT(instruction, to, from) \
    "$T $N($S x)\n{\n    $T result;\n" \
    "    asm(\"" instruction " %0, %1;\" : \"=" to "\"(result) : \"" from "\"(x));\n" \
    "    return result;\n}\n"
#define CUDA_INTEGERS(type) \
    BUILTIN("smin", type, ANY, "min"), BUILTIN("smax", type, ANY, "max"), \
    UNSIGNED_BUILTIN("umin", type, "min"), UNSIGNED_BUILTIN("umax", type, "max"), \
    BUILTIN("atomic_smin", type, ANY, "atomicMin"), BUILTIN("atomic_smax", type, ANY, "atomicMax"), \
    UNSIGNED_BUILTIN("atomic_umin", type, "atomicMin"), \
    UNSIGNED_BUILTIN("atomic_umax", type, "atomicMax"), \
    UNSIGNED_BUILTIN("atomic_add", type, "atomicAdd"), \
    UNSIGNED_BUILTIN("atomic_exchange", type, "atomicExch"), \
    UNSIGNED_BUILTIN("atomic_and", type, "atomicAnd"), \
    UNSIGNED_BUILTIN("atomic_or", type, "atomicOr"), \
    UNSIGNED_BUILTIN("atomic_xor", type, "atomicXor")

static const kg_routine cuda_routines[] = {
    BUILTIN("fma", KG_F32, ANY, "fmaf"),
    BUILTIN("fma", KG_F64, ANY, "fma"),
    BUILTIN("fmul", KG_F32, ANY, "__fmul_rn"), BUILTIN("fmul", KG_F64, ANY, "__dmul_rn"),
    BUILTIN("fadd", KG_F32, ANY, "__fadd_rn"), BUILTIN("fadd", KG_F64, ANY, "__dadd_rn"),
    BUILTIN("fsub", KG_F32, ANY, "__fsub_rn"), BUILTIN("fsub", KG_F64, ANY, "__dsub_rn"),
    BUILTIN("popcount", KG_I32, ANY, "__popc"),
    BUILTIN("popcount", KG_I64, ANY, "(long long)__popcll"),
    BUILTIN("leading_zeros", KG_I32, ANY, "__clz"),
    BUILTIN("leading_zeros", KG_I64, ANY, "(long long)__clzll"),
    UNSIGNED_BUILTIN("reverse_bits", KG_I32, "__brev"),
    UNSIGNED_BUILTIN("reverse_bits", KG_I64, "__brevll"),
    BUILTIN("bitcast", KG_I32, KG_F32, "__float_as_int"),
    BUILTIN("bitcast", KG_F32, KG_I32, "__int_as_float"),
    BUILTIN("bitcast", KG_I64, KG_F64, "__double_as_longlong"),
    BUILTIN("bitcast", KG_F64, KG_I64, "__longlong_as_double"),
    BUILTIN("float_to_sint", KG_I32, KG_F32, "__float2int_rz"),
    {"float_to_uint", KG_I32, KG_F32, "__float2uint_rz", NULL, true},
    DEFINED("fconvert", KG_F32, KG_F16, CUDA_CONVERT("cvt.f32.f16", "f", "h")),
    DEFINED("fconvert", KG_F16, KG_F32, CUDA_CONVERT("cvt.rn.f16.f32", "h", "f")),
    CUDA_INTEGERS(KG_I32), CUDA_INTEGERS(KG_I64),
    UNSIGNED_BUILTIN("atomic_increment", KG_I32, "atomicInc"),
    UNSIGNED_BUILTIN("atomic_decrement", KG_I32, "atomicDec"),
    BUILTIN("atomic_add", KG_F32, ANY, "atomicAdd"),
    BUILTIN("atomic_add", KG_F64, ANY, "atomicAdd"),
    DEFINED("add_pair", KG_F32, ANY,
            "void $N(float *cell, float x, float y)\n{\n#if __CUDA_ARCH__ >= 900\n"
            "    asm volatile(\"red.global.add.v2.f32 [%0], {%1, %2};\"\n"
            "                 : : \"l\"(__cvta_generic_to_global(cell)), \"f\"(x), \"f\"(y) : \"memory\");\n"
            "#else\n    atomicAdd(cell, x), atomicAdd(cell + 1, y);\n#endif\n}\n"),
    DEFINED("add_quad", KG_F32, ANY,
            "void $N(float *cell, float x, float y, float z, float w)\n{\n#if __CUDA_ARCH__ >= 900\n"
            "    asm volatile(\"red.global.add.v4.f32 [%0], {%1, %2, %3, %4};\"\n"
            "                 : : \"l\"(__cvta_generic_to_global(cell)), \"f\"(x), \"f\"(y), \"f\"(z), \"f\"(w)\n"
            "                 : \"memory\");\n#else\n"
            "    atomicAdd(cell, x), atomicAdd(cell + 1, y), atomicAdd(cell + 2, z), atomicAdd(cell + 3, w);\n"
            "#endif\n}\n"),
    BUILTIN("atomic_exchange", KG_F32, ANY, "atomicExch"),
    UNSIGNED_DEFINED("compare_swap", KG_I8,
            "$U $N($U *cell, $U expected, $U desired)\n{\n"
            "    unsigned place = (unsigned long long)cell & 3, shift = 8 * place;\n"
            "    unsigned *word = (unsigned *)(cell - place), seen = *(volatile unsigned *)word, old;\n"
            "    unsigned contenders = __activemask();\n"
            "    do {\n        old = seen;\n"
            "        if (($U)(old >> shift) == expected)\n"
            "            seen = atomicCAS(word, old, old ^ (unsigned)(expected ^ desired) << shift);\n"
            "    } while (seen != old);\n"
            "    __syncwarp(contenders);\n"
            "    return ($U)(old >> shift);\n}\n"),
    UNSIGNED_BUILTIN("compare_swap", ANY, "atomicCAS"),
    BUILTIN("barrier", ANY, ANY, "__syncthreads"),
    BUILTIN("barrier_count", ANY, ANY, "__syncthreads_count"),
    BUILTIN("warp_barrier", ANY, ANY, "__syncwarp"),
    BUILTIN("active_lanes", ANY, ANY, "__activemask"),
    BUILTIN("rejoin", ANY, ANY, "__syncwarp"),
    UNSIGNED_BUILTIN("ballot", ANY, "__ballot_sync"),
    BUILTIN("shuffle_index", ANY, ANY, "__shfl_sync"),
    BUILTIN("shuffle_up", ANY, ANY, "__shfl_up_sync"),
    BUILTIN("shuffle_down", ANY, ANY, "__shfl_down_sync"),
    BUILTIN("shuffle_xor", ANY, ANY, "__shfl_xor_sync"),
    BUILTIN("fence_block", ANY, ANY, "__threadfence_block"),
    BUILTIN("fence_device", ANY, ANY, "__threadfence"),
    DEFINED("fault", ANY, ANY,
            "void $N(void *record, int site, int thread, long long block,\n"
            "    long long first, long long second)\n{\n"
            "    struct kg_record {\n        int site, thread;\n        long long block, values[2];\n"
            "    } *fault = (kg_record *)record;\n"
            "    if (atomicCAS(&fault->site, 0, site) == 0) {\n"
            "        fault->thread = thread;\n        fault->block = block;\n"
            "        fault->values[0] = first;\n        fault->values[1] = second;\n    }\n}\n"),
    {0},
};

static const kg_language languages[] = {
    [KG_DIALECT_C] = {
        .preamble = "/* Generated by kerngrad. Compile with -ffp-contract=off. */\n"
                    "#include <stdbool.h>\n#include <stdint.h>\n",
        .types = TYPES("int8_t", "uint8_t", "int16_t", "uint16_t", "unsigned", "int64_t", "uint64_t"),
        .long_suffix = "LL",
        .spaces = {"", "", "", ""},
        .function_prefix = "static inline ",
        .restricted = "restrict",
        .aligned_to_16 = "_Alignas(16)",
        .block_indices = {"block_x", "block_y", "block_z"},
        .block_sizes = {"threads_x", "threads_y", "threads_z"},
        .grid_sizes = {"grid_x", "grid_y", "grid_z"},
        .slot = "worker",
        .division_traps = true,
        .avoids_branches = true,
        .runs_whole_blocks = true,
        .routines = c_routines,
    },
    [KG_DIALECT_CUDA] = {
        .preamble = "/* Generated by kerngrad. Compile with --fmad=false. */\n",
        .types = TYPES("signed char", "unsigned char", "short", "unsigned short", "unsigned",
                       "long long", "unsigned long long"),
        .long_suffix = "LL",
        .spaces = {"", "", "", ""},
        .function_prefix = "static __device__ __forceinline__ ",
        .restricted = "__restrict__",
        .aligned_to_16 = "__align__(16)",
        .thread_indices = {"threadIdx.x", "threadIdx.y", "threadIdx.z"},
        .block_indices = {"blockIdx.x", "blockIdx.y", "blockIdx.z"},
        .block_sizes = {"blockDim.x", "blockDim.y", "blockDim.z"},
        .grid_sizes = {"gridDim.x", "gridDim.y", "gridDim.z"},
        .slot = "blockIdx.x",
        .indices_are_unsigned = true,
        .fuses_unasked = true,
        .routines = cuda_routines,
    },
};
// clang-format on

kg_language kg_target_language(const kg_target *target)
{
    switch (target->dialect) {
    case KG_DIALECT_OPENCL: return kg_opencl_language(target);
    case KG_DIALECT_METAL: return kg_metal_language(target);
    default: return languages[target->dialect];
    }
}

static const kg_routine *find_in(const kg_routine *routines, const char *name, kg_type type,
                                 kg_type operand_type)
{
    for (const kg_routine *routine = routines; routine && routine->name; routine++)
        if ((routine->type == ANY || routine->type == type) &&
            (routine->operand_type == ANY || routine->operand_type == operand_type) &&
            strcmp(routine->name, name) == 0)
            return routine;
    return NULL;
}

const kg_routine *kg_find_routine(const kg_language *language, const char *name, kg_type type,
                                  kg_type operand_type)
{
    const kg_routine *tables[] = {language->native_routines, language->routines, common_routines};
    const kg_routine *found = NULL;
    for (size_t i = 0; !found && i < KG_LENGTH(tables); i++)
        found = find_in(tables[i], name, type, operand_type);
    return found;
}

const kg_routine *kg_find_atomic(const kg_language *language, kg_arena *arena,
                                 const kg_value *atomic, kg_type type)
{
    const char *name = kg_routine_name(arena, atomic),
               *space = kg_space_words[atomic->buffer->space];
    const kg_routine *own =
        find_in(language->native_routines, kg_format(arena, "%s_%s", space, name), type, ANY);
    return own ? own : kg_find_routine(language, name, type, ANY);
}

const char *kg_routine_name(kg_arena *arena, const kg_value *inst)
{
    if (inst->op == KG_OP_ATOMIC)
        return kg_format(arena, "atomic_%s", kg_combiner_name((kg_combiner)inst->imm));
    if (inst->op == KG_OP_STRIPS)
        return "trips";
    if (inst->op == KG_OP_FENCE)
        return inst->imm == KG_FENCE_BLOCK ? "fence_block" : "fence_device";
    return kg_ops[inst->op].name;
}
