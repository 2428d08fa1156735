/* Marks that give CUDA code derivatives of your own; docs/rules.md has the signatures.
 *
 * Only kerngrad reads them. To any other compiler they are nothing, so this header may be copied
 * into a project that is also built without kerngrad.
 */
#ifndef KERNGRAD_CUH
#define KERNGRAD_CUH

#ifdef __KERNGRAD__
#include <kerngrad.cuh> /* kerngrad's own, which it finds first */
#else

/* (function, rule), at namespace scope and after both. */
#define KG_FORWARD_RULE(...) static_assert(true, "")
#define KG_REVERSE_RULE(...) static_assert(true, "")

/* (kernel, backward kernel), or (kernel, backward kernel, "its, arguments"). */
#define KG_BACKWARD_KERNEL(...) static_assert(true, "")

/* `value`, with derivative zero. */
template <class T>
#ifdef __CUDACC__
__host__ __device__
#endif
    inline T
    kg_stop_gradient(T value)
{
    return value;
}

#endif
#endif
