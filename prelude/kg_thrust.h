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
} // namespace thrust
