/* Times the host's share of a cached launch, through kerngrad and through the driver alone.
 *
 * Takes the path of kernels/gelu.cu, and prints a name and milliseconds for each way to launch.
 * The driver launches an empty kernel with the same parameters. Each batch starts on an idle GPU
 * and is too short to fill the driver's queue, so no call waits for the GPU. */
#include <kerngrad.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { THREADS = 32, BATCH = 100, BATCHES = 101 };

static const char empty_kernel[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry empty(.param .u64 x, .param .u64 y, .param .u32 n) { ret; }\n";

typedef int launch_kernel_fn(void *function, unsigned, unsigned, unsigned, unsigned, unsigned,
                             unsigned, unsigned shared_bytes, void *stream, void **parameters,
                             void **extra);

static struct {
    void *library, *function;
    launch_kernel_fn *launch_kernel;
} driver;

static kg_error *error;
static kg_device *device;
static kg_launch *launch;
static kg_record *kept_record;
static void *x, *y, *dx, *dy;

static void fail(const char *what, const char *why)
{
    fprintf(stderr, "launch_overhead: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static void check(kg_status status)
{
    if (status != KG_OK)
        fail("kerngrad", kg_error_message(error));
}

static void check_driver(const char *name, int result)
{
    if (result != 0) {
        fprintf(stderr, "launch_overhead: %s: CUDA error %d\n", name, result);
        exit(EXIT_FAILURE);
    }
}

static void *find(const char *name)
{
    void *function = dlsym(driver.library, name);
    if (!function)
        fail(name, dlerror());
    return function;
}

#define CALL(name, types, ...) check_driver(#name, ((int(*) types)find(#name))(__VA_ARGS__))

static void open_driver(void)
{
    driver.library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver.library)
        fail("the driver", dlerror());
    int card;
    void *context, *module;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGet, (int *, int), &card, 0);
    CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, card);
    CALL(cuCtxPushCurrent_v2, (void *), context);
    CALL(cuModuleLoadData, (void **, const void *), &module, empty_kernel);
    CALL(cuModuleGetFunction, (void **, void *, const char *), &driver.function, module, "empty");
    driver.launch_kernel = (launch_kernel_fn *)find("cuLaunchKernel");
}

static void *new_buffer(void)
{
    static const float zeros[THREADS];
    void *memory;
    check(kg_device_allocate(device, sizeof zeros, NULL, &memory, &error));
    check(kg_device_write(device, memory, zeros, sizeof zeros, NULL, &error));
    return memory;
}

static kg_record *new_record(void)
{
    kg_record *record;
    const char *seeded = "y", *wrt = "x";
    check(kg_launch_record(launch, &seeded, 1, &wrt, 1, &record, &error));
    return record;
}

static void open_kerngrad(const char *path)
{
    kg_kernel *kernel;
    check(kg_device_open("cuda:0", &device, &error));
    check(kg_kernel_load(path, NULL, NULL, &kernel, &error));
    check(kg_launch_create(kernel, device, &launch, &error));
    kg_kernel_destroy(kernel);
    x = new_buffer(), y = new_buffer(), dx = new_buffer(), dy = new_buffer();
    const uint32_t grid[] = {1, 1, 1}, block[] = {THREADS, 1, 1};
    check(kg_launch_set_shape(launch, grid, block, 0, &error));
    check(kg_launch_set_buffer(launch, "x", x, KG_DTYPE_FLOAT32, THREADS, &error));
    check(kg_launch_set_buffer(launch, "y", y, KG_DTYPE_FLOAT32, THREADS, &error));
    check(kg_launch_set_int(launch, "n", THREADS, &error));
    kept_record = new_record();
}

static void by_driver(void)
{
    int n = THREADS;
    void *parameters[] = {&x, &y, &n};
    check_driver("cuLaunchKernel", driver.launch_kernel(driver.function, 1, 1, 1, THREADS, 1, 1, 0,
                                                        NULL, parameters, NULL));
}

static void by_run(void)
{
    check(kg_launch_run(launch, &error));
}

static void by_jvp(void)
{
    const kg_tangent tangents[] = {{.name = "x", .initial = dx}, {.name = "y", .final = dy}};
    check(kg_launch_jvp(launch, tangents, 2, &error));
}

static void by_record(void)
{
    kg_record_destroy(new_record());
}

static void by_backward(void)
{
    const void *seed = dy;
    check(kg_record_backward(kept_record, &seed, &dx, NULL, &error));
}

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static int compare_times(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median_ms(void (*call)(void))
{
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now_ms();
        for (int i = 0; i < BATCH; i++)
            call();
        times[batch] = (now_ms() - start) / BATCH;
        check(kg_device_wait(device, NULL, &error));
    }
    qsort(times, BATCHES, sizeof *times, compare_times);
    return times[BATCHES / 2];
}

int main(int argc, char **argv)
{
    if (argc != 2)
        fail("usage", "launch_overhead kernels/gelu.cu");
    open_driver();
    open_kerngrad(argv[1]);
    printf("cuLaunchKernel %g\n", median_ms(by_driver));
    printf("kg_launch_run %g\n", median_ms(by_run));
    printf("kg_launch_jvp %g\n", median_ms(by_jvp));
    printf("kg_launch_record %g\n", median_ms(by_record));
    printf("kg_record_backward %g\n", median_ms(by_backward));
    return EXIT_SUCCESS;
}
