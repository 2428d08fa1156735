"""A launch is a function of its buffers' initial contents, however it rewrites them."""

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, integers, kernel, uneven, zeros

GRID, BLOCK = 3, 32
N = GRID * BLOCK


def test_an_update_in_place_uses_the_value_before_each_store(launch):
    source = kernel("float *x", "x[i] = x[i] * x[i]; x[i] = sinf(x[i]) * x[i];")
    launch(source, GRID, BLOCK, x=uneven(N, 1)).check(lambda x: {"x": np.sin(x * x) * x * x})


def test_a_recurrence_in_place_along_a_row(launch):
    source = kernel(
        "float *x, int n",
        """float *row = x + i * n;
        for (int k = 1; k < n; k++) row[k] = tanhf(row[k - 1] * row[k]) + row[0];
        row[0] = 0;""",
    )

    def reference(x, n):
        for k in range(1, n):
            x[:, k] = np.tanh(x[:, k - 1] * x[:, k]) + x[:, 0]
        x[:, 0] = 0
        return {"x": x}

    launch(source, GRID, BLOCK, x=uneven((N, 6), 1), n=6).check(reference)


def test_a_loop_bound_that_the_kernel_overwrites(launch):
    source = kernel(
        "float *x, int *trips",
        """while (trips[i] > 0) {
            x[i] = sinf(x[i]) + 0.25f * trips[i];
            trips[i] -= 1;
        }""",
    )

    def reference(x, trips):
        for left in range(trips.max(), 0, -1):
            x = np.where(trips >= left, np.sin(x) + 0.25 * left, x)
        return {"x": x, "trips": 0 * trips}

    launch(source, GRID, BLOCK, x=uneven(N, 1), trips=integers(N, 2, 5)).check(reference)


def test_an_index_that_the_kernel_overwrites(launch):
    source = kernel(
        "const float *x, int *where, float *y",
        """y[i] = x[where[i]] * x[where[i]];
        where[i] = i;
        y[i] *= x[where[i]];""",
    )
    case = launch(source, GRID, BLOCK, x=uneven(N, 1), where=integers(N, 2, N), y=zeros(N))
    case.check(lambda x, where, y: {"y": x[where] ** 2 * x, "where": np.arange(N)})


def test_a_condition_on_a_value_that_the_branch_overwrites(launch):
    source = kernel("float *x", "if (x[i] > 0) x[i] = -x[i] * x[i]; else x[i] = expf(x[i]);")
    case = launch(source, GRID, BLOCK, x=uneven(N, 1))
    case.check(lambda x: {"x": np.where(x.real > 0, -x * x, np.exp(x))})


def test_a_store_leaves_zero_an_accumulation_and_no_store_leave_the_seed(launch):
    source = kernel(
        "const float *x, float *y",
        """if (i % 5 == 0) y[i] = 3 * x[i];
        if (i % 5 == 1) y[i] = 7;
        if (i % 5 == 2) y[i] += 3 * x[i];
        if (i % 5 == 3) atomicAdd(&y[i], 3 * x[i]);""",
    )
    kind = np.arange(N + 11) % 5
    kind[N:] = 4
    x, y, seed = uneven(N + 11, 1), uneven(N + 11, 2), uneven(N + 11, 3)
    case = launch(source, GRID, BLOCK, x=x, y=y)
    case.check(lambda x, y: {"y": np.choose(kind, [3 * x, 7, y + 3 * x, y + 3 * x, y])})
    assert_equal(case.grad({"y": seed}, ["y"]).gradients["y"], np.where(kind < 2, 0, seed))


def test_only_the_last_of_several_stores_gets_the_seed(launch):
    source = kernel(
        "const float *x, const int *last, float *y",
        "for (int k = 0; k <= last[i]; k++) y[i] = x[i * 4 + k] * x[i * 4 + k];",
    )
    case = launch(source, GRID, BLOCK, x=uneven((N, 4), 1), last=integers(N, 2, 4), y=uneven(N, 3))
    case.check(lambda x, last, y: {"y": x[np.arange(N), last] ** 2})


def test_an_integer_zero_stored_over_a_float_takes_its_gradient(launch):
    source = kernel("float *x, float *y", "y[i] = 2 * x[i]; ((int *)x)[i] = 0;")
    launch(source, GRID, BLOCK, x=uneven(N, 1), y=zeros(N)).check(
        lambda x, y: {"x": 0 * x, "y": 2 * x}
    )


def test_struct_fields_and_returned_structs_carry_derivatives(launch):
    source = kernel(
        "Body *bodies, int n",
        """Body body = bodies[i];
        for (int k = 0; k < n; k++) {
            body = step(body);
            body.speed *= body.place[k % 2];
        }
        bodies[i] = body;""",
        before="""struct Body { float place[2], speed; };
        __device__ Body step(Body b) {
            return Body{{b.place[1] + b.speed, sinf(b.place[0])}, cosf(b.speed)};
        }""",
    )

    def reference(bodies, n):
        first, second, speed = bodies.T
        for k in range(n):
            first, second, speed = second + speed, np.sin(first), np.cos(speed)
            speed = speed * (first, second)[k % 2]
        return {"bodies": np.stack([first, second, speed], axis=1)}

    launch(source, GRID, BLOCK, bodies=uneven((N, 3), 1), n=3).check(reference)


def test_vector_lanes_carry_derivatives_through_rewrites(launch):
    source = kernel(
        "float4 *v",
        """float4 u = v[i];
        u.x = u.x * u.y;
        u.y = u.x * u.z;
        u.x = sinf(u.x) + u.w;
        v[i] = make_float4(u.y, u.x, 1.0f, u.w);
        v[i].w *= v[i].x;""",
    )

    def reference(v):
        x, y, z, w = v.T
        return {"v": np.stack([x * y * z, np.sin(x * y) + w, 1 + 0 * x, w * x * y * z], axis=1)}

    launch(source, GRID, BLOCK, v=uneven((N, 4), 1)).check(reference)


def test_local_array_elements_at_computed_indices(launch):
    source = kernel(
        "const float *x, const int *pick, float *y",
        """float cell[5];
        for (int k = 0; k < 5; k++) cell[k] = x[i] + 0.1f * k;
        for (int k = 0; k < 8; k++) {
            int to = pick[i * 8 + k], from = pick[i * 8 + 7 - k];
            cell[to] = cosf(cell[to] * cell[from]);
        }
        y[i] = cell[i % 5] * cell[4];""",
    )

    def reference(x, pick, y):
        rows, cell = np.arange(N), x[:, None] + 0.1 * np.arange(5)
        for to, source in zip(pick.T, pick.T[::-1], strict=True):
            cell[rows, to] = np.cos(cell[rows, to] * cell[rows, source])
        return {"y": cell[rows, rows % 5] * cell[:, 4]}

    case = launch(source, GRID, BLOCK, x=uneven(N, 1), pick=integers((N, 8), 2, 5), y=zeros(N))
    case.check(reference)


def test_a_pointer_that_may_name_either_of_two_buffers(launch):
    source = kernel(
        "float *a, float *b, int n",
        """float *from = a, *to = b;
        for (int k = 0; k < n + i % 2; k++) {
            to[i] += sinf(from[i]);
            float *old = from; from = to; to = old;
        }""",
    )

    def reference(a, b, n):
        b = b + np.sin(a)
        a = a + np.sin(b)
        return {"a": a, "b": b + np.arange(N) % 2 * np.sin(a)}

    launch(source, GRID, BLOCK, a=uneven(N, 1), b=uneven(N, 2), n=2).check(reference)


def test_a_copy_through_an_integer_type_keeps_the_derivative(launch):
    source = kernel(
        "const float *x, float *y",
        """__shared__ int bits[32];
        bits[t] = ((const int *)x)[i];
        __syncthreads();
        float v = __int_as_float(bits[31 - t]);
        ((unsigned *)y)[i] = __float_as_uint(v * v);""",
    )
    case = launch(source, GRID, 32, x=uneven((GRID, 32), 1), y=zeros((GRID, 32)))
    case.check(lambda x, y: {"y": x[:, ::-1] ** 2})


def test_arithmetic_on_float_bits_is_refused(launch):
    source = kernel(
        "const float *x, float *y",
        "y[i] = __int_as_float(0x5f3759df - (__float_as_int(x[i]) >> 1));",
    )
    x = uneven(N, 1, 0.5, 2.0)
    case = launch(source, GRID, BLOCK, x=x, y=zeros(N))
    assert_equal(case.run()["y"], (0x5F3759DF - (x.view(np.int32) >> 1)).view(np.float32))
    with case.refuses(Status.UNSUPPORTED, at="0x5f3759df"):
        case.grad({"y": 1.0}, ["x"])
    with case.refuses(Status.UNSUPPORTED, at="0x5f3759df"):
        case.jvp({"x": 1.0})


def test_a_buffer_between_the_input_and_the_seed_needs_no_mention(launch):
    source = kernel(
        "const float *x, float *scratch, float *y",
        """scratch[i] = scratch[i] * expf(x[i]);
        __syncthreads();
        y[i] = sinf(scratch[i ^ 5]);""",
    )
    case = launch(source, GRID, BLOCK, x=uneven(N, 1), scratch=uneven(N, 2), y=zeros(N))
    case.check(lambda x, scratch, y: {"y": np.sin(scratch * np.exp(x))[np.arange(N) ^ 5]}, ["x"])


def test_an_input_that_reaches_no_seed_has_gradient_zero(launch):
    source = kernel(
        "const float *x, const float *unused, float a, float *y, float *z",
        "y[i] = x[i]; z[i] = a * x[i];",
    )
    case = launch(
        source, GRID, BLOCK, x=uneven(N, 1), unused=zeros(7), a=2.0, y=zeros(N), z=zeros(N)
    )
    gradients = case.grad({"y": uneven(N, 2)}, ["unused", "a", "z"]).gradients
    for gradient in gradients.values():
        assert_equal(gradient, 0)


def test_both_uses_of_an_input_under_two_names_add_to_one_gradient(launch):
    source = kernel("const float *a, const float *b, float *y", "y[i] = sinf(a[i]) * b[i ^ 1];")
    x, seed, other = uneven(N, 1), uneven(N, 2), np.arange(N) ^ 1
    exact = x.astype(np.float64)
    expected = np.cos(exact) * exact[other] * seed + (np.sin(exact) * seed)[other]
    result = launch(source, GRID, BLOCK, a=x, b=x, y=zeros(N)).grad({"y": seed}, ["a", "b"])
    assert_close(result.gradients["a"], expected)
    assert_close(result.gradients["b"], expected)


@pytest.mark.parametrize("order", [(False, True), (True, False)], ids=["apart", "aliased"])
def test_code_made_for_separate_buffers_is_not_used_for_one(launch, order):
    source = kernel(
        "const float *x, float *y",
        """y[i] = x[i] * x[i];
        y[i] += sinf(x[i]);""",
    )
    x = uneven(N, 1)
    case = launch(source, GRID, BLOCK, x=x, y=zeros(N))
    for aliased in order:
        case.arguments["y"] = x if aliased else zeros(N)
        if aliased:
            case.check(lambda x, y: {"y": y * y + np.sin(y * y)}, ["y"])
        else:
            case.check(lambda x, y: {"y": x * x + np.sin(x)}, ["x"])


def test_both_names_of_a_written_buffer_add_to_one_gradient(launch):
    source = kernel(
        "const float *a, const float *b, float *y",
        """float v = sinf(a[i]) * b[i ^ 1];
        __syncthreads();
        y[i] = v;""",
    )
    x = uneven(N, 1)
    case = launch(source, GRID, BLOCK, a=x, b=x, y=x)
    case.check(lambda a, b, y: {"a": np.sin(a) * a[np.arange(N) ^ 1]}, ["a"])
