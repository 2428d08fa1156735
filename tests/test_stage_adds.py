"""Adds that are summed in a window of shared memory first."""

import os

import numpy as np
import pytest

from tests.support import assert_close, integers, kernel, uneven, zeros
from tests.support.passes import watch

BLOCK, PICKS = 256, 3
PARAMETERS = "const float *x, const int *pick, int n, int picks, float *y"
BODY = """if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < picks; k++) sum += (k + 1) * x[pick[k * n + i]];
    y[i] = sum;"""


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")


@pytest.fixture
def threads(device):
    """Enough blocks for several to share each window, and a ragged last one."""
    return BLOCK * (34001 if device.kind == "cuda" else 1031 * (1 + os.cpu_count() // 16)) - 5


def is_staged(launch, pick, size):
    n = pick.shape[1]
    x, seed = uneven(size), uneven(n, seed=1)
    case = launch(
        kernel(PARAMETERS, BODY),
        n // BLOCK + 1,
        BLOCK,
        x=x,
        pick=pick,
        n=n,
        picks=PICKS,
        y=zeros(n),
    )
    dump = watch(case, "stage-adds")
    amounts = np.arange(1, PICKS + 1)[:, None] * seed.astype(float)
    expected = np.bincount(pick.ravel(), amounts.ravel(), size)
    assert_close(case.grad({"y": seed}, ["x"], repeats=2).gradients["x"], expected, 5e-5)
    return bool(dump.read_text())


@pytest.mark.parametrize("size", [700, 8192])
def test_a_small_table_is_summed_whole(launch, threads, size):
    assert is_staged(launch, integers((PICKS, threads), 2, size), size)


@pytest.mark.parametrize("spread", [100, 40000])
def test_a_window_follows_the_indices_and_lets_strays_pass(launch, threads, spread):
    size = threads // 4
    pick = (np.arange(threads) // 4 + integers((PICKS, threads), 2, 2 * spread) - spread) % size
    assert is_staged(launch, pick.astype(np.int32), size)


def test_a_few_blocks_add_directly(launch):
    assert not is_staged(launch, integers((PICKS, 300), 2, 50000), 50000)


def test_the_window_goes_to_the_picked_array_and_not_to_the_walked_one(launch, threads):
    body = """if (i >= n) return;
        float sum = 0;
        for (int j = start[i]; j < start[i + 1]; j++) sum += a[j] * x[pick[j]];
        y[i] = sum;"""
    parameters = "const float *a, const float *x, int *start, int *pick, int n, float *y"
    rows = np.repeat(np.arange(threads), integers(threads, 1, 3))
    start = np.searchsorted(rows, np.arange(threads + 1)).astype(np.int32)
    pick = ((rows + integers(rows.size, 2, 50)) % threads).astype(np.int32)
    a, x, seed = uneven(rows.size), uneven(threads, seed=1), uneven(threads, seed=2)
    arguments = {"a": a, "x": x, "start": start, "pick": pick, "n": threads, "y": zeros(threads)}
    case = launch(kernel(parameters, body), threads // BLOCK + 1, BLOCK, **arguments)
    dump = watch(case, "stage-adds")
    gradients = case.grad({"y": seed}, ["a", "x"]).gradients
    assert_close(gradients["a"], seed[rows] * x[pick], 1e-6)
    assert_close(gradients["x"], np.bincount(pick, seed[rows] * a, threads), 1e-5)
    assert "d_x_window" in dump.read_text()


@pytest.mark.parametrize(
    ("real", "width"), [("float", 3), ("float", 200), ("double", 5), ("double", 200)]
)
def test_tables_that_are_read_in_turn_share_a_run(launch, threads, real, width):
    body = "if (i < n) y[i] = g[i % width] * x[i] + b[i % width];"
    parameters = "const float *x, const float *g, const float *b, int n, int width, float *y"
    dtype = np.float32 if real == "float" else np.float64
    x, g, b, seed = (
        uneven(n, seed=s).astype(dtype) for s, n in enumerate([threads, width, width, threads])
    )
    arguments = {"x": x, "g": g, "b": b, "n": threads, "width": width, "y": np.zeros_like(x)}
    source = kernel(parameters, body).replace("float", real)
    case = launch(source, threads // BLOCK + 1, BLOCK, **arguments)
    dump = watch(case, "stage-adds")
    gradients = case.grad({"y": seed}, ["g", "b"]).gradients
    columns = np.arange(threads) % width
    assert_close(gradients["g"], np.bincount(columns, seed.astype(float) * x), 5e-5)
    assert_close(gradients["b"], np.bincount(columns, seed), 5e-5)
    assert "d_g_window" in dump.read_text()
    assert "d_b_window" in dump.read_text()


def test_coefficients_of_a_loop_with_a_tape_beside_a_sum_in_registers(launch, threads):
    body = """if (i >= n) return;
        float sum = 0;
        for (int k = 0; k < terms; k++) sum = sum * x[i] + c[k];
        y[i] = sum + *bias;"""
    parameters = "const float *x, const float *c, const float *bias, int n, int terms, float *y"
    x, seed = np.tanh(uneven(threads)), uneven(threads, seed=2)
    arguments = {"x": x, "bias": zeros(1), "n": threads, "y": zeros(threads)}
    case = launch(kernel(parameters, body), threads // BLOCK + 1, BLOCK, **arguments)
    dump = watch(case, "stage-adds")
    for terms in 6, 19:
        c = uneven(terms, seed=1)
        case.arguments.update(c=c, terms=terms)
        gradients = case.grad({"y": seed}, ["x", "c", "bias"]).gradients
        assert_close(gradients["c"], seed @ np.vander(x.astype(float), terms), 5e-5)
        assert_close(gradients["x"], seed * np.polyval(np.polyder(c.astype(float)), x), 1e-5)
    assert "d_c_window" in dump.read_text()


def test_a_seed_that_is_only_taken_is_left_alone(launch, threads):
    source = kernel(
        "const float *x, const int *place, int n, float *y", "if (i < n) y[place[i]] = x[i];"
    )
    place = np.arange(threads, dtype=np.int32)[::-1].copy()
    arguments = {"x": zeros(threads), "place": place, "n": threads, "y": zeros(threads)}
    seed = uneven(threads)
    case = launch(source, threads // BLOCK + 1, BLOCK, **arguments)
    assert_close(case.grad({"y": seed}, ["x"]).gradients["x"], seed[place])
