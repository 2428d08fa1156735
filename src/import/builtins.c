/* Most of NVVM's intrinsics are named after a PTX instruction, and most of libdevice after a
 * function of CUDA's. The rest are listed. */
#include "import/builtins.h"
#include "import/ptx.h"
#include "import/ptx_forms.h"

#include <string.h>

#define SHUFFLE(mode)                                                                              \
    {"llvm.nvvm.shfl.sync." #mode, 5, "r0 = shuffle_" #mode "(r2, r3, r4, r1)"},                   \
        {"llvm.nvvm.shfl.sync." #mode, 6,                                                          \
         "r0 = shuffle_" #mode "(r3, r4, r5, r2); r1 = reaches_" #mode "(r4, r5)"},                \
        {"llvm.nvvm.shfl." #mode, 4, "r0 = shuffle_" #mode "(r1, r2, r3, ~0u)"}
#define CELL "at<decltype(r0)>(r1, 0)"

/* A name may go on after a dot. */
static const struct {
    const char *name;
    size_t variables;
    const char *code;
} listed[] = {
    SHUFFLE(up),
    SHUFFLE(down),
    SHUFFLE(bfly),
    SHUFFLE(idx),
    {"llvm.nvvm.shfl.sync.i32", 7, "shuffle_by_mode(r0, r1, r3, r4, r5, r6, r2)"},
    {"llvm.nvvm.vote.all.sync", 3, "r0 = __all_sync(r1, r2)"},
    {"llvm.nvvm.vote.any.sync", 3, "r0 = __any_sync(r1, r2)"},
    {"llvm.nvvm.vote.uni.sync", 3, "r0 = __uni_sync(r1, r2)"},
    {"llvm.nvvm.vote.ballot.sync", 3, "r0 = __ballot_sync(r1, r2)"},
    {"llvm.nvvm.vote.sync", 5,
     "r0 = __ballot_sync(r2, r4); "
     "r1 = r3 == 0 ? __all_sync(r2, r4) : r3 == 1 ? r0 != 0 : __uni_sync(r2, r4)"},
    {"llvm.nvvm.match.any.sync", 3, "r0 = __match_any_sync(r1, r2)"},
    {"llvm.nvvm.match.all.sync", 4, "int all; r0 = __match_all_sync(r2, r3, &all); r1 = all"},
    {"llvm.nvvm.redux.sync.add", 3, "r0 = __reduce_add_sync(r2, r1)"},
    {"llvm.nvvm.redux.sync.min", 3, "r0 = __reduce_min_sync(r2, r1)"},
    {"llvm.nvvm.redux.sync.max", 3, "r0 = __reduce_max_sync(r2, r1)"},
    {"llvm.nvvm.redux.sync.umin", 3, "r0 = __reduce_min_sync(r2, (u32)r1)"},
    {"llvm.nvvm.redux.sync.umax", 3, "r0 = __reduce_max_sync(r2, (u32)r1)"},
    {"llvm.nvvm.activemask", 1, "r0 = __activemask()"},
    {"llvm.nvvm.barrier0", 0, "__syncthreads()"},
    {"llvm.nvvm.barrier0.and", 2, "r0 = __syncthreads_and(r1)"},
    {"llvm.nvvm.barrier0.or", 2, "r0 = __syncthreads_or(r1)"},
    {"llvm.nvvm.barrier0.popc", 2, "r0 = __syncthreads_count(r1)"},
    {"llvm.nvvm.barrier.cta.sync", 1, "__syncthreads()"},
    {"llvm.nvvm.barrier.cta.red.and", 3, "r0 = __syncthreads_and(r2)"},
    {"llvm.nvvm.barrier.cta.red.or", 3, "r0 = __syncthreads_or(r2)"},
    {"llvm.nvvm.barrier.cta.red.popc", 3, "r0 = __syncthreads_count(r2)"},
    {"llvm.nvvm.atomic.load.inc", 3, "r0 = atomicInc(at<u32>(r1, 0), r2)"},
    {"llvm.nvvm.atomic.load.dec", 3, "r0 = atomicDec(at<u32>(r1, 0), r2)"},
    {"llvm.nvvm.atomic.add.gen.f", 3, "r0 = atomicAdd(" CELL ", r2)"},
    {"llvm.nvvm.mulhi.i", 3, "r0 = __mulhi(r1, r2)"},
    {"llvm.nvvm.mulhi.ui", 3, "r0 = __umulhi(r1, r2)"},
    {"llvm.nvvm.prmt", 4, "r0 = permute(r1, r2, r3)"},
    {"llvm.nvvm.fmin.f", 3, "r0 = fmin(r1, r2)"},
    {"llvm.nvvm.fmax.f", 3, "r0 = fmax(r1, r2)"},
    {"llvm.nvvm.fabs", 2, "r0 = fabs(r1)"},
    {"llvm.nvvm.saturate.f", 2, "r0 = __saturatef(r1)"},
    {"llvm.nvvm.sqrt.f", 2, "r0 = sqrt(r1)"},
    {"llvm.nvvm.nanosleep", 1, ""},

    {"___numba_atomic_double_add", 3, "r0 = atomicAdd(" CELL ", r2)"},
    {"___numba_atomic_double_sub", 3, "r0 = atomicAdd(" CELL ", -r2)"},
    {"___numba_atomic_float_sub", 3, "r0 = atomicAdd(" CELL ", -r2)"},
    {"___numba_atomic_double_min", 3, "r0 = __kg_atomic_fmin_f64(r1, r2)"},
    {"___numba_atomic_double_max", 3, "r0 = __kg_atomic_fmax_f64(r1, r2)"},
    {"___numba_atomic_float_min", 3, "r0 = __kg_atomic_fmin_f32(r1, r2)"},
    {"___numba_atomic_float_max", 3, "r0 = __kg_atomic_fmax_f32(r1, r2)"},
    {"vprintf", 3, ""},
    {"__assertfail", 5, "__kg_fault(\"an assertion fails; check the arguments and the launch\")"},
    {"__nv_isnand", 2, "r0 = isnan(r1)"},
    {"__nv_isinfd", 2, "r0 = isinf(r1)"},
    {"__nv_isfinited", 2, "r0 = isfinite(r1)"},
    {"__nv_signbitd", 2, "r0 = signbit(r1)"},
    {"__nv_powi", 3, "r0 = pow(r1, (f64)r2)"},
    {"__nv_powif", 3, "r0 = pow(r1, (f32)r2)"},
    {"__nv_half2float", 2, "r0 = get<f16>(r1)"},
    {"__nv_float2half_rn", 2, "put(r0, (f16)r1)"},

    {"llvm.fshl", 4, "r0 = funnel(r1, r2, r3 & (width<decltype(r0)> - 1))"},
    {"llvm.fshr", 4, "r0 = funnel(r1, r2, width<decltype(r0)> - (r3 & (width<decltype(r0)> - 1)))"},
    {"llvm.bswap", 2, "r0 = __builtin_bswap64(r1) >> (64 - width<decltype(r0)>)"},
    {"llvm.cttz", 3, "r0 = __builtin_popcountg(plain<decltype(r0)>(~r1 & (plain(r1) - 1)))"},
    {"llvm.usub.sat", 3, "r0 = plain(r1) > plain(r2) ? plain(r1) - plain(r2) : 0"},
    {"llvm.uadd.sat", 3, "r0 = plain(r1) + plain(r2); r0 = plain(r0) < plain(r1) ? -1 : r0"},
    {"llvm.scmp", 3, "r0 = (r1 > r2) - (r1 < r2)"},
    {"llvm.ucmp", 3, "r0 = (plain(r1) > plain(r2)) - (plain(r1) < plain(r2))"},
    {"llvm.sadd.with.overflow", 4, "r0 = plain(r2) + plain(r3); r1 = ((r0 ^ r2) & (r0 ^ r3)) < 0"},
    {"llvm.ssub.with.overflow", 4, "r0 = plain(r2) - plain(r3); r1 = ((r2 ^ r3) & (r0 ^ r2)) < 0"},
    {"llvm.uadd.with.overflow", 4, "r0 = plain(r2) + plain(r3); r1 = plain(r0) < plain(r2)"},
    {"llvm.smul.with.overflow", 4, "r0 = (u64)r2 * r3; r1 = high_product(r2, r3) != -(r0 < 0)"},
    {"llvm.umul.with.overflow", 4, "r0 = (u64)r2 * r3; r1 = high_product(plain(r2), plain(r3))"},
    {"llvm.minimum", 3, "r0 = with_nan(r1, r2, (decltype(r0))fmin(r1, r2))"},
    {"llvm.maximum", 3, "r0 = with_nan(r1, r2, (decltype(r0))fmax(r1, r2))"},
    {"llvm.powi", 3, "r0 = pow(r1, (decltype(r0))r2)"},
    {"llvm.ldexp", 3, "r0 = ldexp(r1, r2)"},
    {"llvm.frexp", 3, "r0 = frexp(r2, &r1)"},
    {"llvm.sincos", 3, "sincos(r2, &r0, &r1)"},
    {"llvm.is.fpclass", 3, "r0 = is_in_class(r1, r2)"},
    {"llvm.canonicalize", 2, "r0 = r1"},
};

static const char *listed_meaning(kg_arena *arena, const char *name, size_t variables)
{
    for (size_t i = 0; i < KG_LENGTH(listed); i++)
        if (listed[i].variables == variables && kg_starts_with(name, listed[i].name) &&
            strchr(".", name[strlen(listed[i].name)]))
            return kg_format(arena, "%s;", listed[i].code);
    return NULL;
}

/* `name` is such as "ex2.approx.ftz.f". */
static const char *instruction_meaning(kg_arena *arena, const char *name, size_t variables)
{
    static const char special[] = "read.ptx.sreg.";
    kg_text ptx = {.arena = arena};
    if (kg_starts_with(name, special)) {
        kg_text_print(&ptx, "mov.u32 $0, %%%s", name + strlen(special));
        return kg_try_ptx(arena, ptx.data, variables);
    }
    const char *suffix = strrchr(name, '.') ? strrchr(name, '.') : "";
    kg_text_print(&ptx, "%s%s", name,
                  strcmp(suffix, ".f") == 0   ? "32"
                  : strcmp(suffix, ".d") == 0 ? "64"
                                              : "");
    if (strcmp(suffix, ".d") == 0)
        ptx.data[strlen(name) - 1] = 'f';
    for (size_t i = 0; i < variables; i++)
        kg_text_print(&ptx, "%s$%zu", i ? ", " : " ", i);
    return kg_try_ptx(arena, ptx.data, variables);
}

/* __nv_NAME is CUDA's NAME or else __NAME, and __nv_fast_NAME is __NAME. If the prelude has
 * neither, a call of an undefined function stays, and is refused if the kernel reaches it. */
static const char *library_meaning(kg_arena *arena, const char *name, size_t results,
                                   size_t arguments)
{
    const char *own = name + strlen("__nv_");
    if (own[strspn(own, "abcdefghijklmnopqrstuvwxyz0123456789_")] || *own < 'a' || results > 1)
        return NULL;
    own = kg_starts_with(own, "fast_") ? kg_format(arena, "__%s", own + strlen("fast_")) : own;
    kg_text code = {.arena = arena};
    kg_text_print(&code, "__device__ int %s(missing); %s__KG_FIRST_OF(%s, __%s, %s)(", name,
                  results ? "r0 = " : "", own, own, name);
    for (size_t i = 0; i < arguments; i++)
        kg_text_print(&code, "%sargument(r%zu)", i ? ", " : "", results + i);
    kg_text_print(&code, ");");
    return code.data;
}

const char *kg_builtin_meaning(kg_arena *arena, const char *name, size_t results, size_t arguments)
{
    const char *meaning = listed_meaning(arena, name, results + arguments);
    if (meaning)
        return meaning;
    if (kg_starts_with(name, "llvm.nvvm."))
        return instruction_meaning(arena, name + strlen("llvm.nvvm."), results + arguments);
    return kg_starts_with(name, "__nv_") ? library_meaning(arena, name, results, arguments) : NULL;
}
