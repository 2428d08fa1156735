/* The gradient of dot(x, x) in forward mode, for every length from 1 to 64. */
#include "example.h"

enum { LONGEST = 64 };

static kg_status dot(void *formula, kg_array *x, kg_array **out, kg_error **failure)
{
    return kg_formula_eval(formula, context, &(kg_operand){.name = "x", .array = x}, 1, out,
                           failure);
}

int main(int argc, char **argv)
{
    kg_formula *formula;
    open_context(argc, argv);
    check(kg_formula_parse("s := x[i] * x[i]", &formula, &error));

    for (int n = 1; n <= LONGEST; n++) {
        float host[LONGEST], d_x[LONGEST];
        kg_array *x = make_vector(host, n, (float)n), *gradient;
        check(kg_array_jacobian(dot, formula, x, 0, &gradient, &error));
        check(kg_array_read(gradient, d_x, &error));
        for (int i = 0; i < n; i++)
            expect(d_x[i], 2 * host[i]);
        kg_array_destroy(gradient);
        kg_array_destroy(x);
    }
    printf("the gradient of dot(x, x) is 2x at each length up to %d\n", LONGEST);

    kg_formula_destroy(formula);
    return close_context();
}
