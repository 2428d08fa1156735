/* NVRTC, NVIDIA's compiler as a library. This process never loads it. */
#ifndef KG_DEVICE_NVRTC_H
#define KG_DEVICE_NVRTC_H

#include "base/file.h"
#include "base/hash.h"

/* Finds a library whose code a driver of `driver_version` loads on a GPU of `architecture`. */
kg_status kg_nvrtc_find(int driver_version, uint32_t architecture, kg_path *library,
                        kg_error **error);

/* Changes with the library and with the options that it is given. */
kg_hash kg_nvrtc_identity(const char *library);

/* Compiles the file at `source_path` into a cubin at `binary_path`. */
kg_status kg_nvrtc_compile(const char *library, uint32_t architecture, const char *source_path,
                           const char *binary_path, kg_error **error);

#endif
