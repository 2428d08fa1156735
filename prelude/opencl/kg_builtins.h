/* OpenCL C's built-in functions, as C++. No user's source reads this: import/opencl_builtins.c
 * writes a call for each overload that a kernel uses, in the namespace __kg::opencl. A function
 * that is not here is taken from __kg, where Metal's has the same name and meaning. */
#pragma once

#include "kg_conversions.h"
#include "kg_functions.h"
#include "kg_work_items.h"

// clang-format off
namespace __kg::opencl {

/* Hands a result over, lane by lane. */
template <class T, class A> void put(T *lanes, const A &result)
{
    if constexpr (is_vector<A>) each<shape<A>::lanes>([&](int i) { lanes[i] = T(result[i]); });
    else *lanes = T(result);
}

} // namespace __kg::opencl
// clang-format on
