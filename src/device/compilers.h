/* Holds the devices' compilers to the limits of base/limits.h. */
#ifndef KG_DEVICE_COMPILERS_H
#define KG_DEVICE_COMPILERS_H

#include "base/limits.h"
#include "base/process.h"
#include "device/device.h"

/* Fails if kerngrad ended the process of `compiler`: with KG_UNSUPPORTED if that was at a limit. */
kg_status kg_check_compiler_ending(const char *compiler, const kg_process *process,
                                   const char *source_path, kg_error **error);

/* For a compiler inside a driver, which nothing can stop: runs `compile(job)` on another thread.
 * At the time limit this gives KG_UNSUPPORTED, and `job` passes to that thread, which calls
 * `discard(job)` when the compiler returns. So `job` must hold all that the two of them use. */
kg_status kg_compile_in_driver(const kg_backend *backend, const char *source_path,
                               void (*compile)(void *), void (*discard)(void *), void *job,
                               kg_error **error);

#endif
