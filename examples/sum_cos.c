/* The gradient of sum(cos(x)): a map and a reduction on one tape. */
#include "example.h"

enum { COUNT = 1000 };

int main(int argc, char **argv)
{
    float host[COUNT], d_x[COUNT];
    kg_formula *cosine, *sum;
    kg_array *y, *total;
    kg_tape *tape;
    open_context(argc, argv);
    kg_array *x = make_vector(host, COUNT, 0);
    check(kg_formula_map("cos(x)", &cosine, &error));
    check(kg_formula_reduce("+", "y", NULL, 0, &sum, &error));

    check(kg_tape_create(context, &tape, &error));
    check(kg_tape_watch(tape, x, &error));
    check(kg_formula_eval(cosine, context, &(kg_operand){.name = "x", .array = x}, 1, &y, &error));
    check(kg_formula_eval(sum, context, &(kg_operand){.name = "y", .array = y}, 1, &total, &error));
    check(kg_tape_backward(tape, &total, NULL, 1, &error));
    read_gradient(tape, x, d_x);

    for (int i = 0; i < COUNT; i++)
        expect(d_x[i], -sinf(host[i]));
    printf("the gradient of sum(cos(x)) is -sin(x)\n");

    kg_tape_destroy(tape);
    kg_array_destroy(total);
    kg_array_destroy(y);
    kg_array_destroy(x);
    kg_formula_destroy(sum);
    kg_formula_destroy(cosine);
    return close_context();
}
