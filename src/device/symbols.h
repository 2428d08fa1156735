/* Finding the functions of a driver that is loaded at run time. */
#ifndef KG_DEVICE_SYMBOLS_H
#define KG_DEVICE_SYMBOLS_H

#include <dlfcn.h>

/* Where it gives NULL it sets `*missing`, so that a whole table needs one test. */
static inline void *kg_find_symbol(void *library, const char *name, const char **missing)
{
    void *function = dlsym(library, name);
    if (!function)
        *missing = name;
    return function;
}

#endif
