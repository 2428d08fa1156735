/* Seeded random programs over views of a few arrays, against hyper-dual numbers on the host.
 *
 * Such a number carries its derivatives along two directions, and the mixed second one. The first
 * direction is the arrays' tangent. The second probes the gradients and their tangents.
 * KERNGRAD_TAPE_PROGRAMS sets how many programs run. */
#include "array_fixture.h"

#include <stdlib.h>

enum { ARRAYS = 3, LENGTH = 48, VIEW = 8, OPERATIONS = 14, USUAL_PROGRAMS = 3 };

typedef struct number {
    double value, first, second, mixed;
} number;

static number add(number x, number y)
{
    return (number){x.value + y.value, x.first + y.first, x.second + y.second, x.mixed + y.mixed};
}

static number times(number x, number y)
{
    return (number){x.value * y.value, x.first * y.value + x.value * y.first,
                    x.second * y.value + x.value * y.second,
                    x.mixed * y.value + x.first * y.second + x.second * y.first +
                        x.value * y.mixed};
}

static number sine(number x)
{
    double slope = cos(x.value);
    return (number){sin(x.value), slope * x.first, slope * x.second,
                    slope * x.mixed - sin(x.value) * x.first * x.second};
}

typedef struct view {
    int array, start, step;
} view;

static uint64_t random_state;
static kg_array *on_device[ARRAYS];
static number on_host[ARRAYS][LENGTH];

static int below(int limit)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (int)(random_state >> 33) % limit;
}

/* Each lies in one third of its array, so that views of different thirds are apart. */
static view random_view(void)
{
    static const view kinds[] = {{0, 0, 1}, {0, 8, 1}, {0, 4, 1}, {0, 1, 2}, {0, 14, -2}};
    view v = kinds[below(5)];
    return (view){below(ARRAYS), v.start + below(3) * 16, v.step};
}

/* The written view itself, or one that is apart from it. */
static view view_beside(view written)
{
    view v = random_view();
    return v.array == written.array && v.start / 16 == written.start / 16 ? written : v;
}

static number *at(view v, int i)
{
    return &on_host[v.array][v.start + i * v.step];
}

static kg_array *array_of(view v)
{
    return slice(on_device[v.array], v.start, VIEW, v.step);
}

static void stir(view x, number *results)
{
    view y = view_beside(x), a = random_view();
    kg_array *factor = slice(on_device[a.array], a.start, 1, 1);
    assert_ok(apply("stir", OPERANDS(ARRAY("x", array_of(x)), ARRAY("y", array_of(y)),
                                     ARRAY("a", factor), NUMBER("n", VIEW))));
    for (int i = 0; i < VIEW; i++)
        results[i] = add(times(sine(*at(x, i)), *at(y, i)), times(*at(a, 0), *at(x, i)));
}

/* A formula's operands may overlap its target in any way. */
static void assign(view to, number *results)
{
    view x = random_view(), y = random_view();
    bool adds = below(2);
    FORMULA(adds ? "t[i] += sin(x[i]) * y[i]" : "t[i] = sin(x[i]) * y[i]", ARRAY("t", array_of(to)),
            ARRAY("x", array_of(x)), ARRAY("y", array_of(y)));
    for (int i = 0; i < VIEW; i++)
        results[i] = add(adds ? *at(to, i) : (number){0}, times(sine(*at(x, i)), *at(y, i)));
}

static void overwrite(view to, number *results)
{
    double host[VIEW];
    for (int i = 0; i < VIEW; i++)
        results[i] = (number){.value = host[i] = uneven(to.start, i)};
    assert_ok(kg_array_write(array_of(to), host, &error));
}

static void replace_by_copy(view to, number *results)
{
    on_device[to.array] = MADE(kg_array_copy, on_device[to.array], KG_DTYPE_FLOAT64);
    for (int i = 0; i < VIEW; i++)
        results[i] = *at(to, i);
}

static void run_operation(void)
{
    static void (*const operations[])(view, number *) = {stir,   stir,      stir,           assign,
                                                         assign, overwrite, replace_by_copy};
    number results[VIEW];
    view to = random_view();
    operations[below(sizeof operations / sizeof *operations)](to, results);
    for (int i = 0; i < VIEW; i++)
        *at(to, i) = results[i];
}

/* The last array is not watched, and the first has no tangents. Returns how many the others have.
 */
static int make_inputs(int program)
{
    int directions = program % 3;
    for (int a = 0; a < ARRAYS; a++) {
        on_device[a] = vector(program + a, LENGTH);
        if (a > 0 && directions)
            assert_ok(kg_array_set_tangents(on_device[a],
                                            uneven_array(-a, SHAPE(directions, LENGTH)), &error));
        for (int i = 0; i < LENGTH; i++)
            on_host[a][i] = (number){uneven(program + a, i),
                                     a > 0 ? uneven(-a, (directions - 1) * LENGTH + i) : 0,
                                     a < ARRAYS - 1 ? uneven(a + 50, i) : 0, 0};
    }
    return directions;
}

/* Of the last plane. */
static double product_with(int which, const kg_array *array)
{
    const double *plane = array ? contents(array) + count_of(array) - LENGTH : NULL;
    double sum = 0;
    for (int i = 0; plane && i < LENGTH; i++)
        sum += plane[i] * uneven(which, i);
    return sum;
}

static void check_program(int program)
{
    random_state = (uint64_t)program;
    int directions = make_inputs(program);
    kg_array *inputs[] = {on_device[0], on_device[1]}, *seeds[ARRAYS];
    record_from(inputs, 2);
    for (int i = 0; i < OPERATIONS; i++)
        run_operation();
    number wanted = {0}, found = {0};
    for (int a = 0; a < ARRAYS; a++) {
        seeds[a] = vector(a + 70, LENGTH);
        for (int i = 0; i < LENGTH; i++)
            wanted = add(wanted, times(on_host[a][i], (number){.value = uneven(a + 70, i)}));
    }
    assert_ok(kg_tape_backward(tape, on_device, seeds, ARRAYS, &error));
    for (int a = 0; a < ARRAYS; a++) {
        found.value += product_with(a + 70, on_device[a]);
        found.first += product_with(a + 70, tangents(on_device[a]));
        found.second += a < 2 ? product_with(a + 50, gradient(inputs[a])) : 0;
        found.mixed += a < 2 ? product_with(a + 50, tangents(gradient(inputs[a]))) : 0;
    }
    assert_near(found.value, wanted.value);
    assert_near(found.first, directions ? wanted.first : 0);
    assert_near(found.second, wanted.second);
    assert_near(found.mixed, directions ? wanted.mixed : 0);
}

TEST(random_programs_have_the_right_first_and_second_derivatives)
{
    const char *setting = getenv("KERNGRAD_TAPE_PROGRAMS");
    long count = setting ? strtol(setting, NULL, 10) : USUAL_PROGRAMS;
    for (int program = 0; program < count; program++) {
        print_message("program %d\n", program);
        check_program(program);
        destroy_owned();
    }
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(random_programs_have_the_right_first_and_second_derivatives),
    };
    return cmocka_run_group_tests(tests, NULL, forget_code);
}

int main(void)
{
    return run_quickly(run_group);
}
