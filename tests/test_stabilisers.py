"""What is subtracted before `exp` is held constant exactly where no result depends on it.

Here it is an input of its own, `m`, so its gradient shows which is the case.
"""

import numpy as np
import pytest

from tests.support import kernel, uneven, zeros
from tests.support.gradients import check_gradient

SUMS = """
__device__ float warp_sum(float v) {
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
    return v;
}
"""
PARAMETERS = "const float *x, const float *m, float *y, int n, float c"


def check(launch, body, reference, is_stabiliser):
    x, m = uneven((5, 32), seed=1), uneven(32, seed=2)
    case = launch(SUMS + kernel(PARAMETERS, body), 1, 32, x=x, m=m, y=zeros(32), n=5, c=-1.5)
    wrt = ["x", "c"] if is_stabiliser else ["x", "m", "c"]
    check_gradient(case, lambda x, m, c, **_: {"y": reference(x, m, c)}, wrt)
    if is_stabiliser:  # exactly, where a derivative through `m` would leave roundings
        assert not case.grad({"y": uneven(32, seed=3)}, ["m"]).gradients["m"].any()


@pytest.mark.parametrize(
    ("result", "is_stabiliser"),
    [
        ("e / s", True),
        ("(log(s) + c * a) * 2", True),
        ("e / (s + 8)", False),
        ("e / (s * s)", False),
        ("a + log(s)", False),
        ("(x[t] > 0 ? e : 1) / s", False),
    ],
)
def test_a_sum_over_a_loop(launch, result, is_stabiliser):
    body = f"""float a = m[t], s = 0, e = expf(c * (x[t] - a));
    for (int k = 0; k < n; k++) if (k != 2) s += expf((x[k * 32 + t] - a) * c);
    y[t] = {result};"""
    text = result.replace("x[t] > 0 ? e : 1", "where(first > 0, e, 1)")

    def reference(x, m, c):
        p = np.exp(c * (x - m))
        names = {"e": p[0], "s": p.sum(0) - p[2], "a": m, "c": c, "first": x[0].real}
        return eval(text, {"log": np.log, "where": np.where, **names})

    check(launch, body, reference, is_stabiliser)


@pytest.mark.parametrize(
    ("index", "rate", "is_stabiliser"), [("0", "c", True), ("t", "c", False), ("0", "x[t]", False)]
)
def test_lanes_must_agree_on_it_and_on_the_rate(launch, index, rate, is_stabiliser):
    body = f"float e = expf({rate} * (x[32 + t] - m[{index}])); y[t] = e / warp_sum(e);"

    def reference(x, m, c):
        e = np.exp((c if rate == "c" else x[0]) * (x[1] - (m if index == "t" else m[0])))
        return e / e.sum()

    check(launch, body, reference, is_stabiliser)


@pytest.mark.parametrize(
    ("subtracted", "rate"), [("m[k]", "1"), ("a", "x[k]")], ids=["stabiliser", "rate"]
)
def test_neither_may_change_from_trip_to_trip(launch, subtracted, rate):
    body = f"""float a = m[t], s = 0, o = 0;
    for (int k = 0; k < n; k++) {{
        float e = expf({rate} * (x[k * 32 + t] - {subtracted}));
        s += e; o += k * e;
    }}
    y[t] = o / s;"""

    def reference(x, m, _):
        e = np.exp(x - m[:5, None]) if rate == "1" else np.exp(x[0, :5, None] * (x - m))
        return np.arange(5) @ e / e.sum(0)

    check(launch, body, reference, False)


@pytest.mark.parametrize(
    ("kind", "shuffle", "disabled"),
    [
        ("float", "__shfl_xor_sync(~0u, top, d)", "all"),
        ("half", "__shfl_sync(~0u, top, t ^ d)", ""),
    ],
)
def test_lanes_that_tie_for_a_maximum_share_one_derivative(launch, kind, shuffle, disabled):
    body = f"""{kind} top = x[t];
    for (int d = 16; d; d /= 2) {{ {kind} o = {shuffle}; if (o > top) top = o; }}
    float e = expf(x[t] - (float)top);
    y[t] = e / warp_sum(e);"""
    x = uneven(32)
    x[[3, 4, 20]] = 2
    case = launch(
        "#include <cuda_fp16.h>" + SUMS + kernel("const float *x, float *y", body),
        1,
        32,
        x=x,
        y=zeros(32),
    )
    case.launch_options = {"disable": disabled} if disabled else {}
    case.check(lambda x, **_: {"y": np.exp(x) / np.exp(x).sum()}, ["x"])
