/* The two slow steps, each behind the cache on disk: reading a source file, and compiling printed
 * code. Safe between threads and processes. */
#ifndef KG_RUNTIME_CACHE_H
#define KG_RUNTIME_CACHE_H

#include "device/device.h"

/* Gives the IR text of a kernel, which the caller frees. Arguments are as for kg_kernel_load. */
kg_status kg_import(const char *path, const char *name, const char *const *options, char **text,
                    size_t *length, kg_error **error);

/* Compiles and loads printed source. If the compiler fails, the message names the kept source. */
kg_status kg_compile(kg_backend *backend, const char *source, size_t length, kg_binary **out,
                     kg_error **error);

#endif
