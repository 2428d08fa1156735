/* Differentiates softmax.cu through the C API, and checks the result against finite differences.
 *
 *     demo examples/softmax.cu [DEVICE]
 *
 * The loss is the sum of weights[i] * y[i], so the seed on y is `weights`.
 */
#include <kerngrad.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The inputs lie in one array: x, then beta. */
enum { ROWS = 2, COLUMNS = 64, COUNT = ROWS * COLUMNS, BETA = COUNT, INPUTS = COUNT + 1 };

static const float step = 1.0f / 128;
static const double tolerance = 1e-3;

static kg_error *error;
static kg_device *device;
static kg_launch *launch;
static float *x, *y, *d_y, *d_inputs; /* on the device */
static float inputs[INPUTS], weights[COUNT];

static void check(kg_status status)
{
    if (status == KG_OK)
        return;
    fprintf(stderr, "%s\n", kg_error_message(error));
    exit(EXIT_FAILURE);
}

static float *allocate(size_t count)
{
    void *memory;
    check(kg_device_allocate(device, count * sizeof(float), NULL, &memory, &error));
    return memory;
}

static void describe_launch(const char *path)
{
    kg_kernel *kernel;
    check(kg_kernel_load(path, "softmax", NULL, &kernel, &error));
    check(kg_launch_create(kernel, device, &launch, &error));
    kg_kernel_destroy(kernel); /* the launch keeps it alive */

    const uint32_t grid[3] = {ROWS, 1, 1}, block[3] = {COLUMNS, 1, 1};
    check(kg_launch_set_shape(launch, grid, block, 0, &error));
    check(kg_launch_set_buffer(launch, "x", x, KG_DTYPE_FLOAT32, COUNT, &error));
    check(kg_launch_set_buffer(launch, "y", y, KG_DTYPE_FLOAT32, COUNT, &error));
}

static void send_inputs(void)
{
    check(kg_device_write(device, x, inputs, COUNT * sizeof(float), NULL, &error));
    check(kg_launch_set_float(launch, "beta", inputs[BETA], &error));
}

static void differentiate(float gradient[INPUTS])
{
    const char *seeded[] = {"y"}, *wrt[] = {"x", "beta"};
    const void *seeds[] = {d_y};
    void *gradients[] = {d_inputs, d_inputs + BETA};
    kg_record *record;

    send_inputs();
    check(kg_device_write(device, d_y, weights, sizeof weights, NULL, &error));
    check(kg_launch_record(launch, seeded, 1, wrt, 2, &record, &error));
    check(kg_record_backward(record, seeds, gradients, NULL, &error));
    check(kg_device_read(device, gradient, d_inputs, INPUTS * sizeof(float), NULL, &error));
    kg_record_destroy(record);
}

static double loss_with(int index, float change)
{
    float before = inputs[index], result[COUNT];
    inputs[index] += change;
    send_inputs();
    inputs[index] = before;
    check(kg_launch_run(launch, &error));
    check(kg_device_read(device, result, y, sizeof result, NULL, &error));

    double loss = 0;
    for (int i = 0; i < COUNT; i++)
        loss += (double)weights[i] * result[i];
    return loss;
}

/* Prints a sample of both gradients, and returns the relative distance between the whole ones. */
static double compare(const float gradient[INPUTS])
{
    double distance = 0, size = 0;
    printf("\n%-8s %12s %20s\n", "input", "kerngrad", "finite differences");
    for (int i = 0; i < INPUTS; i++) {
        double estimate = (loss_with(i, step) - loss_with(i, -step)) / (2 * step);
        distance = hypot(distance, gradient[i] - estimate);
        size = hypot(size, estimate);
        if (i == BETA)
            printf("%-8s %12.5f %20.5f\n", "beta", gradient[i], estimate);
        else if (i % 19 == 0)
            printf("x[%3d]   %12.5f %20.5f\n", i, gradient[i], estimate);
    }
    return distance / size;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: demo examples/softmax.cu [DEVICE]\n");
        return 2;
    }
    for (int i = 0; i < COUNT; i++) {
        inputs[i] = sinf(1.7f * i);
        weights[i] = 4 * cosf(0.9f * i);
    }
    inputs[BETA] = 1.5f;

    check(kg_device_open(argv[2], &device, &error));
    printf("%s on %s: %s\n", argv[1], kg_device_name(device), kg_device_description(device));
    x = allocate(COUNT);
    y = allocate(COUNT);
    d_y = allocate(COUNT);
    d_inputs = allocate(INPUTS);
    describe_launch(argv[1]);

    float gradient[INPUTS];
    differentiate(gradient);
    double distance = compare(gradient);
    bool agree = distance <= tolerance;
    printf("\nThe %d derivatives %s: the relative difference is %.1e.\n", INPUTS,
           agree ? "agree" : "DISAGREE", distance);

    kg_launch_destroy(launch);
    kg_device_free(device, x, NULL);
    kg_device_free(device, y, NULL);
    kg_device_free(device, d_y, NULL);
    kg_device_free(device, d_inputs, NULL);
    kg_device_destroy(device);
    return agree ? EXIT_SUCCESS : EXIT_FAILURE;
}
