"""Under a small workspace, long loops run again from checkpoints and give the very same bits."""

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, integers, kernel, uneven
from tests.support.printed import PrintedCase

GRID, BLOCK, N = 2, 32, 64
BUDGET = 32 << 10
PARAMETERS = "const float *x, const int *trips, int n, float *y"

LOOPS = {
    "counted": """float v = x[i];
        for (int k = 0; k < n; k++) v += 0.001f * sinf(v + k * x[i]);
        y[i] = v;""",
    "of each thread's own length": """if (i % 5 == 0) return;
        float v = x[i], scale = x[i] * 0.001f;
        for (int k = 0; k < trips[i]; k++) v += scale * sinf(v);
        y[i] = v;""",
    "with exits that depend on the data": """double v = x[i], time = 0;
        for (int k = 0;; k++) {
            time += 1 + 0.5 * cos(v);
            if (time > trips[i]) break;
            if (k % 7 == 3) continue;
            v += 0.001 * sin(v * time);
        }
        y[i] = v;""",
    "nested": """float v = x[i];
        for (int k = 0; k < n / 20; k++) {
            float u = cosf(v);
            if (k % 4 != i % 4)
                for (int j = 0; j < trips[(i + k) % 64] / 50; j++) u += 0.01f * sinf(u * v);
            v += 0.01f * u;
        }
        y[i] = v;""",
    "one after another": """float v = x[i];
        for (int k = 0; k < n; k++) v += 0.001f * sinf(v);
        float u = v * v;
        for (int k = 0; k < trips[i]; k++) u += 0.001f * cosf(u * v);
        y[i] = u;""",
    "over a private array": """float ring[5];
        for (int k = 0; k < 5; k++) ring[k] = x[i] + k;
        for (int k = 0; k < n; k++) ring[(k + i) % 5] += 0.001f * sinf(ring[(3 * k) % 5]);
        ring[i % 5] *= ring[(i + 1) % 5];
        y[i] = ring[i % 5];""",
    "over a shared tile": """__shared__ float tile[33];
        tile[t] = x[i];
        if (t == 0) tile[32] = 1;
        for (int k = 0; k < n; k++) {
            __syncthreads();
            float next = tile[t] + 0.001f * sinf(tile[t + 1] * tile[t]);
            __syncthreads();
            tile[t] = next;
        }
        y[i] = tile[t];""",
    "with shuffles": """float v = x[i];
        for (int k = 0; k < trips[blockIdx.x + 2]; k++)
            v += 0.001f * sinf(v * __shfl_xor_sync(~0u, v, 1));
        y[i] = v;""",
}


def make_case(launch, body, n=3000):
    trips = np.random.default_rng(1).integers(n // 2, n, N).astype(np.int32)
    trips[1] = 0
    x, y = uneven(N, seed=2), np.zeros(N, np.float32)
    return launch(kernel(PARAMETERS, body), GRID, BLOCK, x=x, trips=trips, n=n, y=y)


def gradient(case, **options):
    case.launch_options = options
    return case.grad({"y": uneven(N, seed=3)}, ["x"], repeats=2)


@pytest.mark.parametrize("name", LOOPS)
def test_checkpoints_give_the_bits_of_the_plain_tape(launch, name):
    case = make_case(launch, LOOPS[name], n=4500)
    unfused = {"disable": "plain-products,plain-kernel"}  # each form would fuse other products
    lean, plain = gradient(case, workspace=BUDGET, **unfused), gradient(case, **unfused)
    assert lean.workspace_bytes <= BUDGET < plain.workspace_bytes / 4
    assert_equal(lean.gradients["x"], plain.gradients["x"])


def test_every_length_is_reversed(launch, monkeypatch):
    monkeypatch.setenv("KERNGRAD_FORCE_CHECKPOINTS", "1")
    case = make_case(launch, LOOPS["of each thread's own length"])
    case.arguments["trips"] = np.arange(N, dtype=np.int32)
    lean, plain = gradient(case), gradient(case, disable="checkpoints")
    assert lean.workspace_bytes < plain.workspace_bytes
    assert_equal(lean.gradients["x"], plain.gradients["x"])


def test_memory_does_not_grow_with_the_trips(launch):
    case = make_case(launch, LOOPS["counted"])
    short = gradient(case, workspace=BUDGET)
    case.arguments["n"] *= 10
    assert gradient(case, workspace=BUDGET).workspace_bytes == short.workspace_bytes


def test_a_tape_that_fits_stays_plain(launch):
    case = make_case(launch, LOOPS["counted"])
    assert gradient(case).workspace_bytes == gradient(case, disable="checkpoints").workspace_bytes


def test_a_loop_that_reads_the_log_keeps_its_tape_beside_one_that_does_not(launch):
    body = """__shared__ int counts[32];
        counts[threadIdx.x] = 0;
        float v = x[i];
        for (int k = 0; k < n / 100; k++) v += 0.01f * sinf(v * atomicAdd(&counts[threadIdx.x], 1));
        for (int k = 0; k < n; k++) v += 0.001f * sinf(v);
        y[i] = v * atomicAdd(&counts[threadIdx.x], 1);"""
    case = make_case(launch, body)
    lean, plain = gradient(case, workspace=BUDGET), gradient(case)
    assert lean.workspace_bytes <= BUDGET
    assert_equal(lean.gradients["x"], plain.gradients["x"])


def test_a_loop_that_overwrites_global_memory_keeps_its_tape(launch):
    body = "for (int k = 0; k < n; k++) y[i] += 0.001f * sinf(y[i] + x[i]);"
    case = make_case(launch, body)
    with case.refuses(Status.OUT_OF_MEMORY, "workspace", at="for (int k"):
        gradient(case, workspace=BUDGET, disable="own-outputs")


@pytest.mark.parametrize("is_printed", [False, True], ids=["library", "printed"])
def test_checkpoints_take_the_users_grid_where_the_plain_tape_takes_a_smaller_one(
    launch, device, monkeypatch, is_printed
):
    """The plain form sums the table's gradient in shared memory, over a run of blocks."""
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")
    monkeypatch.setenv("KERNGRAD_FORCE_CHECKPOINTS", "1")
    body = """float v = x[where[i]];
        for (int k = 0; k < n; k++) v = sinf(v);
        y[i] = v;"""
    source = kernel("const float *x, const int *where, int n, float *y", body)
    blocks = 64 if device.kind == "cpu" else 8192
    x, where, seed = uneven(50), integers(blocks * 256, 1, 50), uneven(blocks * 256, 2, 0, 1)
    case = launch(source, blocks, 256, x=x, where=where, n=2, y=np.zeros_like(seed))
    case = PrintedCase(**vars(case), tuning="launch") if is_printed else case
    expected = np.cos(np.sin(x)) * np.cos(x) * np.bincount(where, seed, 50)
    assert_close(case.grad({"y": seed}, ["x"]).gradients["x"], expected, 1e-4)
