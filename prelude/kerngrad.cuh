/* The marks of include/kerngrad.cuh, as kerngrad reads them.
 *
 * A mark only leaves its text in a variable. The importer then compiles the file again, with a
 * binding for each function that the text names; see import/bindings.c.
 */
#pragma once

#include "kg_rules.h"

struct __kg_mark {
    const char *text;
    bool mentions;
};

/* The lambda makes clang look the names up, and keeps them in a slice. */
#define __KG_MARK_NAMED(__number, __kind, ...)                                                     \
    __attribute__((device, used)) static const __kg_mark __kg_mark_##__number = {                  \
        __kind " " #__VA_ARGS__,                                                                   \
        ((void)[](auto __any)->decltype(__any.__kg_marked(__VA_ARGS__)){}, true)}
#define __KG_MARK_NUMBERED(...) __KG_MARK_NAMED(__VA_ARGS__)
#ifdef KG_IGNORE_RULES
#define __KG_MARK(...) static_assert(true)
#else
#define __KG_MARK(...) __KG_MARK_NUMBERED(__COUNTER__, __VA_ARGS__)
#endif
#define KG_FORWARD_RULE(...) __KG_MARK("forward", __VA_ARGS__)
#define KG_REVERSE_RULE(...) __KG_MARK("reverse", __VA_ARGS__)
#define KG_BACKWARD_KERNEL(...) __KG_MARK("backward", __VA_ARGS__)

template <class __T> __KG_FUNCTION __T kg_stop_gradient(__T __value)
{
    static_assert(!__is_pointer(__T), "kg_stop_gradient takes a value; apply it to what is loaded");
    __kg_rules::each<__kg_rules::stop>(__value, __value);
    return __value;
}
