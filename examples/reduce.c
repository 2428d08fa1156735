/* The gradient of reduce(+, x), and of a reduction by a device function of the user's. */
#include "example.h"

enum { COUNT = 37 };

static void differentiate(kg_formula *formula, kg_array *x, float d_x[COUNT])
{
    kg_array *total;
    kg_tape *tape;
    check(kg_tape_create(context, &tape, &error));
    check(kg_tape_watch(tape, x, &error));
    check(kg_formula_eval(formula, context, &(kg_operand){.name = "x", .array = x}, 1, &total,
                          &error));
    check(kg_tape_backward(tape, &total, NULL, 1, &error));
    read_gradient(tape, x, d_x);
    kg_tape_destroy(tape);
    kg_array_destroy(total);
    kg_formula_destroy(formula);
}

int main(int argc, char **argv)
{
    float host[COUNT], d_x[COUNT];
    kg_formula *formula;
    open_context(argc, argv);
    kg_array *x = make_vector(host, COUNT, 0);

    check(kg_formula_reduce("+", "x", NULL, 0, &formula, &error));
    differentiate(formula, x, d_x);
    for (int i = 0; i < COUNT; i++)
        expect(d_x[i], 1);
    printf("the gradient of reduce(+, x) is all ones\n");

    check(kg_formula_reduce("compound; 0", "x / 8", NULL, 0, &formula, &error));
    check(kg_formula_use_file(formula, KERNELS, NULL, &error));
    differentiate(formula, x, d_x);
    double growth = 1;
    for (int i = 0; i < COUNT; i++)
        growth *= 1 + host[i] / 8;
    for (int i = 0; i < COUNT; i++)
        expect(8 * d_x[i], growth / (1 + host[i] / 8));
    printf("the gradient of a compounded rate is the growth by all the others\n");

    kg_array_destroy(x);
    return close_context();
}
