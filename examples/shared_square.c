/* The gradient of a kernel that squares through dynamic shared memory. */
#include "example.h"

enum { BLOCKS = 4, BLOCK = 96, COUNT = BLOCKS * BLOCK };

int main(int argc, char **argv)
{
    const uint32_t grid[] = {BLOCKS, 1, 1}, block[] = {BLOCK, 1, 1};
    float host_x[COUNT], d_y[COUNT], d_x[COUNT];
    kg_kernel *kernel;
    kg_launch *launch;
    kg_array *y;
    kg_tape *tape;
    open_context(argc, argv);
    kg_array *x = make_vector(host_x, COUNT, 0), *seed = make_vector(d_y, COUNT, 1);
    check(kg_array_create(context, KG_DTYPE_FLOAT32, 1, &(int64_t){COUNT}, NULL, &y, &error));
    check(kg_kernel_load(KERNELS, "square", NULL, &kernel, &error));
    check(kg_launch_create(kernel, device, &launch, &error));
    check(kg_launch_set_shape(launch, grid, block, BLOCK * sizeof(float), &error));

    const kg_operand operands[] = {{.name = "x", .array = x}, {.name = "y", .array = y}};
    check(kg_tape_create(context, &tape, &error));
    check(kg_tape_watch(tape, x, &error));
    check(kg_launch_apply(launch, context, operands, 2, &error));
    check(kg_tape_backward(tape, &y, &seed, 1, &error));
    read_gradient(tape, x, d_x);

    for (int i = 0; i < COUNT; i++)
        expect(d_x[i], 2 * host_x[i] * d_y[i]);
    printf("the gradient of the square is 2x times the seed\n");

    kg_tape_destroy(tape);
    kg_launch_destroy(launch);
    kg_kernel_destroy(kernel);
    kg_array_destroy(seed);
    kg_array_destroy(y);
    kg_array_destroy(x);
    return close_context();
}
