/* The parts of the C library that device code may use, apart from maths. */
#pragma once

#include "kg_limits.h"

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t, ssize_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, intptr_t, intmax_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint;
typedef unsigned long uint64_t, uintptr_t, uintmax_t, ulong;

#define NULL __null
#define offsetof(__type, __member) __builtin_offsetof(__type, __member)

#define LLONG_MAX __LONG_LONG_MAX__
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX (LLONG_MAX * 2ULL + 1)
#define INT8_MAX SCHAR_MAX
#define INT8_MIN SCHAR_MIN
#define UINT8_MAX UCHAR_MAX
#define INT16_MAX SHRT_MAX
#define INT16_MIN SHRT_MIN
#define UINT16_MAX USHRT_MAX
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LONG_MAX
#define INT64_MIN LONG_MIN
#define UINT64_MAX ULONG_MAX
#define SIZE_MAX ULONG_MAX
#define RAND_MAX INT_MAX
#define INT32_C(__number) __number
#define UINT32_C(__number) __number##U
#define INT64_C(__number) __number##L
#define UINT64_C(__number) __number##UL

/* Templates, so that clang sees how the operands are aligned. */
#define __KG_COPY(__name)                                                                          \
    template <class __To, class __From>                                                            \
    __KG_FUNCTION void *__name(__To *__to, const __From *__from, size_t __bytes)                   \
    {                                                                                              \
        return __builtin_##__name(__to, __from, __bytes);                                          \
    }
__KG_COPY(memcpy)
__KG_COPY(memmove)

template <class __To> __KG_FUNCTION void *memset(__To *__to, int __byte, size_t __bytes)
{
    return __builtin_memset(__to, __byte, __bytes);
}

/* Output is dropped. */
template <class... __Values> __KG_FUNCTION int printf(const char *, __Values...)
{
    return 0;
}

/* Reports the message, and ends the thread. */
__KG_PRIMITIVE __attribute__((noreturn)) void __kg_fault(const char *);

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...)                                                                                \
    ((__VA_ARGS__) ? (void)0                                                                       \
                   : __kg_fault("finds that the assertion `" #__VA_ARGS__ "` fails; check the "    \
                                "arguments and the launch"))
#endif

__KG_FUNCTION __attribute__((noreturn)) void __trap()
{
    __kg_fault("calls __trap(); check the condition that leads there");
}

__KG_FUNCTION void __brkpt()
{
}

__KG_INLINE void *operator new(size_t, void *__place) noexcept
{
    return __place;
}

__KG_INLINE void *operator new[](size_t, void *__place) noexcept
{
    return __place;
}

#define __KG_NO_HEAP                                                                               \
    __attribute__((device, unavailable("allocation in a kernel is not supported; use a local "     \
                                       "array, or pass a buffer")))
__KG_NO_HEAP void *operator new(size_t);
__KG_NO_HEAP void *operator new[](size_t);

#define __KG_NO_CLOCK                                                                              \
    __KG_UNAVAILABLE("a result that depends on the time cannot be computed again; remove the "     \
                     "timing code")
typedef long clock_t;
__KG_NO_CLOCK clock_t clock();
__KG_NO_CLOCK long long clock64();

namespace std
{
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::size_t, ::ptrdiff_t, ::intptr_t, ::uintptr_t, ::intmax_t, ::uintmax_t, ::printf;
typedef decltype(nullptr) nullptr_t;
using ::memcpy, ::memmove, ::memset;
} // namespace std
