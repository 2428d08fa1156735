/* Asynchronous copies, with the pipelines and barriers that wait for them.
 *
 * Such a copy may be complete at any time after it is issued, so here it is complete at once. What
 * remains of a wait is that the threads of a block meet.
 */
#pragma once

#include "kg_std.h"

// clang-format off

/* ---- The primitives of <cuda_pipeline.h>, whose addresses are multiples of four ---- */

template <class __T> using __kg_word = std::conditional_t<__is_void(__T), int, __T>;

template <class __To, class __From>
__KG_FUNCTION void __pipeline_memcpy_async(__To *__to, const __From *__from, size_t __bytes,
                                           size_t __zeros = 0)
{
    if (__zeros > 0)
        memset((__kg_word<__To> *)__to, 0, __bytes);
    memcpy((__kg_word<__To> *)__to, (const __kg_word<__From> *)__from, __bytes - __zeros);
}
__KG_FUNCTION void __pipeline_commit() {}
__KG_FUNCTION void __pipeline_wait_prior(size_t) {}

/* ---- Copies by a group, whose threads take pieces in turn ---- */

template <class __T, class __Group>
__KG_FUNCTION void __kg_copy_pieces(const __Group &__group, void *__to, const void *__from,
                                    size_t __bytes)
{
    for (size_t __i = __group.thread_rank(); __i < __bytes / sizeof(__T); __i += __group.size())
        memcpy((__T *)__to + __i, (const __T *)__from + __i, sizeof(__T));
}

/* Pieces are as large as can be, since a float cut into bytes has no derivative. */
template <class __Group, class __To, class __From>
__KG_FUNCTION void __kg_copy_together(const __Group &__group, __To *__to, const __From *__from,
                                      size_t __bytes)
{
    typedef std::conditional_t<__is_void(__From), char, __From> __T;
    size_t __bits = __bytes | (size_t)__to | (size_t)__from;
    if constexpr (sizeof(__T) > 1) {
        if (__bytes % sizeof(__T) != 0)
            __kg_fault("a group copies part of an element; make the size a multiple of its size");
        __kg_copy_pieces<__T>(__group, __to, __from, __bytes);
    } else if (__bits % 4 == 0) {
        __kg_copy_pieces<int>(__group, __to, __from, __bytes);
    } else if (__bits % 2 == 0) {
        __kg_copy_pieces<short>(__group, __to, __from, __bytes);
    } else {
        __kg_copy_pieces<char>(__group, __to, __from, __bytes);
    }
}

namespace cuda {

template <size_t __alignment> struct aligned_size_t {
    static constexpr size_t align = __alignment;
    size_t value;
    __KG_CONSTEXPR explicit aligned_size_t(size_t __bytes) : value(__bytes) {}
    __KG_CONSTEXPR operator size_t() const { return value; }
};

template <class __To, class __From, class __Waiter>
__KG_FUNCTION void memcpy_async(__To *__to, const __From *__from, size_t __bytes, __Waiter &)
{ memcpy(__to, __from, __bytes); }
template <class __Group, class __To, class __From, class __Waiter>
__KG_FUNCTION void memcpy_async(const __Group &__group, __To *__to, const __From *__from,
                                size_t __bytes, __Waiter &)
{ __kg_copy_together(__group, __to, __from, __bytes); }

/* ---- Barriers. A thread may always arrive late, so it does when it waits ---- */

template <thread_scope __scope> struct barrier {
    static_assert(__scope == thread_scope_block, "only a barrier of the block is supported");
    struct arrival_token {};
    __KG_INLINE arrival_token arrive() { return {}; }
    __KG_INLINE void wait(arrival_token) const { __syncthreads(); }
    __KG_INLINE void arrive_and_wait() { __syncthreads(); }
    friend __KG_INLINE void init(barrier *, ptrdiff_t __threads)
    {
        if (__threads != __kg_block_threads())
            __kg_fault("a cuda::barrier for part of the block is not supported; let all its "
                       "threads take part");
    }
};

/* ---- Pipelines ---- */

enum class pipeline_role { producer, consumer };
template <thread_scope, int> struct pipeline_shared_state {};

template <thread_scope __scope> struct pipeline {
    static_assert(__scope >= thread_scope_block, "a pipeline must be a thread's or a block's");
    __KG_FUNCTION void __meet() { if constexpr (__scope == thread_scope_block) __syncthreads(); }
    __KG_INLINE void producer_acquire() { __meet(); }
    __KG_INLINE void producer_commit() {}
    __KG_INLINE void consumer_wait() { __meet(); }
    __KG_INLINE void consumer_release() {}
};

__KG_FUNCTION pipeline<thread_scope_thread> make_pipeline() { return {}; }
template <class __Group, thread_scope __scope, int __stages>
__KG_FUNCTION pipeline<__scope> make_pipeline(const __Group &__group,
                                              pipeline_shared_state<__scope, __stages> *)
{
    __group.sync();
    return {};
}
template <class __Group, class __State, class __Role>
__KG_UNAVAILABLE("a pipeline with producers and consumers is not supported; let every thread do "
                 "both")
pipeline<thread_scope_block> make_pipeline(const __Group &, __State *, __Role);

template <int> __KG_FUNCTION void pipeline_consumer_wait_prior(pipeline<thread_scope_thread> &) {}

} // namespace cuda
// clang-format on
