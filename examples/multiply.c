/* The gradient of sum(multiply(x, y)), where `multiply` overwrites x: as a kernel, then as a
 * formula. The gradient by y is the x that was overwritten, which the tape keeps. */
#include "example.h"

enum { COUNT = 1000, BLOCK = 256 };

static void multiply_by_kernel(const kg_operand operands[2])
{
    const uint32_t grid[] = {(COUNT + BLOCK - 1) / BLOCK, 1, 1}, block[] = {BLOCK, 1, 1};
    kg_kernel *kernel;
    kg_launch *launch;
    check(kg_kernel_load(KERNELS, "multiply", NULL, &kernel, &error));
    check(kg_launch_create(kernel, device, &launch, &error));
    check(kg_launch_set_shape(launch, grid, block, 0, &error));
    check(kg_launch_set_int(launch, "n", COUNT, &error));
    check(kg_launch_apply(launch, context, operands, 2, &error));
    kg_launch_destroy(launch);
    kg_kernel_destroy(kernel);
}

static kg_array *evaluate(const char *text, const kg_operand *operands, size_t count)
{
    kg_formula *formula;
    kg_array *result;
    check(kg_formula_parse(text, &formula, &error));
    check(kg_formula_eval(formula, context, operands, count, &result, &error));
    kg_formula_destroy(formula);
    return result;
}

static void multiply_by_formula(const kg_operand operands[2])
{
    kg_array_destroy(evaluate("x[i] = x[i] * y[i]", operands, 2));
}

static void differentiate(void (*multiply)(const kg_operand[2]))
{
    float host_x[COUNT], host_y[COUNT], d_x[COUNT], d_y[COUNT];
    kg_array *x = make_vector(host_x, COUNT, 0), *y = make_vector(host_y, COUNT, 1);
    const kg_operand operands[] = {{.name = "x", .array = x}, {.name = "y", .array = y}};
    kg_tape *tape;

    check(kg_tape_create(context, &tape, &error));
    check(kg_tape_watch(tape, x, &error));
    check(kg_tape_watch(tape, y, &error));
    multiply(operands);
    kg_array *total = evaluate("s := x[i]", operands, 1);
    check(kg_tape_backward(tape, &total, NULL, 1, &error));
    read_gradient(tape, x, d_x);
    read_gradient(tape, y, d_y);

    for (int i = 0; i < COUNT; i++) {
        expect(d_x[i], host_y[i]);
        expect(d_y[i], host_x[i]);
    }
    kg_tape_destroy(tape);
    kg_array_destroy(total);
    kg_array_destroy(y);
    kg_array_destroy(x);
}

int main(int argc, char **argv)
{
    open_context(argc, argv);
    differentiate(multiply_by_kernel);
    differentiate(multiply_by_formula);
    printf("the gradient of sum(multiply(x, y)) is (y, x), by kernel and by formula\n");
    return close_context();
}
