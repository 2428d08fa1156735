/* The "binary" of a device whose driver compiles from text, and has a cache of its own: the path of
 * the kept source, then that source, each ended by a zero byte. */
#ifndef KG_DEVICE_SAVED_SOURCE_H
#define KG_DEVICE_SAVED_SOURCE_H

#include "device/device.h"

/* Serves as a backend's `compile`. */
kg_status kg_save_source(kg_backend *backend, const char *source_path, const char *binary_path,
                         kg_error **error);

/* The caller frees `*path`, which also holds `*source`. */
kg_status kg_read_saved_source(const char *binary_path, char **path, const char **source,
                               kg_error **error);

#endif
