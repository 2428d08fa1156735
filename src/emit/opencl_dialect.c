/* OpenCL C 1.2. NVIDIA's compiler also takes PTX, which has the shuffles and float atomics that the
 * language lacks. */
#include "emit/routines.h"

// clang-format off
#define ATOMICS(type, prefix) \
    BUILTIN("atomic_add", type, ANY, prefix "add"), BUILTIN("atomic_exchange", type, ANY, prefix "xchg"), \
    BUILTIN("atomic_smin", type, ANY, prefix "min"), BUILTIN("atomic_smax", type, ANY, prefix "max"), \
    UNSIGNED_BUILTIN("atomic_umin", type, prefix "min"), \
    UNSIGNED_BUILTIN("atomic_umax", type, prefix "max"), \
    BUILTIN("atomic_and", type, ANY, prefix "and"), BUILTIN("atomic_or", type, ANY, prefix "or"), \
    BUILTIN("atomic_xor", type, ANY, prefix "xor"), \
    BUILTIN("compare_swap", type, ANY, prefix "cmpxchg")
#define BOTH_SPACES "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"

static const kg_routine routines[] = {
    BUILTIN("fma", ANY, ANY, "fma"),
    DEFINED("popcount", ANY, ANY, RETURNS("$T $N($T x)", "popcount(x)")),
    DEFINED("leading_zeros", ANY, ANY, RETURNS("$T $N($T x)", "clz(x)")),
    DEFINED("bitcast", ANY, ANY, RETURNS("$T $N($S x)", "as_$T(x)")),
    DEFINED("fconvert", KG_F32, KG_F16,
            RETURNS("float $N(ushort x)", "vload_half(0, (const half *)&x)")),
    DEFINED("fconvert", KG_F16, KG_F32,
            "ushort $N(float x)\n{\n    ushort bits;\n"
            "    vstore_half_rte(x, 0, (half *)&bits);\n    return bits;\n}\n"),
    ATOMICS(KG_I32, "atomic_"), ATOMICS(KG_I64, "atom_"),
    BUILTIN("barrier", ANY, ANY, "KG_BARRIER"),
    DEFINED("fence_block", ANY, ANY, DOES("void $N(void)", "mem_fence(" BOTH_SPACES ")")),
    DEFINED("fence_device", ANY, ANY, DOES("void $N(void)", "mem_fence(" BOTH_SPACES ")")),
    DEFINED("fault", ANY, ANY,
            "void $N(__global uchar *record, int site, int thread, long block,\n"
            "    long first, long second)\n{\n"
            "    __global int *ints = (__global int *)record;\n"
            "    __global long *longs = (__global long *)record;\n"
            "    if (atomic_cmpxchg(ints, 0, site) == 0) {\n"
            "        ints[1] = thread;\n        longs[1] = block;\n"
            "        longs[2] = first;\n        longs[3] = second;\n    }\n}\n"),
    {0},
};

/* A lane that does not exist counts as having left, so the mask may name it. */
#define SHUFFLE(name, mode, clamp, type, constraint) \
    DEFINED("shuffle_" name, type, ANY, \
            "$T $N($T x, int lane)\n{\n    $T got;\n" \
            "    asm volatile(\"shfl.sync." mode ".b32 %0, %1, %2, " clamp ", 0xffffffff;\"\n" \
            "                 : \"=" constraint "\"(got) : \"" constraint "\"(x), \"r\"(lane));\n" \
            "    return got;\n}\n")
#define SHUFFLES(type, constraint) \
    SHUFFLE("index", "idx", "31", type, constraint), SHUFFLE("up", "up", "0", type, constraint), \
    SHUFFLE("down", "down", "31", type, constraint), SHUFFLE("xor", "bfly", "31", type, constraint)
#define FLOAT_ADD(space, qualifier, type, suffix, constraint) \
    DEFINED(space "_atomic_add", type, ANY, \
            "$T $N(" qualifier " $T *cell, $T x)\n{\n    $T old;\n" \
            "    asm volatile(\"atom." space ".add." suffix " %0, [%1], %2;\"\n" \
            "                 : \"=" constraint "\"(old) : \"l\"((ulong)cell), \"" constraint \
            "\"(x) : \"memory\");\n    return old;\n}\n")

static const kg_routine ptx_routines[] = {
    SHUFFLES(KG_F32, "f"), SHUFFLES(KG_I32, "r"),
    DEFINED("ballot", ANY, ANY,
            "int $N(int condition)\n{\n    int votes;\n"
            "    asm volatile(\"{ .reg .pred p; setp.ne.s32 p, %1, 0; \"\n"
            "                 \"vote.sync.ballot.b32 %0, p, 0xffffffff; }\"\n"
            "                 : \"=r\"(votes) : \"r\"(condition));\n    return votes;\n}\n"),
    DEFINED("warp_barrier", ANY, ANY,
            DOES("void $N(void)", "asm volatile(\"bar.warp.sync 0xffffffff;\" : : : \"memory\")")),
    DEFINED("active_lanes", ANY, ANY,
            "uint $N(void)\n{\n    uint lanes;\n"
            "    asm volatile(\"activemask.b32 %0;\" : \"=r\"(lanes));\n    return lanes;\n}\n"),
    DEFINED("rejoin", ANY, ANY,
            DOES("void $N(uint lanes)",
                 "asm volatile(\"bar.warp.sync %0;\" : : \"r\"(lanes) : \"memory\")")),
    DEFINED("fence_device", ANY, ANY,
            DOES("void $N(void)", "asm volatile(\"membar.gl;\" : : : \"memory\")")),
    FLOAT_ADD("global", "__global", KG_F32, "f32", "f"), FLOAT_ADD("global", "__global", KG_F64, "f64", "d"),
    FLOAT_ADD("shared", "__local", KG_F32, "f32", "f"), FLOAT_ADD("shared", "__local", KG_F64, "f64", "d"),
    DEFINED("add_pair", KG_F32, ANY,
            DOES("void $N(__global float *cell, float x, float y)",
                 "asm volatile(\"red.global.add.v2.f32 [%0], {%1, %2};\"\n"
                 "                 : : \"l\"((ulong)cell), \"f\"(x), \"f\"(y) : \"memory\")")),
    DEFINED("add_quad", KG_F32, ANY,
            DOES("void $N(__global float *cell, float x, float y, float z, float w)",
                 "asm volatile(\"red.global.add.v4.f32 [%0], {%1, %2, %3, %4};\"\n"
                 "                 : : \"l\"((ulong)cell), \"f\"(x), \"f\"(y), \"f\"(z), \"f\"(w) : \"memory\")")),
    {0},
};

#define EXTENSION(name) "#ifdef " name "\n#pragma OPENCL EXTENSION " name " : enable\n#endif\n"
#define AXES(function) {"(int)" function "(0)", "(int)" function "(1)", "(int)" function "(2)"}

kg_language kg_opencl_language(const kg_target *target)
{
    return (kg_language){
        .preamble = "/* OpenCL C, generated by kerngrad. A replay must round as the kernel did. */\n"
                    "#pragma OPENCL FP_CONTRACT OFF\n"
                    EXTENSION("cl_khr_fp64") EXTENSION("cl_khr_int64_base_atomics")
                    EXTENSION("cl_khr_int64_extended_atomics")
                    "#define KG_BARRIER() barrier(" BOTH_SPACES ")\n",
        .types = TYPES("char", "uchar", "short", "ushort", "uint", "long", "ulong"),
        .long_suffix = "L",
        .spaces = {"__global ", "__constant ", "__local ", ""},
        .function_prefix = "static inline ",
        .restricted = "restrict",
        .aligned_to_16 = "__attribute__((aligned(16)))",
        .thread_indices = AXES("get_local_id"),
        .block_indices = AXES("get_group_id"),
        .block_sizes = AXES("get_local_size"),
        .grid_sizes = AXES("get_num_groups"),
        .slot = "(int)get_group_id(0)",
        .division_traps = !target->architecture,
        .routines = routines,
        .native_routines = target->architecture ? ptx_routines : NULL,
    };
}
// clang-format on
