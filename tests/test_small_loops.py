"""Loops that need no tape, copy or atomic once their counts are understood."""

import numpy as np
import pytest

from tests.support import kernel, uneven, zeros

XY = "const float *x, float *y"


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")


def mentions(case, words, seeded="y", wrt="x"):
    return any(words in line for line in case.explain([seeded], [wrt]))


def test_a_sorting_network_unrolls(launch):
    body = """float v[6];
        for (int k = 0; k < 6; k++) v[k] = x[6 * i + k];
        for (int a = 0; a < 5; a++)
            for (int b = a + 1; b < 6; b++) {
                float low = fminf(v[a], v[b]); v[b] = fmaxf(v[a], v[b]); v[a] = low;
            }
        y[i] = v[1] * v[4];"""
    x = np.random.default_rng(0).permutation(np.linspace(-1, 1, 192, dtype=np.float32))
    case = launch(kernel(XY, body), 1, 32, x=x.reshape(32, 6), y=zeros(32))

    def reference(x, y):
        ordered = np.take_along_axis(x, np.argsort(x.real), 1)
        return {"y": ordered[:, 1] * ordered[:, 4]}

    case.check(reference, ["x"])
    assert not mentions(case, "tape")


@pytest.mark.parametrize("steps", [0, 7, 203])
def test_a_cheap_recurrence_saves_its_state_once_in_eight_trips(launch, steps):
    body = """float u = x[i], v = 0;
        for (int k = 0; k < steps; k++) { v -= dt * sinf(u); u += dt * v; }
        y[i] = u;"""
    source = kernel(f"{XY}, float dt, int steps", body)
    case = launch(source, 1, 32, x=uneven(32), y=zeros(32), dt=0.02, steps=steps)

    def reference(x, y, dt, steps):
        u, v = x, 0
        for _ in range(steps):
            v = v - dt * np.sin(u)
            u = u + dt * v
        return {"y": u}

    words = case.check(reference, ["x", "dt"]).workspace_bytes / 4 / 32
    assert words <= 2 * (steps // 8 + 8) + 4


def test_a_count_from_data_sizes_the_tape_by_what_is_needed(launch):
    body = "float v = x[i]; for (int k = 0; k < trips[i]; k++) v = sinf(v); y[i] = v;"
    trips = np.full(32, 100, np.int32)
    case = launch(
        kernel(f"{XY}, const int *trips", body), 1, 32, x=uneven(32), y=zeros(32), trips=trips
    )
    assert mentions(case, "with a tape")
    assert not mentions(case, "checkpoints")


def test_a_threads_own_vector_is_summed_in_registers(launch):
    body = """float sum = 0;
        for (int k = 0; k < count; k++) {
            float square = 0;
            for (int d = 0; d < dim; d++) square += powf(x[i * dim + d] - c[k * dim + d], 2);
            sum += expf(-square / 50);
        }
        y[i] = sum;"""
    source = kernel(f"{XY}, const float *c, int count, int dim", body)
    case = launch(source, 1, 32, y=zeros(32), count=9)

    def reference(x, c, **_):
        return {"y": np.exp(-((x[:, None] - c) ** 2).sum(2) / 50).sum(1)}

    for dim in 3, 5, 33:
        x, c = uneven(32 * dim).reshape(32, dim), uneven(9 * dim, seed=1).reshape(9, dim)
        case.arguments.update(x=x, c=c, dim=dim)
        case.check(reference, ["x", "c"])
        assert mentions(case, "over a loop in registers") == (dim <= 32)


def test_a_strided_loop_with_barriers_is_even_only_where_the_block_divides_it(launch):
    body = """__shared__ float s[32];
        float sum = 0;
        for (int j = t; j < n; j += 32) {
            __syncthreads(); s[t] = sinf(x[j]); __syncthreads();
            sum = sum * s[t / 2] + s[t];
        }
        y[i] = sum;"""
    case = launch(kernel(f"{XY}, int n", body), 1, 32, y=zeros(32))

    def reference(x, n, y):
        total = np.zeros(32, x.dtype)
        for first in range(0, n, 32):
            s = np.sin(x[first : first + 32])
            total[: s.size] = total[: s.size] * s[np.arange(s.size) // 2] + s
        return {"y": total}

    for n in 160, 150:
        case.arguments.update(x=uneven(n), n=n)
        case.check(reference, ["x"])
        assert mentions(case, "an element of `s`") == (n == 150)


@pytest.mark.parametrize("back", [0, 64])
def test_an_update_in_place_needs_a_second_copy_only_if_it_reads_its_results(launch, back):
    body = "for (int j = 64 + i; j < n; j += 64) y[j] = sinf(y[j - BACK]) * y[j];"
    source = kernel("float *y, int n", body, f"#define BACK {back}")
    case = launch(source, 2, 32, y=uneven(64 * 12), n=64 * 12)

    def reference(y, n):
        y = y.copy()
        for first in range(64, n, 64):
            y[first : first + 64] *= np.sin(y[first - back : first - back + 64])
        return {"y": y}

    case.check(reference)
    assert mentions(case, "copies the workspace", wrt="y") == bool(back)
