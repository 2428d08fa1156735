/* What the examples on arrays share. Each runs in the repository's root, takes a device's name as
 * its one optional argument, and fails if a derivative is not the one worked out by hand. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <kerngrad.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define KERNELS "examples/arrays.cu"

static kg_error *error;
static kg_device *device;
static kg_context *context;

static inline void check(kg_status status)
{
    if (status == KG_OK)
        return;
    fprintf(stderr, "%s\n", kg_error_message(error));
    exit(EXIT_FAILURE);
}

static inline void open_context(int argc, char **argv)
{
    check(kg_device_open(argc > 1 ? argv[1] : NULL, &device, &error));
    check(kg_context_create(device, &context, &error));
}

static inline int close_context(void)
{
    kg_context_destroy(context);
    kg_device_destroy(device);
    return EXIT_SUCCESS;
}

/* Fills `host` with uneven numbers between -1 and 1, and gives a copy on the device. */
static inline kg_array *make_vector(float *host, int64_t count, float phase)
{
    kg_array *array;
    for (int64_t i = 0; i < count; i++)
        host[i] = sinf(1.7f * (float)i + phase);
    check(kg_array_create(context, KG_DTYPE_FLOAT32, 1, &count, host, &array, &error));
    return array;
}

static inline void read_gradient(kg_tape *tape, const kg_array *array, float *host)
{
    kg_array *gradient;
    check(kg_tape_gradient(tape, array, &gradient, &error));
    check(kg_array_read(gradient, host, &error));
    kg_array_destroy(gradient);
}

static inline void expect(double found, double wanted)
{
    if (fabs(found - wanted) <= 1e-5 * (1 + fabs(wanted)))
        return;
    fprintf(stderr, "found %.9g, but wanted %.9g\n", found, wanted);
    exit(EXIT_FAILURE);
}

#endif
