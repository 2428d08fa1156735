/* CUDA's intrinsics on two 16-bit or four 8-bit integers in a word. */
#pragma once

// clang-format off
template <class __T> struct __kg_packed {
    static constexpr int __bits = 8 * sizeof(__T), __count = 4 / sizeof(__T);
    static constexpr int __low = __is_signed(__T) ? -(1 << (__bits - 1)) : 0;
    __KG_FUNCTION int __get(unsigned __word, int __i) { return (__T)(__word >> __bits * __i); }
    __KG_FUNCTION int __clamp(int __x) { return min(max(__x, __low), __low + (1 << __bits) - 1); }
    __KG_FUNCTION unsigned __put(int __x, int __i)
    { return (unsigned)(__x & ((1 << __bits) - 1)) << __bits * __i; }
};

/* The sum over the lanes of a term in `__a`, `__b` and the lane `__i`. */
#define __KG_LANE_SUM(__name, __T, __term) \
    __KG_FUNCTION unsigned __name(unsigned __x, unsigned __y) \
    { \
        typedef __kg_packed<__T> __P; \
        unsigned __all = 0; \
        for (int __i = 0; __i < __P::__count; __i++) { \
            int __a = __P::__get(__x, __i), __b = __P::__get(__y, __i); \
            __all += __term; \
        } \
        return __all; \
    }
#define __KG_PACKED_FORMS(__name, __sign, __lane) \
    __KG_LANE_SUM(__name##2, __sign short, __P::__put(__lane, __i)) \
    __KG_LANE_SUM(__name##4, __sign char, __P::__put(__lane, __i))
#define __KG_PACKED_TEST(__name, __sign, __test) \
    __KG_PACKED_FORMS(__vcmp##__name, __sign, -(__a __test __b)) \
    __KG_PACKED_FORMS(__vset##__name, __sign, __a __test __b)
#define __KG_PACKED_SIGN(__letter, __sign) \
    __KG_PACKED_FORMS(__vadd##__letter##s, __sign, __P::__clamp(__a + __b)) \
    __KG_PACKED_FORMS(__vsub##__letter##s, __sign, __P::__clamp(__a - __b)) \
    __KG_PACKED_FORMS(__vmin##__letter, __sign, min(__a, __b)) \
    __KG_PACKED_FORMS(__vmax##__letter, __sign, max(__a, __b)) \
    __KG_PACKED_FORMS(__vabsdiff##__letter, __sign, abs(__a - __b)) \
    __KG_PACKED_TEST(lt##__letter, __sign, <) __KG_PACKED_TEST(le##__letter, __sign, <=) \
    __KG_PACKED_TEST(gt##__letter, __sign, >) __KG_PACKED_TEST(ge##__letter, __sign, >=) \
    __KG_LANE_SUM(__vsad##__letter##2, __sign short, abs(__a - __b)) \
    __KG_LANE_SUM(__vsad##__letter##4, __sign char, abs(__a - __b)) \
    __KG_LANE_SUM(__kg_dot_##__letter, __sign char, __a * __b)
__KG_PACKED_SIGN(s, signed) __KG_PACKED_SIGN(u, unsigned)
__KG_PACKED_FORMS(__vadd, unsigned, __a + __b) __KG_PACKED_FORMS(__vsub, unsigned, __a - __b)
__KG_PACKED_FORMS(__vhaddu, unsigned, (__a + __b) >> 1)
__KG_PACKED_FORMS(__vavgu, unsigned, (__a + __b + 1) >> 1)
__KG_PACKED_TEST(eq, unsigned, ==) __KG_PACKED_TEST(ne, unsigned, !=)

#define __KG_PACKED_UNARY(__n) \
    __KG_FUNCTION unsigned __vneg##__n(unsigned __x) { return __vsub##__n(0, __x); } \
    __KG_FUNCTION unsigned __vnegss##__n(unsigned __x) { return __vsubss##__n(0, __x); } \
    __KG_FUNCTION unsigned __vabs##__n(unsigned __x) { return __vabsdiffs##__n(__x, 0); } \
    __KG_FUNCTION unsigned __vabsss##__n(unsigned __x) \
    { return __vmaxs##__n(__x, __vnegss##__n(__x)); }
__KG_PACKED_UNARY(2) __KG_PACKED_UNARY(4)

#define __KG_DOT(__letter, __sign, __Bytes) \
    __KG_FUNCTION __sign __dp4a(__sign __x, __sign __y, __sign __z) \
    { return __kg_dot_##__letter(__x, __y) + __z; } \
    __KG_FUNCTION __sign __dp4a(__Bytes __x, __Bytes __y, __sign __z) \
    { return __dp4a(__builtin_bit_cast(__sign, __x), __builtin_bit_cast(__sign, __y), __z); } \
    __KG_FUNCTION __sign __dp2a_lo(__sign __x, __sign __y, __sign __z) \
    { \
        return (unsigned)__z + (__sign short)__x * (__sign char)__y + \
               (__sign short)(__x >> 16) * (__sign char)(__y >> 8); \
    } \
    __KG_FUNCTION __sign __dp2a_hi(__sign __x, __sign __y, __sign __z) \
    { return __dp2a_lo(__x, __y >> 16, __z); }
__KG_DOT(s, signed, char4) __KG_DOT(u, unsigned, uchar4)
    // clang-format on
