/* Opens OpenCL's loader at run time, lists its devices, and turns its results into messages. */
#include "device/opencl_driver.h"

#include "base/arena.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#ifdef __APPLE__
static const char loader[] = "/System/Library/Frameworks/OpenCL.framework/OpenCL";
#else
static const char loader[] = "libOpenCL.so.1";
#endif

enum { MOST_PLATFORMS = 16 };

static kg_status open_loader(kg_opencl_driver *driver, kg_error **error)
{
    /* Never closed: the drivers have threads and exit handlers of their own. */
    void *library = dlopen(loader, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return kg_fail(error, KG_UNAVAILABLE,
                       "there is no OpenCL loader (%s); install ocl-icd-libopencl1, and your GPU's "
                       "driver or pocl-opencl-icd",
                       dlerror());
    const char *missing = NULL;
#define FIND(result, name, ...)                                                                    \
    driver->name = (result(*)(__VA_ARGS__))dlsym(library, #name);                                  \
    missing = driver->name ? missing : #name;
    KG_OPENCL_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return kg_fail(error, KG_UNAVAILABLE,
                       "the OpenCL loader lacks %s; install one for OpenCL 1.2 or later", missing);
    return KG_OK;
}

uint64_t kg_opencl_number(const kg_opencl_driver *driver, void *device, uint32_t property)
{
    uint64_t number = 0;
    return driver->clGetDeviceInfo(device, property, sizeof number, &number, NULL) ? 0 : number;
}

char *kg_opencl_text(const kg_opencl_driver *driver, void *device, uint32_t property)
{
    size_t bytes = 0;
    driver->clGetDeviceInfo(device, property, 0, NULL, &bytes);
    char *text = calloc(bytes + 1, 1);
    if (text)
        driver->clGetDeviceInfo(device, property, bytes, text, NULL);
    return text;
}

static void add_devices(const kg_opencl_driver *driver, void *platform, uint64_t type,
                        const char *word, kg_opencl_devices *devices)
{
    void *ids[KG_MOST_OPENCL_DEVICES];
    uint32_t count = 0;
    if (driver->clGetDeviceIDs(platform, type, KG_LENGTH(ids), ids, &count) != KG_CL_SUCCESS)
        return;
    for (uint32_t i = 0; i < count && i < KG_LENGTH(ids); i++)
        if (devices->count < KG_MOST_OPENCL_DEVICES &&
            kg_opencl_number(driver, ids[i], KG_CL_DEVICE_AVAILABLE) &&
            kg_opencl_number(driver, ids[i], KG_CL_DEVICE_COMPILER_AVAILABLE) &&
            kg_opencl_number(driver, ids[i], KG_CL_DEVICE_ENDIAN_LITTLE))
            devices->items[devices->count++] = (kg_opencl_device){ids[i], platform, word};
}

static void list_devices(const kg_opencl_driver *driver, kg_opencl_devices *devices)
{
    static const struct {
        uint64_t bit;
        const char *word;
    } types[] = {{KG_CL_DEVICE_TYPE_GPU, "gpu"},
                 {KG_CL_DEVICE_TYPE_ACCELERATOR, "accelerator"},
                 {KG_CL_DEVICE_TYPE_CPU, "cpu"}};
    void *platforms[MOST_PLATFORMS];
    uint32_t count = 0;
    if (driver->clGetPlatformIDs(MOST_PLATFORMS, platforms, &count) != KG_CL_SUCCESS)
        return;
    for (size_t type = 0; type < KG_LENGTH(types); type++)
        for (uint32_t i = 0; i < count && i < MOST_PLATFORMS; i++)
            add_devices(driver, platforms[i], types[type].bit, types[type].word, devices);
}

kg_status kg_opencl_start(kg_opencl_driver *driver, kg_opencl_devices *devices, kg_error **error)
{
    /* Some drivers do not survive two threads making their first call at once. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    devices->count = 0;
    KG_TRY(open_loader(driver, error));
    pthread_mutex_lock(&lock);
    list_devices(driver, devices);
    pthread_mutex_unlock(&lock);
    if (devices->count > 0)
        return KG_OK;
    return kg_fail(error, KG_UNAVAILABLE,
                   "OpenCL shows no device; install your GPU's OpenCL driver, or pocl-opencl-icd "
                   "to use the processor");
}

kg_status kg_opencl_check(int result, const char *action, kg_error **error)
{
    switch (result) {
    case KG_CL_SUCCESS: return KG_OK;
    case KG_CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case KG_CL_OUT_OF_HOST_MEMORY:
        return kg_fail(error, KG_OUT_OF_MEMORY, "opencl has too little memory to %s; free some",
                       action);
    default:
        return kg_fail(error, KG_SYSTEM_ERROR,
                       "opencl cannot %s (error %d); if a kernel may have gone out of bounds, run "
                       "it with --checked or on the device cpu, which name the line",
                       action, result);
    }
}
