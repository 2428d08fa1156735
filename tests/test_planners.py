"""Each planner fires where its proof holds, stands back where it does not, and changes no result.

Every case is checked against NumPy in both modes. The IR shows what the backward kernel does.
"""

import re

import numpy as np
import pytest

from tests.support import assert_close, integers, kernel, uneven, zeros

BUFFERS = "const float *x, const float *w, float *y, int n"


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")


@pytest.fixture
def backward(tmp_path):
    """The IR of a case's backward kernel after a pass; empty if it did nothing."""

    def dump(case, after="differentiate", wrt=("x",)):
        file = tmp_path / "dump"
        file.write_text("")
        case.launch_options = {**case.launch_options, "dump": after, "dump_file": str(file)}
        case.grad({"y": np.ones_like(case.arguments["y"])}, wrt)
        texts = file.read_text().split("// after ")
        return "".join(text for text in texts if "_backward" in text)

    return dump


def atomics(text, buffer):
    return len(re.findall(rf"atomic\S* .*\$d_{buffer}\b", text))


@pytest.mark.parametrize(
    ("index", "reference", "is_owned"),
    [
        ("i", lambda i: i, True),
        ("n - 1 - i", lambda i: 149 - i, True),
        ("(i + 7) % n", lambda i: (i + 7) % 150, True),
        ("(i + 7) % (n - 1)", lambda i: (i + 7) % 149, False),
        ("i + 1 == n ? 0 : i + 1", lambda i: (i + 1) % 150, True),
        ("i + 2 >= n ? 0 : i + 2", lambda i: np.where(i >= 148, 0, i + 2), False),
        ("i < 7 ? i + n - 7 : i - 7", lambda i: (i - 7) % 150, True),
        ("i % (n / 10) * 10 + i / (n / 10)", lambda i: i % 15 * 10 + i // 15, True),
        ("i % (n / 10) * 9 + i / (n / 10)", lambda i: i % 15 * 9 + i // 15, False),
        ("i % 15 * 10 + i / 16", lambda i: i % 15 * 10 + i // 16, False),
        ("i % 15 * 11 + (i + 1) / 16", lambda i: i % 15 * 11 + (i + 1) // 16, False),
        (
            "i % 5 * 30 + i / 5 % 6 * 5 + i / 5 / 6",
            lambda i: i % 5 * 30 + i // 5 % 6 * 5 + i // 30,
            True,
        ),
        ("i % 5 * 30 + i / 5 % 6 * 5", lambda i: i % 5 * 30 + i // 5 % 6 * 5, False),
        ("i / 2", lambda i: i // 2, False),
        ("i * (n - 150)", lambda i: 0 * i, False),
        ("t", lambda i: i % 64, False),
    ],
)
def test_a_gradient_is_stored_only_where_one_thread_reads_the_element(
    launch, backward, index, reference, is_owned
):
    source = kernel(BUFFERS, f"if (i < n) y[i] = sinf(x[{index}]);")
    case = launch(source, 3, 64, x=uneven(170), w=zeros(1), y=zeros(150), n=150)
    case.check(lambda x, **_: {"y": np.sin(x[reference(np.arange(150))])}, ["x"])
    assert (atomics(backward(case), "x") == 0) == is_owned


def test_a_local_array_at_computed_indices_takes_no_atomics(launch, backward):
    body = """float own[5];
    for (int k = 0; k < 5; k++) own[k] = k * x[i];
    y[i] = own[i % 5] * own[n % 5];"""
    case = launch(kernel(BUFFERS, body), 3, 64, x=uneven(192), w=zeros(1), y=zeros(192), n=8)
    case.check(lambda x, **_: {"y": np.arange(192) % 5 * 3 * x * x}, ["x"])
    text = backward(case)
    assert "$d_own" in text and atomics(text, "own") == 0


@pytest.mark.parametrize(("pitch", "length"), [(40, 240), (40, 243), (44, 264), (30, 190), (0, 40)])
def test_one_kernel_serves_rows_that_tile_leave_gaps_or_overlap(launch, pitch, length):
    source = kernel(
        "const float *x, float *y, int cols, int pitch",
        "if (t < cols) y[blockIdx.x * cols + t] = expf(x[blockIdx.x * pitch + t]);",
    )
    case = launch(source, 6, 64, x=uneven(240), y=zeros(240), cols=40, pitch=40)
    case.grad({"y": uneven(240)}, ["x"])  # compiles the variant with every shortcut first
    case.arguments.update(x=uneven(length), pitch=pitch)
    index = (pitch * np.arange(6)[:, None] + np.arange(40)).ravel()
    case.check(lambda x, **_: {"y": np.exp(x[index])}, ["x"])


@pytest.mark.parametrize(("writers", "reads_seed"), [(1, True), (2, False)])
def test_a_seed_is_read_in_place_only_where_each_element_is_stored_once(
    launch, backward, writers, reads_seed
):
    source = kernel(BUFFERS, f"int k = i / {writers}; y[k] = x[k] * x[k];")
    size = 128 // writers
    case = launch(source, 2, 64, x=uneven(size), w=zeros(1), y=zeros(size), n=0)
    case.check(lambda x, **_: {"y": x * x}, ["x"])
    assert ("exchange" not in backward(case)) == reads_seed


NORMALISE = """
    __shared__ float row[2048], total;
    x += blockIdx.x * n, y += blockIdx.x * n;
    if (t == 0) total = 0;
    __syncthreads();
    float sum = 0;
    for (int c = t; c < n; c += 32) row[c] = x[c] * x[c], sum += row[c];
    atomicAdd(&total, sum);
    __syncthreads();
    for (int c = t; c < n; c += 32) y[c] = (row[READ] + x[c]) * w[c] / total;"""


@pytest.mark.parametrize(
    ("cols", "read", "is_private"), [(64, "c", True), (75, "c", True), (75, "n - 1 - c", False)]
)
def test_a_row_moves_into_registers_unless_another_thread_reads_it(
    launch, backward, cols, read, is_private
):
    source = kernel(BUFFERS, NORMALISE.replace("READ", read))
    case = launch(source, 2, 32, x=uneven((2, cols)), w=uneven(cols, 1), y=zeros((2, cols)), n=cols)
    step = 1 if read == "c" else -1
    case.check(
        lambda x, w, **_: {"y": ((x * x)[:, ::step] + x) * w / (x * x).sum(1, keepdims=True)},
        ["x", "w"],
    )
    assert ("$d_row" not in backward(case)) == is_private


@pytest.mark.parametrize(
    ("cols", "read", "is_private"), [(64, "c", True), (75, "c", True), (75, "n - 1 - c", False)]
)
def test_a_row_that_is_visited_in_chunks_moves_into_registers_too(
    launch, backward, cols, read, is_private
):
    body = NORMALISE.replace("READ", read).replace(
        "for (int c = t; c < n; c += 32)",
        "for (int k = 0; k < (n + 31) / 32; k++) if (int c = 32 * k + t; c < n)",
    )
    x, w = uneven((2, cols)), uneven(cols, 1)
    case = launch(kernel(BUFFERS, body), 2, 32, x=x, w=w, y=zeros((2, cols)), n=cols)
    step = 1 if read == "c" else -1
    case.check(
        lambda x, w, **_: {"y": ((x * x)[:, ::step] + x) * w / (x * x).sum(1, keepdims=True)},
        ["x", "w"],
    )
    assert ("$d_row" not in backward(case)) == is_private


@pytest.mark.parametrize("counter", ["int", "size_t"])
def test_a_grid_stride_loop_is_unrolled_only_where_it_is_short(launch, backward, counter):
    body = f"for ({counter} k = i; k < n; k += gridDim.x * blockDim.x) y[k] = sinf(x[k]);"
    case = launch(kernel(BUFFERS, body), 2, 32, x=zeros(1), w=zeros(1), y=zeros(1), n=0)
    for n, has_loop in [(128, False), (150, False), (600, True)]:
        case.arguments.update(x=uneven(n), y=zeros(n), n=n)
        case.check(lambda x, **_: {"y": np.sin(x)}, ["x"])
        text = backward(case)
        assert (" loop " in text) == has_loop and atomics(text, "x") == 0


@pytest.mark.parametrize(("last", "reads_seed"), [("0", True), ("1", False)])
def test_a_seed_is_read_in_place_through_wraps_by_comparison(launch, backward, last, reads_seed):
    body = f"""if (i >= n * 7) return;
        int row = i / n + 1, col = i % n - 1;
        int k = (row == 7 ? {last} : row) * n + (col < 0 ? n - 1 : col == n ? 0 : col);
        y[k] = x[k] * x[k];"""
    case = launch(kernel(BUFFERS, body), 2, 64, x=uneven((7, 9)), w=zeros(1), y=zeros((7, 9)), n=9)
    is_stored = np.arange(7)[:, None] >= int(last)
    case.check(lambda x, **_: {"y": x * x * is_stored}, ["x"])
    assert ("exchange" not in backward(case)) == reads_seed


def test_the_first_sweep_over_a_long_row_stores_and_the_next_adds(launch, backward):
    body = """float sum = 0;
        for (int c = t; c < n; c += 8) sum += x[c];
        for (int c = t; c < n; c += 8) y[c] = x[c] * sum;"""
    case = launch(
        kernel(BUFFERS, body), 1, 8, x=uneven((40, 8)), w=zeros(1), y=zeros((40, 8)), n=320
    )
    case.launch_options = {"disable": "defer-adds"}
    case.check(lambda x, **_: {"y": x * x.sum(0)}, ["x"])
    text = backward(case)
    assert atomics(text, "x") == 0 and len(re.findall(r"load f32 \$d_x", text)) == 1


@pytest.mark.parametrize(
    "body",
    [
        "float v = 0; if (i == 0) v = x[n - 1]; if (i != n - 1) y[i] = v + (i ? 1 : 0) * x[i];",
        "if (i != n - 1) y[i] = x[i == 0 ? n - 1 : i];",
    ],
    ids=["second_add", "wrapped_index"],
)
def test_a_thread_that_is_left_out_does_not_clear_the_cell_of_another(launch, body):
    case = launch(kernel(BUFFERS, body), 2, 32, x=uneven(64), w=zeros(1), y=zeros(64), n=64)
    case.launch_options = {"disable": "gather"}
    case.check(lambda x, **_: {"y": np.concatenate([x[-1:], x[1:-1], [0]])}, ["x"])


MATMUL = """__global__ void product(const float *x, const float *w, float *y, int m, int n, int k) {
    __shared__ float left[ROWS][DEPTH], right[DEPTH][COLS];
    int tx = threadIdx.x % COLS, ty = threadIdx.x / COLS + threadIdx.y;
    int row = blockIdx.y * ROWS + ty, col = blockIdx.x * COLS + tx;
    float sum = 0;
    for (int base = 0; base < k; base += DEPTH) {
        for (int j = tx; j < DEPTH; j += COLS)
            left[ty][j] = row < m && base + j < k ? x[row * k + base + j] : 0;
        for (int j = ty; j < DEPTH; j += ROWS)
            right[j][tx] = base + j < k && col < n ? w[(base + j) * n + col] : 0;
        __syncthreads();
        for (int j = 0; j < DEPTH; j++) sum += left[ty][j] * right[j][tx];
        __syncthreads();
    }
    if (row < m && col < n) y[row * n + col] = sum;
}"""


@pytest.mark.parametrize(
    ("rows", "cols", "depth", "block"),
    [(16, 16, 16, (16, 16)), (8, 32, 32, (32, 8)), (8, 8, 24, 64), (16, 16, 8, (16, 16))],
)
def test_a_tiled_product_gathers_its_tiles(launch, backward, rows, cols, depth, block):
    m, n, k = 19, 35, 41
    options = [f"-DROWS={rows}", f"-DCOLS={cols}", f"-DDEPTH={depth}"]
    arguments = {"x": uneven((m, k)), "w": uneven((k, n), 1), "y": zeros((m, n))}
    grid = (-(-n // cols), -(-m // rows))
    case = launch(MATMUL, grid, block, **arguments, m=m, n=n, k=k, compile_options=options)
    x, w = (arguments[name].astype(float) for name in "xw")
    case.check_linear(
        {"y": x @ w},
        lambda d: {"y": d["x"] @ w + x @ d["w"]},
        ["x", "w"],
        pull=lambda seeds: {"x": seeds["y"] @ w.T, "w": x.T @ seeds["y"]},
    )
    text = backward(case, wrt=("x", "w"))
    assert "all_d_sum" in text
    assert ("save" not in text) == (depth % cols == 0)  # else a trip fills only part of a tile


def test_a_tile_that_keeps_cells_from_earlier_trips_is_not_refilled(launch):
    body = """__shared__ float tile[32];
        float sum = 0;
        for (int k = 0; k < n; k++) {
            if (k == 0 || t % 3 == k % 3) tile[t] = x[k * 32 + t];
            __syncthreads();
            for (int j = 0; j < 32; j++) sum += tile[j] * tile[(j + t) % 32];
            __syncthreads();
        }
        y[t] = sum;"""
    case = launch(kernel(BUFFERS, body), 1, 32, x=uneven((5, 32)), w=zeros(1), y=zeros(32), n=5)

    def reference(x, **_):
        t, tile, total = np.arange(32), x[0], 0
        for k in range(5):
            tile = np.where(t % 3 == k % 3, x[k], tile)
            total = total + tile[(t[:, None] + t) % 32] @ tile
        return {"y": total}

    case.check(reference, ["x"])


@pytest.mark.parametrize(
    ("update", "is_split"), [("sum += v", True), ("sum = 0.9f * sum + v", False)]
)
def test_only_trips_that_commute_are_spread_over_more_blocks(launch, backward, update, is_split):
    body = f"""if (i >= 40) return;
        float own = x[i], sum = own;
        for (int j = 0; j < n; j++) {{ float v = sinf(own * w[j]); {update}; }}
        y[i] = sum * own;"""
    case = launch(kernel(BUFFERS, body), 2, 32, x=uneven(40), w=uneven(500, 1), y=zeros(40), n=500)
    decay = (1.0 if is_split else float(np.float32(0.9))) ** np.arange(500, -1, -1)
    case.check(
        lambda x, w, **_: {"y": (x * decay[0] + np.sin(x[:, None] * w) @ decay[1:]) * x}, ["x", "w"]
    )
    assert ("grid_size:z" in backward(case, wrt=("x", "w"))) == is_split


@pytest.mark.parametrize("block", [64, 48])
def test_lanes_that_stop_at_different_trips_still_sum_together(launch, backward, block):
    body = """float h = x[i];
        for (int k = 0; k < steps[i]; k++) h = sinf(h) * w[2 * k] + w[2 * k + 1];
        y[i] = h;"""
    source = kernel("const float *x, const float *w, const int *steps, float *y", body)
    steps = integers(192, 1, 9)
    case = launch(
        source, 192 // block, block, x=uneven(192), w=uneven(18, 1), steps=steps, y=zeros(192)
    )

    def reference(x, w, **_):
        for k in range(9):
            x = np.where(k < steps, np.sin(x) * w[2 * k] + w[2 * k + 1], x)
        return {"y": x}

    case.check(reference, ["x", "w"])
    assert ("shuffle_xor" in backward(case, "reduce-adds", ("w",))) == (block % 32 == 0)


def test_interpolating_lanes_share_their_adds(launch, backward):
    body = """if (i >= n) return;
        int cell = (int)w[i];
        y[i] = x[cell] * (cell + 1 - w[i]) + (cell < 59 ? x[cell + 1] * (w[i] - cell) : 0);"""
    where = np.r_[np.arange(60) + 0.25, integers(40, 1, 60) + 0.5].astype(np.float32)
    case = launch(kernel(BUFFERS, body), 2, 64, x=uneven(60), w=where, y=zeros(100), n=100)
    cell, part = where.astype(int), where % 1
    case.check(lambda x, **_: {"y": x[cell] * (1 - part) + np.r_[x, 0][cell + 1] * part}, ["x"])
    assert "shuffle_up" in backward(case, "reduce-adds")


def test_lanes_that_round_to_one_cell_add_once(launch, backward):
    body = """float h = 1;
        for (int k = 0; k < n - t % 2; k++) {
            const float *p = x + 4 * (int)(w[i] + k);
            h = h * p[0] + p[1] * p[2] + p[3];
        }
        y[i] = h;"""
    where = np.r_[np.arange(40) / 5, integers(24, 1, 3) + 0.5].astype(np.float32)
    case = launch(kernel(BUFFERS, body), 1, 64, x=uneven((12, 4)), w=where, y=zeros(64), n=4)

    def reference(x, **_):
        h = 1
        for k in range(4):
            p = x[where.astype(int) + k].T
            h = np.where(k < 4 - np.arange(64) % 2, h * p[0] + p[1] * p[2] + p[3], h)
        return {"y": h}

    case.check(reference, ["x"])
    assert "shuffle_xor i64" in backward(case, "reduce-adds")


@pytest.mark.parametrize(("stride", "is_reread"), [(32, True), (0, False)])
def test_a_recurrence_reads_its_output_unless_that_is_overwritten(
    launch, backward, stride, is_reread
):
    body = f"""float h = w[t];
        for (int k = 0; k < n; k++) y[k * {stride} + t] = h = sinf(h) * x[k * 32 + t];"""
    case = launch(
        kernel(BUFFERS, body), 1, 32, x=uneven((11, 32)), w=uneven(32, 1), y=zeros((11, 32)), n=11
    )

    def reference(x, w, y, **_):
        states = [w]
        for row in x:
            states.append(np.sin(states[-1]) * row)
        return {"y": np.stack(states[1:] if stride else [states[-1], *y[1:]])}

    case.check(reference, ["x", "w"])
    assert ("save" not in backward(case)) == is_reread


@pytest.mark.parametrize(
    ("update", "shares"),
    [
        ("m = fmaxf(m, v)", [0, 0.25, 0, 0.25, 0.5, 0]),
        ("if (k != 4) m = fmaxf(v, m)", [0, 0.5, 0, 0.5, 0, 0]),
        ("if (v > m) m = v", [0, 1, 0, 0, 0, 0]),
        ("m = v >= m ? v : m", [0, 0, 0, 0, 1, 0]),
    ],
)
def test_a_running_maximum_needs_no_tape_and_keeps_its_ties(launch, backward, update, shares):
    body = f"float m = -1; for (int k = 0; k < n; k++) {{ float v = x[k]; {update}; }} y[0] = m;"
    x = np.array([1, 3, 2, 3, 3, 0], np.float32)
    case = launch(kernel(BUFFERS, body), 1, 1, x=x, w=zeros(1), y=zeros(1), n=6)
    assert_close(case.grad({"y": np.ones(1, np.float32)}, ["x"]).gradients["x"], shares)
    assert "save" not in backward(case)


@pytest.mark.parametrize("length", [64, 63])
def test_gathered_vectors_add_to_all_their_fields(launch, length):
    """On sm_90 the three adds are one of four floats, if the last vector has a fourth."""
    source = kernel(
        "const float *x, const int *ids, float *y",
        "const float *p = x + 4 * ids[i]; y[i] = p[0] * p[1] + sinf(p[2]);",
    )
    ids = integers(256, 1, 16)
    case = launch(source, 4, 64, x=uneven(length), ids=ids, y=zeros(256))
    case.check(lambda x, **_: {"y": x[4 * ids] * x[4 * ids + 1] + np.sin(x[4 * ids + 2])}, ["x"])


def test_weights_that_all_blocks_share_are_summed_over_a_large_grid(launch):
    blocks = 20_000
    x, w = uneven((blocks, 32)), uneven(32, 1)
    source = kernel("const float *x, const float *w, float a, float *y", "y[i] = a * x[i] * w[t];")
    seed = np.abs(uneven((blocks, 32), 2)) * np.sign(x)
    got = launch(source, blocks, 32, x=x, w=w, a=0.5, y=zeros(x.shape)).grad(
        {"y": seed}, ["x", "w", "a"]
    )
    sums = (seed.astype(float) * x).sum(0)
    assert_close(got.gradients["x"], 0.5 * seed * w)
    assert_close(got.gradients["w"], 0.5 * sums)
    assert_close(got.gradients["a"], sums @ w)
