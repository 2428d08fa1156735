/* Atomics on plain numbers. Every order counts as relaxed, and every scope as the whole device. */
#pragma once

#include "base.h"

// clang-format off
extern "C" float __kg_atomic_exchange_f32(volatile void *, float);
extern "C" double __kg_atomic_exchange_f64(volatile void *, double);

namespace __kg::atomics {

#define __KG_FETCH(name) \
    template <class T> T fetch_##name(volatile T *place, same<T> x) \
    { return __atomic_fetch_##name(place, x, __ATOMIC_RELAXED); }
__KG_FETCH(add) __KG_FETCH(sub) __KG_FETCH(min) __KG_FETCH(max) __KG_FETCH(and) __KG_FETCH(or)
__KG_FETCH(xor)

template <class T> T exchange(volatile T *place, same<T> x)
{ return __atomic_exchange_n(place, x, __ATOMIC_RELAXED); }
inline float exchange(volatile float *place, float x) { return __kg_atomic_exchange_f32(place, x); }
inline double exchange(volatile double *place, double x)
{ return __kg_atomic_exchange_f64(place, x); }

/* Returns the old value. Floats are compared by their bits. */
template <class T> T compare_swap(volatile T *place, same<T> expected, same<T> desired)
{
    typedef either<sizeof(T) == 8, long, int> Bits;
    Bits from = __builtin_bit_cast(Bits, expected), to = __builtin_bit_cast(Bits, desired);
    return __builtin_bit_cast(T, __sync_val_compare_and_swap((volatile Bits *)place, from, to));
}

template <class T> bool compare_exchange(volatile T *place, T *expected, same<T> desired)
{
    typedef either<sizeof(T) == 8, long, int> Bits;
    T assumed = *expected;
    *expected = compare_swap(place, assumed, desired);
    return __builtin_bit_cast(Bits, *expected) == __builtin_bit_cast(Bits, assumed);
}

} // namespace __kg::atomics
// clang-format on
