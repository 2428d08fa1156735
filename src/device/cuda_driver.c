/* Opens NVIDIA's driver at run time, and turns its results into messages. */
#include "device/cuda_driver.h"

#include "device/symbols.h"

#include <dlfcn.h>

_Static_assert(sizeof(void *) == sizeof(uint64_t), "a CUdeviceptr is passed as a pointer");

static const char *error_text(const kg_cuda_driver *driver, int result)
{
    const char *text = NULL;
    return driver->cuGetErrorString(result, &text) == 0 && text ? text : "an unknown error";
}

static const char *remedy_for_start(int result)
{
    switch (result) {
    case KG_CUDA_ERROR_STUB_LIBRARY: return "take the toolkit's stubs folder off LD_LIBRARY_PATH";
    case KG_CUDA_ERROR_NO_DEVICE: return "check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case KG_CUDA_ERROR_NOT_INITIALIZED: return "CUDA cannot be used after a fork, so spawn instead";
    default: return "check that nvidia-smi works";
    }
}

kg_status kg_cuda_driver_open(kg_cuda_driver *driver, kg_error **error)
{
    /* Never closed: the driver has threads and exit handlers of its own. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return kg_fail(error, KG_UNAVAILABLE,
                       "there is no NVIDIA driver (%s); install one, or use the device cpu",
                       dlerror());
    const char *missing = NULL;
#define FIND(name, suffix, ...)                                                                    \
    driver->name = (int (*)(__VA_ARGS__))kg_find_symbol(library, #name suffix, &missing);
    KG_CUDA_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return kg_fail(error, KG_UNAVAILABLE,
                       "the NVIDIA driver lacks %s; install one for CUDA 11.2 or later", missing);
    int result = driver->cuInit(0);
    if (result == KG_CUDA_SUCCESS)
        result = driver->cuDriverGetVersion(&driver->version);
    if (result == KG_CUDA_SUCCESS)
        return KG_OK;
    return kg_fail(error, KG_UNAVAILABLE, "the NVIDIA driver does not start: %s (error %d); %s",
                   error_text(driver, result), result, remedy_for_start(result));
}

/* What a kernel did to cause an error that outlasts the call, or NULL for any other error. */
static const char *sticky_cause(int result)
{
    switch (result) {
    case KG_CUDA_ERROR_ILLEGAL_ADDRESS: return "accessed memory out of bounds";
    case KG_CUDA_ERROR_LAUNCH_TIMEOUT: return "ran for longer than the display driver allows";
    case KG_CUDA_ERROR_ASSERT: return "failed an assertion";
    case KG_CUDA_ERROR_HARDWARE_STACK_ERROR: return "overran its stack";
    case KG_CUDA_ERROR_MISALIGNED_ADDRESS: return "accessed memory at a misaligned address";
    case KG_CUDA_ERROR_INVALID_ADDRESS_SPACE: return "accessed the wrong kind of memory";
    case KG_CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case KG_CUDA_ERROR_INVALID_PC:
    case KG_CUDA_ERROR_LAUNCH_FAILED: return "was stopped by a fault";
    default: return NULL;
    }
}

kg_status kg_cuda_check(const kg_cuda_driver *driver, int result, const char *action,
                        kg_error **error)
{
    if (result == KG_CUDA_SUCCESS)
        return KG_OK;
    const char *cause = sticky_cause(result);
    if (cause)
        return kg_fail(
            error, KG_KERNEL_FAULT,
            "a kernel on cuda %s (error %d), and this process can use the GPU no more; "
            "run it with --checked or on the device cpu, which name the line of a bad access",
            cause, result);
    if (result == KG_CUDA_ERROR_OUT_OF_MEMORY)
        return kg_fail(error, KG_OUT_OF_MEMORY, "cuda has too little memory to %s; free some",
                       action);
    if (result == KG_CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the block needs more registers than cuda has; use a smaller block");
    return kg_fail(error, KG_SYSTEM_ERROR, "the NVIDIA driver cannot %s: %s (error %d)", action,
                   error_text(driver, result), result);
}
