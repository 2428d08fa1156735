/* The time of one value and gradient of dot(x, x) from C, measured as array_baselines.py does.
 *
 *   dot_overhead DEVICE X...      prints milliseconds, then the gradient */
#include <kerngrad.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_ELEMENTS = 64, CALLS = 500, WARM_BATCHES = 2, BATCHES = 7 };

static kg_error *error;

static void check(kg_status status)
{
    if (status != KG_OK) {
        fprintf(stderr, "%s\n", kg_error_message(error));
        exit(1);
    }
}

static double now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static kg_array *gradient_of(kg_formula *dot, kg_context *context, kg_array *x)
{
    kg_tape *tape;
    kg_array *value, *gradient;
    check(kg_tape_create(context, &tape, &error));
    check(kg_tape_watch(tape, x, &error));
    check(kg_formula_eval(dot, context, &(kg_operand){"x", .array = x}, 1, &value, &error));
    check(kg_tape_backward(tape, &value, NULL, 1, &error));
    check(kg_tape_gradient(tape, x, &gradient, &error));
    kg_array_destroy(value);
    kg_tape_destroy(tape);
    return gradient;
}

static int compare(const void *x, const void *y)
{
    return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

int main(int count, char **words)
{
    int64_t length = count - 2;
    if (length < 1 || length > MOST_ELEMENTS)
        return 2;
    float host[MOST_ELEMENTS];
    for (int i = 0; i < length; i++)
        host[i] = strtof(words[i + 2], NULL);
    kg_device *device;
    kg_context *context;
    kg_formula *dot;
    kg_array *x;
    check(kg_device_open(words[1], &device, &error));
    check(kg_context_create(device, &context, &error));
    check(kg_formula_parse("s := x[i] * x[i]", &dot, &error));
    check(kg_array_create(context, KG_DTYPE_FLOAT32, 1, &length, host, &x, &error));

    double times[WARM_BATCHES + BATCHES];
    for (int batch = 0; batch < WARM_BATCHES + BATCHES; batch++) {
        double start = now_ms();
        for (int call = 0; call < CALLS; call++)
            kg_array_destroy(gradient_of(dot, context, x));
        check(kg_device_wait(device, NULL, &error));
        times[batch] = (now_ms() - start) / CALLS;
    }
    qsort(times + WARM_BATCHES, BATCHES, sizeof *times, compare);
    printf("%.6f", times[WARM_BATCHES + BATCHES / 2]);

    kg_array *gradient = gradient_of(dot, context, x);
    check(kg_array_read(gradient, host, &error));
    for (int i = 0; i < length; i++)
        printf(" %.9g", host[i]);
    printf("\n");
    kg_array_destroy(gradient);
    kg_array_destroy(x);
    kg_formula_destroy(dot);
    kg_context_destroy(context);
    kg_device_destroy(device);
    return 0;
}
