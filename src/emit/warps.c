/* Collectives on a GPU where a warp may lack lanes, or the block's shape is not known. */
#include "emit/printer.h"

static const char rank_text[] =
    "static __device__ __forceinline__ int $N()\n{\n"
    "    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;\n}\n";

static const char lanes_text[] =
    "/* The mask of the lanes that this thread's warp has. */\n"
    "static __device__ __forceinline__ unsigned $N()\n{\n"
    "    int left = blockDim.x * blockDim.y * blockDim.z - kg_thread_rank() / 32 * 32;\n"
    "    return left >= 32 ? 0xffffffffU : (1U << left) - 1;\n}\n";

static const char *use_any_lanes(kg_printer *p)
{
    kg_define(p, "kg_thread_rank", rank_text, KG_VOID, KG_VOID);
    kg_define(p, "kg_lanes", lanes_text, KG_VOID, KG_VOID);
    return "kg_lanes()";
}

const char *kg_spell_lanes(kg_printer *p, const kg_value *mask)
{
    return kg_serves_any_launch(p->module) ? use_any_lanes(p) : kg_spell_as(p, mask, true).text;
}

const char *kg_use_padded_shuffle(kg_printer *p, const kg_value *shuffle)
{
    static const char *const sources[] = {
        "(lane & -width) | (operand & (width - 1))",
        "lane - (operand & 31) >= (lane & -width) ? lane - (operand & 31) : lane",
        "lane + (operand & 31) <= (lane | (width - 1)) ? lane + (operand & 31) : lane",
        "(lane ^ (operand & 31)) <= (lane | (width - 1)) ? lane ^ (operand & 31) : lane"};
    const char *op = kg_ops[shuffle->op].name;
    const char *name = kg_format(p->arena, "kg_%s_%s", op, kg_type_name(shuffle->type));
    kg_define(p, "kg_thread_rank", rank_text, KG_VOID, KG_VOID);
    kg_define(p, name,
              kg_format(p->arena,
                        "/* A lane that does not exist holds zero. */\n"
                        "%s$T $N(unsigned lanes, $T x, int operand,\n    int width = 32)\n{\n"
                        "    int lane = kg_thread_rank() & 31;\n    int source = %s;\n"
                        "    $T got = %s(lanes, x, operand, width);\n"
                        "    return lanes >> source & 1 ? got : 0;\n}\n",
                        p->language->function_prefix, sources[shuffle->op - KG_OP_SHUFFLE_INDEX],
                        kg_find_routine(p->language, op, shuffle->type, KG_VOID)->builtin),
              shuffle->type, KG_VOID);
    return name;
}

/* `x` combined with `other`. */
static const char *combination(const kg_value *reduce)
{
    bool is_double = reduce->type == KG_F64;
    switch (reduce->imm) {
    case KG_COMBINE_FMIN: return is_double ? "fmin(x, other)" : "fminf(x, other)";
    case KG_COMBINE_FMAX: return is_double ? "fmax(x, other)" : "fmaxf(x, other)";
    case KG_COMBINE_UMAX: return "($U)x > ($U)other ? x : other";
    default:
        return !kg_type_is_float(reduce->type) ? "($U)x + other"
               : is_double                     ? "__dadd_rn(x, other)"
                                               : "__fadd_rn(x, other)";
    }
}

const char *kg_use_reduction(kg_printer *p, const kg_value *reduce)
{
    const char *kind = kg_format(p->arena, "%s_%s", kg_combiner_name((kg_combiner)reduce->imm),
                                 kg_type_name(reduce->type));
    const char *prefix = p->language->function_prefix, *combined = combination(reduce);
    const char *warp = kg_format(p->arena, "kg_warp_%s", kind);
    const char *block = kg_format(p->arena, "kg_block_%s", kind);
    use_any_lanes(p);
    kg_define(p, warp,
              kg_format(p->arena,
                        "/* Every lane gets the same bits. */\n%s$T $N($T x)\n{\n"
                        "    unsigned lanes = kg_lanes();\n"
                        "    for (int distance = 16; distance > 0; distance /= 2) {\n"
                        "        $T other = __shfl_down_sync(lanes, x, distance);\n"
                        "        if (lanes >> (kg_thread_rank() & 31) >> distance)\n"
                        "            x = %s;\n    }\n    return __shfl_sync(lanes, x, 0);\n}\n",
                        prefix, combined),
              reduce->type, KG_VOID);
    if (reduce->op == KG_OP_WARP_REDUCE)
        return warp;
    kg_define(p, block,
              kg_format(p->arena,
                        "%s$T $N($T x)\n{\n    __shared__ $T totals[32];\n    x = %s(x);\n"
                        "    __syncthreads(); /* the last call's totals have been read */\n"
                        "    if (kg_thread_rank() %% 32 == 0)\n"
                        "        totals[kg_thread_rank() / 32] = x;\n"
                        "    __syncthreads();\n    x = totals[0];\n"
                        "    for (unsigned warp = 1; 32 * warp < blockDim.x * blockDim.y * "
                        "blockDim.z; warp++) {\n"
                        "        $T other = totals[warp];\n        x = %s;\n    }\n"
                        "    return x;\n}\n",
                        prefix, warp, combined),
              reduce->type, KG_VOID);
    return block;
}
