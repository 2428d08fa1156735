/* The small types and functions of Thrust, which are those of std under another name. */
#pragma once

#include "kg_complex.h"
#include "kg_tuple.h"

namespace thrust
{
using cuda::maximum, cuda::minimum;
using std::abs, std::arg, std::complex, std::conj, std::exp, std::log, std::norm, std::polar;
using std::divides, std::greater, std::less, std::minus, std::multiplies, std::plus;
using std::get, std::make_pair, std::make_tuple, std::pair, std::tie, std::tuple;
using std::max, std::min, std::sqrt, std::swap;

/* A thread's own searches, as in thrust::upper_bound(thrust::seq, first, last, x). */
constexpr struct __kg_sequential {
} seq;
#define __KG_SEQUENTIAL(__name)                                                                    \
    template <class... __T> __KG_FUNCTION auto __name(__kg_sequential, __T... __arguments)         \
    {                                                                                              \
        return std::__name(__arguments...);                                                        \
    }
// clang-format off
__KG_SEQUENTIAL(lower_bound) __KG_SEQUENTIAL(upper_bound)
__KG_SEQUENTIAL(min_element) __KG_SEQUENTIAL(max_element)
// clang-format on
} // namespace thrust
