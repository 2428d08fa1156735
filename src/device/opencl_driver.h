/* The part of OpenCL 1.2 that kerngrad calls, declared here so that no header is needed to build.
 * Every object is a pointer. */
#ifndef KG_DEVICE_OPENCL_DRIVER_H
#define KG_DEVICE_OPENCL_DRIVER_H

#include "base/error.h"

// clang-format off
#define KG_CL_EVENTS uint32_t, void *const *, void **
#define KG_OPENCL_FUNCTIONS(X) \
    X(int, clGetPlatformIDs, uint32_t, void **, uint32_t *) \
    X(int, clGetPlatformInfo, void *, uint32_t, size_t, void *, size_t *) \
    X(int, clGetDeviceIDs, void *, uint64_t, uint32_t, void **, uint32_t *) \
    X(int, clGetDeviceInfo, void *, uint32_t, size_t, void *, size_t *) \
    X(void *, clCreateContext, const intptr_t *, uint32_t, void *const *, void *, void *, int *) \
    X(int, clReleaseContext, void *) \
    X(void *, clCreateCommandQueue, void *, void *, uint64_t, int *) \
    X(int, clReleaseCommandQueue, void *) \
    X(int, clFinish, void *) \
    X(void *, clCreateBuffer, void *, uint64_t, size_t, void *, int *) \
    X(int, clReleaseMemObject, void *) \
    X(int, clEnqueueFillBuffer, void *, void *, const void *, size_t, size_t, size_t, KG_CL_EVENTS) \
    X(int, clEnqueueCopyBuffer, void *, void *, void *, size_t, size_t, size_t, KG_CL_EVENTS) \
    X(int, clEnqueueWriteBuffer, void *, void *, uint32_t, size_t, size_t, const void *, KG_CL_EVENTS) \
    X(int, clEnqueueReadBuffer, void *, void *, uint32_t, size_t, size_t, void *, KG_CL_EVENTS) \
    X(void *, clCreateProgramWithSource, void *, uint32_t, const char **, const size_t *, int *) \
    X(int, clBuildProgram, void *, uint32_t, void *const *, const char *, void *, void *) \
    X(int, clGetProgramBuildInfo, void *, void *, uint32_t, size_t, void *, size_t *) \
    X(int, clReleaseProgram, void *) \
    X(void *, clCreateKernel, void *, const char *, int *) \
    X(int, clGetKernelWorkGroupInfo, void *, void *, uint32_t, size_t, void *, size_t *) \
    X(int, clSetKernelArg, void *, uint32_t, size_t, const void *) \
    X(int, clReleaseKernel, void *) \
    X(int, clEnqueueNDRangeKernel, void *, void *, uint32_t, const size_t *, const size_t *, \
      const size_t *, KG_CL_EVENTS)

#define KG_OPENCL_CONSTANTS(X) \
    X(CL_SUCCESS, 0) X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
    X(CL_OUT_OF_HOST_MEMORY, -6) X(CL_INVALID_WORK_GROUP_SIZE, -54) \
    X(CL_PLATFORM_NAME, 0x0902) \
    X(CL_DEVICE_TYPE_CPU, 2) X(CL_DEVICE_TYPE_GPU, 4) X(CL_DEVICE_TYPE_ACCELERATOR, 8) \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002) X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004) \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005) X(CL_DEVICE_MAX_PARAMETER_SIZE, 0x1017) \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B) X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F) \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023) X(CL_DEVICE_ENDIAN_LITTLE, 0x1026) \
    X(CL_DEVICE_AVAILABLE, 0x1027) X(CL_DEVICE_COMPILER_AVAILABLE, 0x1028) \
    X(CL_DEVICE_NAME, 0x102B) X(CL_DRIVER_VERSION, 0x102D) \
    X(CL_DEVICE_EXTENSIONS, 0x1030) \
    X(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, 0x4000) X(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV, 0x4001) \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) X(CL_MEM_READ_WRITE, 1) \
    X(CL_PROGRAM_BUILD_LOG, 0x1183) \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0) X(CL_KERNEL_LOCAL_MEM_SIZE, 0x11B2)
// clang-format on

enum {
#define KG_ENUMERATOR(name, value) KG_##name = (value),
    KG_OPENCL_CONSTANTS(KG_ENUMERATOR)
#undef KG_ENUMERATOR
};

typedef struct kg_opencl_driver {
#define KG_FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
    KG_OPENCL_FUNCTIONS(KG_FUNCTION)
#undef KG_FUNCTION
} kg_opencl_driver;

enum { KG_MOST_OPENCL_DEVICES = 64 };

typedef struct kg_opencl_device {
    void *id, *platform;
    const char *type; /* "gpu", "accelerator" or "cpu" */
} kg_opencl_device;

typedef struct kg_opencl_devices {
    kg_opencl_device items[KG_MOST_OPENCL_DEVICES];
    unsigned count;
} kg_opencl_devices;

/* Opens the loader, and lists the devices of all its platforms by type, best first. Without any it
 * gives KG_UNAVAILABLE. */
kg_status kg_opencl_start(kg_opencl_driver *driver, kg_opencl_devices *devices, kg_error **error);

/* A property of up to 8 bytes, or 0 where the device does not know it. */
uint64_t kg_opencl_number(const kg_opencl_driver *driver, void *device, uint32_t property);
/* A property as text that the caller frees, or NULL. */
char *kg_opencl_text(const kg_opencl_driver *driver, void *device, uint32_t property);

/* KG_OK for CL_SUCCESS; else "opencl cannot ACTION". */
kg_status kg_opencl_check(int result, const char *action, kg_error **error);

#endif
