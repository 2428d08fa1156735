"""Kernels that stage a list in shared tiles: refilling, joining threads, and keeping the tape.

The reference composites in float64 by the kernel's own rule, and is reversed by hand.
"""

import itertools

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven, zeros
from tests.support.passes import watch

TILE, BLOCKS = 128, 3
PARAMETERS = "const float *item, const int *start, const float *where, const float *spare, float *y"
COMPOSITE = """
    __shared__ float centre[128], weight[128];
    int rank = threadIdx.y * blockDim.x + threadIdx.x, pixel = blockIdx.x * 128 + rank;
    int begin = start[blockIdx.x], end = start[blockIdx.x + 1];
    float clear = 1, sum = 0, here = where[pixel];
    bool done = false;
    for (int base = begin; base < end; base += 128) {
        if (__syncthreads_and(done)) break;
        if (FILLED)
            centre[rank] = item[2 * (base + rank)], weight[rank] = item[2 * (base + rank) + 1];
        __syncthreads();
        for (int k = 0; !done && k < COUNT; k++) {
            float d = centre[k] - here, alpha = weight[k] * (1 - d * d);
            if (alpha < 0.01f) continue;
            sum += clear * alpha * d;
            clear *= 1 - alpha;
            done = clear < LEAST;
        }
    }
    y[pixel] = sum + clear;"""
USUAL = {"FILLED": "base + rank < end", "COUNT": "min(128, end - base)", "LEAST": "0.05f"}


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "always")


def make_case(launch, lengths, block=(16, 8), spare=16 * TILE * BLOCKS, **words):
    """`spare` only makes the buffers larger, and with them the room for a kept tape."""
    body = COMPOSITE
    for word, text in (USUAL | words).items():
        body = body.replace(word, text)
    random = np.random.default_rng(1)
    items = sum(lengths)
    # On these grids no value lies near a threshold, so float32 takes the reference's path.
    item = np.c_[random.integers(0, 32, items) / 4, random.integers(1, 5, items) / 32]
    return launch(
        kernel(PARAMETERS, body),
        BLOCKS,
        block,
        item=item.astype(np.float32),
        start=np.cumsum([0, *lengths]).astype(np.int32),
        where=(random.integers(0, 32, TILE * BLOCKS) / 4 + 0.125).astype(np.float32),
        spare=zeros(spare),
        y=zeros(TILE * BLOCKS),
    )


def composite(case, lists, seed, least):
    """The result, and the gradients of `item` and `where`, if each block draws its list."""
    item, where = (case.arguments[name].astype(float) for name in ("item", "where"))
    y, d_item, d_where = np.zeros_like(where), np.zeros_like(item), np.zeros_like(where)
    for block, entries in enumerate(lists):
        own = slice(block * TILE, (block + 1) * TILE)
        clear, trips = np.ones(TILE), []
        for entry in entries:
            d = item[entry, 0] - where[own]
            hit = (item[entry, 1] * (1 - d * d) >= 0.01) & (clear >= least)
            alpha = hit * item[entry, 1] * (1 - d * d)
            trips.append((entry, d, hit, alpha, clear))
            y[own] += clear * alpha * d
            clear = clear * (1 - alpha)
        y[own] += clear
        d_clear = seed[own].astype(float)
        for entry, d, hit, alpha, before in reversed(trips):
            d_alpha = hit * before * (seed[own] * d - d_clear)
            d_d = seed[own] * before * alpha - 2 * d * item[entry, 1] * d_alpha
            d_item[entry] += d_d.sum(), (d_alpha * (1 - d * d)).sum()
            d_where[own] -= d_d
            d_clear = d_clear * (1 - alpha) + seed[own] * alpha * d
    return y, d_item, d_where


def check(case, lists=None, least=0.05):
    start, seed = case.arguments["start"], uneven(TILE * BLOCKS, seed=3)
    lists = lists or [range(start[b], start[b + 1]) for b in range(BLOCKS)]
    y, d_item, d_where = composite(case, lists, seed, least)
    result = case.grad({"y": seed}, ["item", "where"], repeats=2)
    assert_close(result["y"], y)
    assert_close(result.gradients["item"], d_item)
    assert_close(result.gradients["where"], d_where)
    return result


@pytest.mark.parametrize("block", [(16, 8), (128, 1), (32, 4)])
def test_joined_threads_reverse_a_kept_tape(launch, block):
    case = make_case(launch, [300, 0, 77], block)
    dump = watch(case, "all")
    check(case)
    assert "// after join-threads" in dump.read_text() and "$kept_tape" in dump.read_text()


@pytest.mark.parametrize("count", ["", "atomicAdd(counter, 1);"])
def test_threads_that_could_poll_an_atomic_are_not_joined(launch, count):
    body = f"float v = x[i]; for (int k = 0; k < n; k++) {{ v *= 0.5f; {count} }} y[i] = v;"
    source = kernel("const float *x, int n, int *counter, float *y", body)
    x = uneven(TILE)
    case = launch(source, 1, TILE, x=x, n=3, counter=np.zeros(1, np.int32), y=zeros(TILE))
    dump = watch(case, "join-threads")
    assert_close(case.jvp({"x": x}).tangents["y"], x / 8)
    assert bool(dump.read_text()) == (not count)


def test_joined_threads_push_tangents(launch):
    case = make_case(launch, [150, 1, 77])
    dump, seed = watch(case, "join-threads"), uneven(TILE * BLOCKS, seed=3)
    start, direction = case.arguments["start"], uneven(case.arguments["item"].shape, seed=4)
    d_item = composite(case, [range(start[b], start[b + 1]) for b in range(BLOCKS)], seed, 0.05)[1]
    tangent = case.jvp({"item": direction}).tangents["y"]
    assert_close(np.float32(seed.astype(float) @ tangent), (d_item * direction).sum())
    assert dump.read_text()


def test_a_block_that_overflows_the_kept_tape_is_replayed(launch):
    case = make_case(launch, [100, 1400, 200], spare=TILE * BLOCKS, LEAST="0")
    dump = watch(case, "differentiate")
    check(case, least=0)
    assert "$kept_tape_top" in dump.read_text()


@pytest.mark.parametrize("disabled", ["", "keep-tape"])
def test_a_product_that_reaches_zero_is_restored(launch, disabled):
    case = make_case(launch, [140, 60, 200], LEAST="0")
    case.launch_options = {"disable": disabled} if disabled else {}
    case.arguments["item"][[50, 170, 350]] = case.arguments["where"][[5, 130, 300], None]
    case.arguments["item"][[50, 170, 350], 1] = 1
    check(case, least=0)


def test_small_buffers_keep_no_tape(launch):
    case = make_case(launch, [40, 50, 30], spare=1)
    dump = watch(case, "differentiate")
    check(case)
    assert "kept_tape" not in dump.read_text()


def saves_tile(case, **options):
    check(case, **options)
    lines = case.explain(["y"], ["item", "where"])
    return any("saves" in line and "`centre`" in line for line in lines)


@pytest.mark.parametrize(
    "words",
    [
        {},
        {"FILLED": "end - base > rank"},
        {"FILLED": "(unsigned)rank < end - base"},
        {"FILLED": "rank <= end - base - 1", "COUNT": "min(end - base, 128)"},
    ],
)
def test_a_tile_is_refilled_where_no_load_passes_the_filled_cells(launch, words):
    assert not saves_tile(make_case(launch, [200, 128, 1], **words))


@pytest.mark.parametrize(
    ("words", "extra"),
    [({"COUNT": "128"}, 128), ({"COUNT": "min(128, end - base + 1)"}, 1)],
)
def test_cells_that_an_earlier_trip_filled_are_saved(launch, words, extra):
    case = make_case(launch, [150, 140, 200], LEAST="0", **words)
    start = case.arguments["start"]
    lists = [
        [*range(begin, end), *range(end - TILE, begin + TILE)[:extra]]
        for begin, end in itertools.pairwise(start)
    ]
    assert saves_tile(case, lists=lists, least=0)


def test_flags_and_counts_share_a_word(launch):
    case = make_case(launch, [300, 0, 77])
    case.launch_options = {"disable": "keep-tape"}
    dump = watch(case, "differentiate")
    check(case)
    usual_saves = dump.read_text().split("// after ")[2].count(" save.") - 2  # less the rare ones
    assert usual_saves == 2


def test_a_budget_keeps_no_tape(launch):
    case = make_case(launch, [300, 0, 77])
    case.launch_options = {"workspace": 8192}
    assert check(case).workspace_bytes <= 8192 + 8  # the count of an overflow


def test_checkpoints_run_with_the_block_that_they_were_made_for(launch, monkeypatch):
    monkeypatch.setenv("KERNGRAD_FORCE_CHECKPOINTS", "1")
    case = make_case(launch, [700, 0, 77], LEAST="0")
    case.launch_options = {"disable": "keep-tape"}
    dump = watch(case, "all")
    check(case, least=0)
    assert (
        "// after join-threads" in dump.read_text() and "// after checkpoints" in dump.read_text()
    )
