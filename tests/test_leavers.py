"""Threads that leave a loop with barriers early. Later barriers wait until they have returned."""

import numpy as np
import pytest

from tests.support import Error, assert_close, kernel, uneven, zeros

# Thread t makes t % 4 trips, and then runs LEAVE.
MACROS = """
#define TRIP __syncthreads(); sum = sum * 0.5f + tile[t ^ 33]; __syncthreads();
#define LEAVE y[t] = sum + tile[t ^ 33] * (t % 2 == 0); tile[t] = x[t] * x[t];
#define REPEAT(n, body) for (int k = 0; k < (n); k++) { body }
"""
LOOPS = {
    "counted": "for (int k = 0; k < t % 4; k++) { TRIP }\nLEAVE",
    "macro": "REPEAT(t % 4, TRIP) LEAVE",
    "goto": "int k = 0;\nagain: if (k++ == t % 4) goto out;\nTRIP goto again;\nout: LEAVE",
    "several ways out": """
    for (int k = 0;; k++) {
        if (t < 32 && k == t % 4) goto out;
        if (t >= 32 && k >= t % 4) break;
        TRIP
    }
    out: LEAVE""",
    "nested": """
    for (int k = 0; k < t % 4; k += 2)
        for (int j = k; j < min(k + 2, t % 4); j++) { TRIP }
    LEAVE""",
}


def reference(x, y):
    t, tile, total, y = np.arange(64), x.copy(), 0 * x, 0 * x
    for trip in range(4):
        leaves = t % 4 == trip
        y[leaves] = (total + tile[t ^ 33] * (t % 2 == 0))[leaves]
        tile[leaves] = (x * x)[leaves]
        total = total * 0.5 + tile[t ^ 33]
    return {"y": y}


@pytest.mark.parametrize("name", LOOPS)
def test_the_code_after_a_loop_runs_before_the_others_go_on(launch, name):
    start = "__shared__ float tile[64];\nfloat sum = 0;\ntile[t] = x[t];\n__syncthreads();\n"
    source = kernel("const float *x, float *y", start + LOOPS[name], MACROS)
    launch(source, 1, 64, x=uneven(64), y=zeros(64)).check(reference, ["x"])


HALVES = (
    "if (t & 1) {{ __syncwarp({}); y[32 + t] = y[t {}]; }} else {{ y[t] = x[t]; __syncwarp({}); }}"
)


def test_warp_barriers_that_meet_across_a_branch_are_refused(launch):
    source = kernel("const float *x, float *y", HALVES.format("", "- 1", ""))
    case = launch(source, 1, 32, x=uneven(32), y=zeros(64))
    with pytest.raises(Error, match="other arm of a branch"):
        case.run()


def test_each_arm_may_wait_for_its_own_lanes(launch):
    source = kernel("const float *x, float *y", HALVES.format("0xaaaaaaaa", "", "0x55555555"))
    x, y, odd = uneven(32, seed=1), uneven(64, seed=2), np.arange(32) % 2
    expected = np.r_[np.where(odd, y[:32], x), np.where(odd, y[:32], y[32:])]
    assert_close(launch(source, 1, 32, x=x, y=y).run()["y"], expected)


def test_volatile_accesses_in_two_arms_are_no_such_barriers(launch):
    body = """volatile __shared__ float tile[32];
    tile[t] = x[t];
    if (t & 1) tile[t] = sinf(tile[t]); else y[t] = tile[t];"""
    x = uneven(32)
    case = launch(kernel("const float *x, float *y", body), 1, 32, x=x, y=zeros(32))
    assert_close(case.run()["y"], x * (np.arange(32) % 2 == 0))
