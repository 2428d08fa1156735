"""Threads that leave a loop with barriers early. Later barriers wait until they have returned."""

import numpy as np
import pytest

from tests.support import kernel, uneven, zeros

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
