"""What one launch leaves for a later one: the results of long loops, and irregular adds."""

import numpy as np
import pytest

from tests.support import assert_close, integers, kernel, uneven, zeros
from tests.support.gradients import check_gradient

ROWS = "const float *x, const int *label, float *y, int n"


def says(case, words, wrt=("x",)):
    return any(words in line for line in case.explain(["y"], wrt))


def rows(launch, body, n, threads=8, blocks=2, label=None):
    count = threads * blocks
    label = integers(count, 0, n) if label is None else np.array(label, np.int32)
    x = uneven((n, count), seed=1)
    return launch(kernel(ROWS, body), blocks, threads, x=x, label=label, y=zeros(count), n=n)


def test_a_long_sum_is_kept_and_a_short_one_repeated(launch):
    body = (
        "float s = 0; for (int k = 0; k < n; k++) s += x[k * 16 + i]; if (i != 3) y[i] = sinf(s);"
    )
    for n, is_kept in (3, False), (40, True):
        case = rows(launch, body, n)
        check_gradient(case, lambda x, **_: {"y": np.sin(x.sum(0)) * (np.arange(16) != 3)}, ["x"])
        assert says(case, "keeps `s` from the forward launch") == is_kept


def test_results_of_every_kind_in_a_branch(launch):
    body = """if (t < 5) {
        double s = 0; bool odd = false; int k = 0; float m = -9;
        for (; k < n && x[k * 16 + i] < 0.97f; k++) {
            float a = x[k * 16 + i];
            s += a; odd ^= a > 0; m = fmaxf(m, a * a);
            for (int j = 0; j < n; j++) s += x[j * 16 + i] / 64;
        }
        y[i] = (odd ? s * s : s) * m + k;
    }"""
    case = rows(launch, body, 30)

    def reference(x, **_):
        taken = np.cumprod(x.real < 0.97, 0)
        s = (taken * (x + x.sum(0) / 64)).sum(0)
        squares = np.where(taken, x * x, -9)
        m = np.take_along_axis(squares, squares.real.argmax(0)[None], 0)[0]
        odd = (taken * (x.real > 0)).sum(0) % 2
        return {"y": (np.where(odd, s * s, s) * m + taken.sum(0)) * (np.arange(16) % 8 < 5)}

    check_gradient(case, reference, ["x"])
    assert says(case, "from the forward launch instead")


@pytest.mark.parametrize("tail", ["", " + tile[7 - t]"])
def test_a_loop_over_tiles_goes_unless_its_tile_is_read_later(launch, tail):
    body = f"""__shared__ float tile[8]; float s = 0;
    for (int k = 0; k < n; k++) {{
        __syncthreads(); tile[t] = x[k * 16 + i]; __syncthreads();
        s += tile[(t + 1) % 8];
    }}
    y[i] = sinf(s{tail});"""
    case = rows(launch, body, 40)

    def reference(x, **_):
        tiles = x.reshape(-1, 2, 8)
        s = np.roll(tiles.sum(0), -1, 1) + (tiles[-1, :, ::-1] if tail else 0)
        return {"y": np.sin(s).ravel()}

    check_gradient(case, reference, ["x"])


def test_the_barriers_of_a_dropped_loop_still_order_the_rest(launch):
    body = """__shared__ float first[8]; first[t] = x[i]; float s = 0;
    for (int k = 0; k < n; k++) { s += x[k * 16 + i]; __syncthreads(); }
    y[i] = s * first[7 - t];"""
    case = rows(launch, body, 40)
    check_gradient(
        case, lambda x, **_: {"y": x.sum(0) * x[0].reshape(2, 8)[:, ::-1].ravel()}, ["x"]
    )
    assert says(case, "keeps `s`")


def test_labels_that_point_anywhere_leave_the_rows_to_plain_stores(launch):
    body = """float s = 0; for (int k = 0; k < n; k++) s += expf(x[k * 16 + i]);
    if (label[i] >= 0) y[i] = logf(s) * x[label[i]];"""
    label = np.array([5, 5, -1, 319, 0, 17, 200, -1] * 2)
    case = rows(launch, body, 20, label=label)
    check_gradient(
        case,
        lambda x, **_: {"y": np.log(np.exp(x).sum(0)) * x.ravel()[label] * (label >= 0)},
        ["x"],
    )
    assert says(case, "the irregular adds")
    assert not says(case, "zeroes")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_cross_entropy_needs_no_tape_and_no_fill(launch, dtype):
    source = """#include <cuda_fp16.h>
    __global__ void loss(const TYPE *x, const int *label, float *y, int n) {
        const TYPE *row = x + blockIdx.x * n;
        float m = -INFINITY, s = 0;
        for (int k = threadIdx.x; k < n; k += 32) {
            float a = row[k], top = fmaxf(m, a);
            s = s * expf(m - top) + expf(a - top);
            m = top;
        }
        for (int d = 16; d; d /= 2) {
            float m2 = __shfl_down_sync(~0u, m, d), s2 = __shfl_down_sync(~0u, s, d);
            float top = fmaxf(m, m2);
            s = s * expf(m - top) + s2 * expf(m2 - top);
            m = top;
        }
        if (threadIdx.x == 0) y[blockIdx.x] = m + logf(s) - (float)row[label[blockIdx.x]];
    }""".replace("TYPE", "float" if dtype == "float32" else "__half")
    x, label, seed = (4 * uneven((3, 1500))).astype(dtype), np.int32([7, 1499, 0]), uneven(3)
    case = launch(source, 3, 32, x=x, label=label, y=zeros(3), n=1500)
    p = np.exp(x.astype(float))
    expected = (p / p.sum(1, keepdims=True) - np.eye(1500)[label]) * seed[:, None]
    # The largest logit also gets the maximum's adjoint, which is a rounding of the seed.
    tolerance = 1e-4 if dtype == "float32" else None
    assert_close(case.grad({"y": seed}, ["x"]).gradients["x"], expected, tolerance)
    assert not says(case, "tape")
    assert not says(case, "zeroes")
