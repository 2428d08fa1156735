"""Derivatives across threads: shared reads, many writers, barriers, shuffles and atomics."""

import numpy as np
import pytest

from tests.support import Limit, assert_close, assert_equal, integers, kernel, uneven, zeros

# Enough blocks that a sum which is not safe loses an add.
MANY, WIDE = 512, 128
LARGE = MANY * WIDE
LANES = np.arange(32)


def doubles(shape, seed):
    return uneven(shape, seed, dtype=np.float64)


def test_a_scalar_and_an_element_read_by_every_thread(launch):
    source = kernel(
        "const double *x, double a, const double *b, double *y", "y[i] = a * x[i] + b[1] * b[1];"
    )
    x, b = doubles(LARGE, 1), doubles(3, 2)
    launch(source, MANY, WIDE, x=x, a=1.25, b=b, y=np.zeros(LARGE)).check(
        lambda x, a, b, y: {"y": a * x + b[1] ** 2},
        ["x", "a", "b"],
        pull=lambda s: {"x": 1.25 * s["y"], "a": x @ s["y"], "b": [0, 2 * b[1] * s["y"].sum(), 0]},
    )


def test_weights_read_by_every_block_and_by_a_whole_block(launch):
    source = kernel(
        "const double *column, const double *row, double *y", "y[i] = column[t] * row[blockIdx.x];"
    )
    column, row = doubles(WIDE, 1), doubles(MANY, 2)
    launch(source, MANY, WIDE, column=column, row=row, y=np.zeros((MANY, WIDE))).check(
        lambda column, row, y: {"y": np.outer(row, column)},
        ["column", "row"],
        pull=lambda s: {"column": row @ s["y"], "row": s["y"] @ column},
    )


def test_a_stencil_reads_across_the_edges_of_blocks(launch):
    source = kernel("const double *x, double *y", "y[i] = x[i] * x[i + 1] + x[i + 200];")
    x = doubles(LARGE + 200, 1)

    def pull(seeds):
        seed, gradient = seeds["y"], np.zeros_like(x)
        gradient[:LARGE] += seed * x[1 : LARGE + 1]
        gradient[1 : LARGE + 1] += seed * x[:LARGE]
        gradient[200:] += seed
        return {"x": gradient}

    case = launch(source, MANY, WIDE, x=x, y=np.zeros(LARGE))
    case.check(lambda x, y: {"y": x[:LARGE] * x[1 : LARGE + 1] + x[200:]}, ["x"], pull=pull)


@pytest.mark.parametrize(
    "index",
    ["where[i]", "i / 2", "i % 1000", "(i * 2) % 65536", "min(i, 100)", "(short)(i * 4) & 4095"],
)
def test_an_index_that_several_threads_share(launch, index):
    i, where = np.arange(LARGE), integers(LARGE, 2, 7)
    read = {
        "where[i]": where,
        "i / 2": i // 2,
        "i % 1000": i % 1000,
        "(i * 2) % 65536": i * 2 % 65536,
        "min(i, 100)": np.minimum(i, 100),
        "(short)(i * 4) & 4095": i * 4 & 4095,
    }[index]
    source = kernel("const double *x, const int *where, double *y", f"y[i] = sin(x[{index}]);")
    x = doubles(LARGE, 1)
    launch(source, MANY, WIDE, x=x, where=where, y=np.zeros(LARGE)).check(
        lambda x, where, y: {"y": np.sin(x[read])},
        ["x"],
        tolerance=1e-11,
        pull=lambda s: {"x": np.cos(x) * np.bincount(read, s["y"], LARGE)},
    )


def test_a_row_major_index_whose_rows_overlap(launch):
    source = kernel("const double *x, int pitch, double *y", "y[i] = x[blockIdx.x * pitch + t];")
    case = launch(source, MANY, WIDE, x=doubles(LARGE, 1), pitch=0, y=np.zeros(LARGE))
    for pitch in WIDE, WIDE - 1, 3, 0:
        read = (np.arange(MANY)[:, None] * pitch + np.arange(WIDE)).ravel()
        case.arguments["pitch"] = pitch
        case.check(
            lambda x, pitch, y, read=read: {"y": x[read]},
            ["x"],
            pull=lambda s, read=read: {"x": np.bincount(read, s["y"], LARGE)},
        )


def test_threads_that_differ_only_along_an_axis_that_the_kernel_ignores(launch):
    source = kernel("const float *x, float *y", "y[i] = x[i] * x[i];")
    case = launch(source, (2, 3), (16, 4), x=uneven(32, 1), y=uneven(32, 2))
    case.check(lambda x, y: {"y": x * x})


def test_shared_memory_read_by_all_by_neighbours_and_by_data(launch):
    source = kernel(
        "const float *x, const int *where, float *y",
        """__shared__ float tile[64];
        tile[t] = x[i];
        __syncthreads();
        y[i] = tile[3] * tile[t] + tile[(t + 1) % 64] * tile[where[i]];""",
    )

    def reference(x, where, y):
        return {"y": x[:, 3:4] * x + np.roll(x, -1, 1) * np.take_along_axis(x, where, 1)}

    shape = (4, 64)
    case = launch(source, *shape, x=uneven(shape, 1), where=integers(shape, 2, 5), y=zeros(shape))
    case.check(reference)


def test_one_of_the_threads_that_store_a_value_gets_the_gradient(launch):
    source = kernel(
        "const float *x, float *by_block, float *by_grid",
        """by_block[blockIdx.x] = sinf(x[blockIdx.x]);
        by_grid[0] = x[0] * x[1];""",
    )
    case = launch(source, 64, 96, x=uneven(64, 1), by_block=uneven(64, 2), by_grid=uneven(1, 3))
    case.check(lambda x, by_block, by_grid: {"by_block": np.sin(x), "by_grid": x[:1] * x[1]})


def test_one_of_the_threads_that_store_to_shared_memory_gets_the_gradient(launch):
    source = kernel(
        "const float *x, float *y",
        """__shared__ float scale[2];
        scale[t % 2] = expf(x[blockIdx.x * 64 + t % 2]);
        __syncthreads();
        y[i] = scale[t / 32] * x[i];""",
    )
    case = launch(source, 3, 64, x=uneven((3, 64), 1), y=zeros((3, 64)))
    case.check(lambda x, y: {"y": np.exp(x[:, :2]).repeat(32, axis=1) * x})


def test_an_atomic_add_through_a_pointer_to_any_kind_of_memory(launch):
    source = kernel(
        "const float *x, float *y",
        """__shared__ float bins[4];
        float own[3] = {1, 2, 3};
        if (t < 4) bins[t] = 0;
        __syncthreads();
        for (int k = 0; k < 5; k++) own[(i + k) % 3] += x[i];
        atomicAdd(t % 2 ? &bins[t / 16] : &y[t / 16], own[i % 3] * x[i]);
        __syncthreads();
        if (t < 4) atomicAdd(&y[t], bins[t] * bins[t]);""",
    )

    def reference(x, y):
        terms = ((1 + np.arange(192) % 3 + 2 * x) * x).reshape(3, 4, 8, 2).sum(axis=2)
        return {"y": y + (terms[..., 0] + terms[..., 1] ** 2).sum(axis=0)}

    launch(source, 3, 64, x=uneven(192, 1), y=uneven(4, 2)).check(reference)


def test_threads_that_returned_early_reach_the_reversed_barriers(launch):
    source = kernel(
        "const float *x, float *y",
        """__shared__ float tile[64];
        float v = x[i];
        for (int k = 0; k < 3; k++) {
            tile[t] = v;
            if (t >= 50 - 17 * k) return;
            __syncthreads();
            v = sinf(v) + tile[63 - t] * tile[t / 2];
            y[i] = v;
            __syncthreads();
        }""",
    )

    def reference(x, y):
        t, v, tile, live = np.arange(64), x, x, np.ones(64, bool)
        for k in range(3):
            tile = np.where(live, v, tile)
            live = t < 50 - 17 * k
            v = np.sin(v) + tile[:, ::-1] * tile[:, t // 2]
            y = np.where(live, v, y)
        return {"y": y}

    launch(source, 3, 64, x=uneven((3, 64), 1), y=uneven((3, 64), 2)).check(reference)


def test_shared_gradients_start_at_zero_in_every_block_and_trip(launch):
    source = kernel(
        "const double *x, int tiles, double *y",
        """extern __shared__ double tile[];
        double sum = 0;
        for (int k = 0; k < tiles; k++) {
            tile[t] = x[k * blockDim.x + t];
            __syncthreads();
            if (t % 3 == 0) sum += tile[t] * tile[0];
            __syncthreads();
        }
        y[i] = sum;""",
    )
    taken = np.arange(32) % 3 == 0
    arguments = {"x": doubles((3, 32), 1), "tiles": 3, "y": np.zeros((600, 32))}
    case = launch(source, 600, 32, shared_bytes=256, **arguments)
    case.check(
        lambda x, tiles, y: {"y": np.tile(taken * (x * x[:, :1]).sum(axis=0), (600, 1))}, ["x"]
    )


def test_a_barrier_that_counts(launch):
    source = kernel(
        "const float *x, float *y",
        """__shared__ float tile[64];
        tile[t] = x[i] * x[i];
        int positive = __syncthreads_count(x[i] > 0);
        y[i] = tile[63 - t] * positive;""",
    )
    case = launch(source, 3, 64, x=uneven((3, 64), 1), y=zeros((3, 64)))
    case.check(lambda x, y: {"y": x[:, ::-1] ** 2 * (x.real > 0).sum(axis=1, keepdims=True)})


# Each shuffle of `v`, and the lane that each lane reads.
SHUFFLES = {
    "__shfl_sync(~0u, v, 5)": LANES * 0 + 5,
    "__shfl_sync(~0u, v, t * t)": LANES * LANES % 32,
    "__shfl_sync(~0u, v, 11, 8)": LANES // 8 * 8 + 3,
    "__shfl_up_sync(~0u, v, 3)": np.where(LANES >= 3, LANES - 3, LANES),
    "__shfl_up_sync(~0u, v, 2, 4)": np.where(LANES % 4 >= 2, LANES - 2, LANES),
    "__shfl_down_sync(~0u, v, 7)": np.where(LANES < 25, LANES + 7, LANES),
    "__shfl_down_sync(~0u, v, 5, 16)": np.where(LANES % 16 < 11, LANES + 5, LANES),
    "__shfl_down_sync(~0u, v, t % 4)": LANES + LANES % 4 * (LANES + LANES % 4 < 32),
    "__shfl_xor_sync(~0u, v, 21)": LANES ^ 21,
    "__shfl_xor_sync(~0u, v, 9, 8)": np.where(LANES & 8, LANES ^ 9, LANES),
}


def test_a_shuffle_returns_the_gradient_to_its_source_lane(launch):
    stores = [f"y[{k * 128} + i] = x[i] * {call};" for k, call in enumerate(SHUFFLES)]
    source = kernel("const float *x, float *y", "\n".join(["float v = expf(x[i]);", *stores]))
    case = launch(source, 2, 64, x=uneven((4, 32), 1), y=zeros((len(SHUFFLES), 4, 32)))
    case.check(lambda x, y: {"y": [x * np.exp(x)[:, lanes] for lanes in SHUFFLES.values()]})


def test_shuffles_among_the_lanes_of_a_mask(launch):
    source = kernel(
        "const float *x, float *y",
        """float v = x[i] * x[i];
        if (t % 2) v = __shfl_down_sync(0xaaaaaaaa, v, 2);
        else if (t % 32 < 16) v = __shfl_sync(0x00005555, v, 6) * v;
        y[i] = v;""",
    )

    def reference(x, y):
        v = x * x
        down = v[:, np.where(LANES < 30, LANES + 2, LANES)]
        return {"y": np.select([LANES % 2 == 1, LANES < 16], [down, v[:, 6:7] * v], v)}

    launch(source, 2, 64, x=uneven((4, 32), 1), y=zeros((4, 32))).check(reference)


def test_shuffles_in_a_loop_whose_length_differs_between_warps(launch):
    source = kernel(
        "const float *x, float *y",
        """float v = x[i];
        if (t / 32 == 3) return;
        for (int k = 0; k < t / 32 + 1; k++) v = sinf(v) + __shfl_xor_sync(~0u, v, 1 << k);
        y[i] = v;""",
    )

    def reference(x, y):
        for k in range(3):
            x = np.sin(x) + x[..., LANES ^ (1 << k)]
            y[:, k] = x[:, k]
        return {"y": y}

    launch(source, 2, 128, x=uneven((2, 4, 32), 1), y=uneven((2, 4, 32), 2)).check(reference)


@pytest.mark.parametrize(
    "claim",
    [
        "int slot = atomicAdd(counter, 1);",
        """int slot = 0;
        for (int seen; (seen = atomicCAS(counter, slot, slot + 1)) != slot;) slot = seen;""",
    ],
    ids=["add", "compare_and_swap"],
)
def test_a_slot_from_a_counter_is_recorded_and_taken_once(launch, claim):
    source = kernel(
        "const float *x, int *counter, int *slots, float *y",
        f"{claim}\nslots[i] = slot;\ny[slot] = x[i] * x[i];",
    )
    n = 64 * 64
    x, seed, exact = uneven(n, 1), uneven(n, 2), uneven(n, 1).astype(np.float64)
    counter, slots = np.zeros(1, np.int32), np.zeros(n, np.int32)
    case = launch(source, 64, 64, x=x, counter=counter, slots=slots, y=zeros(n))
    reverse, forward = case.grad({"y": seed}, ["x"], repeats=2), case.jvp({"x": seed})
    for result in reverse, forward:
        assert_equal(result["counter"], n)
        assert_equal(np.sort(result["slots"]), np.arange(n))
        assert_close(result["y"][result["slots"]], exact * exact)
    assert_close(reverse.gradients["x"], 2 * exact * seed[reverse["slots"]])
    assert_close(forward.tangents["y"][forward["slots"]], 2 * exact * seed)


def test_the_winner_of_an_exchange_is_recorded(launch):
    source = kernel(
        "const float *x, int *taken, int *winner, float *y",
        """if (atomicExch(&taken[t], 1) == 0) {
            winner[t] = i;
            y[t] = sinf(x[i]);
        }""",
    )
    x, seed, flags = uneven(LARGE, 1), uneven(WIDE, 2), np.zeros(WIDE, np.int32)
    case = launch(source, MANY, WIDE, x=x, taken=flags, winner=flags.copy(), y=zeros(WIDE))
    result = case.grad({"y": seed}, ["x"], repeats=2)
    assert_equal(result["winner"] % WIDE, np.arange(WIDE))
    expected = np.bincount(result["winner"], seed, LARGE) * np.cos(x.astype(np.float64))
    assert_close(result.gradients["x"], expected)
    result = case.jvp({"x": x})
    won = x[result["winner"]].astype(np.float64)
    assert_close(result.tangents["y"], np.cos(won) * won)


def test_a_float_atomic_adds_once_however_often_the_gradient_is_taken(launch):
    source = kernel("const double *x, double *sums", "atomicAdd(&sums[i % 3], x[i] * x[i]);")
    x, bins = doubles(LARGE, 1), np.arange(LARGE) % 3
    launch(source, MANY, WIDE, x=x, sums=doubles(3, 2)).check(
        lambda x, sums: {"sums": sums + [(x[k::3] ** 2).sum() for k in range(3)]},
        pull=lambda s: {"x": 2 * x * s["sums"][bins], "sums": s["sums"]},
    )


@pytest.mark.parametrize("static_floats", [1, 12_000])
def test_a_kernel_that_takes_all_shared_memory_has_derivatives(launch, device, static_floats):
    source = kernel(
        "const float *x, int n, float *y",
        f"""__shared__ float fixed[{static_floats}];
        extern __shared__ float rest[];
        for (int k = t; k < n; k += blockDim.x) rest[k] = sinf(x[blockIdx.x * n + k]);
        for (int k = t; k < {static_floats}; k += blockDim.x) fixed[k] = x[blockIdx.x * n + k];
        __syncthreads();
        for (int k = t; k < n; k += blockDim.x)
            y[blockIdx.x * n + k] = rest[n - 1 - k] * fixed[k % {static_floats}];""",
    )
    limit = min(device.limit(Limit.SHARED_BYTES), 227 * 1024)
    n = limit // 4 - max(static_floats, 4)
    x, wrapped = uneven((3, n), 1), np.arange(n) % static_floats

    def pull(seeds):
        exact, seed = x.astype(np.float64), seeds["y"]
        through_fixed = [np.bincount(wrapped, row, n) for row in seed * np.sin(exact)[:, ::-1]]
        return {"x": np.cos(exact) * (seed * exact[:, wrapped])[:, ::-1] + through_fixed}

    case = launch(source, 3, 256, x=x, n=n, y=zeros((3, n)), shared_bytes=4 * n)
    case.check(lambda x, n, y: {"y": np.sin(x)[:, ::-1] * x[:, wrapped]}, ["x"], 5e-5, pull)


def test_a_block_of_1024_threads_that_needs_many_registers(launch):
    count = 40
    steps = [f"float v{k} = sinf(x[i] * {k + 1} / {count});" for k in range(count)]
    terms = " + ".join(f"v{k} * tile[(t + {k}) % 1024]" for k in range(count))
    source = kernel(
        "const float *x, float *y",
        "\n".join(["__shared__ float tile[1024];", *steps, "tile[t] = x[i];", "__syncthreads();"])
        + f"\ny[i] = {terms};",
    )
    x = uneven((2, 1024), 1)
    exact, rates = x.astype(np.float64), [(k, (k + 1) / count) for k in range(count)]

    def reference(x, y):
        return {"y": sum(np.sin(x * rate) * np.roll(x, -k, 1) for k, rate in rates)}

    def pull(seeds):
        own = sum(rate * np.cos(exact * rate) * np.roll(exact, -k, 1) for k, rate in rates)
        read = sum(np.roll(seeds["y"] * np.sin(exact * rate), k, 1) for k, rate in rates)
        return {"x": own * seeds["y"] + read}

    launch(source, 2, 1024, x=x, y=zeros((2, 1024))).check(reference, ["x"], pull=pull)


UNSET_ELSEWHERE = {
    "cu": kernel(
        "const float *x, int *count, float *y",
        """int first;
        if (t == 0) first = atomicAdd(count, 32);
        y[__shfl_sync(~0u, first, 0) + t] = x[t];""",
    ),
    "cl": """kernel void k(global const float *x, global int *count, global float *y) {
        int t = get_local_id(0), first;
        if (t == 0) first = atomic_add(count, 32);
        y[work_group_broadcast(first, 0) + t] = x[t];
    }""",
    "metal": """#include <metal_stdlib>
    using namespace metal;
    kernel void k(device const float *x, device atomic_int *count, device float *y,
                  uint t [[thread_index_in_threadgroup]]) {
        int first;
        if (t == 0) first = atomic_fetch_add_explicit(count, 32, memory_order_relaxed);
        y[simd_broadcast(first, 0) + t] = x[t];
    }""",
}


@pytest.mark.parametrize("language", UNSET_ELSEWHERE)
def test_a_leader_alone_sets_what_it_broadcasts(launch, tmp_path, language):
    """The other lanes pass an unset variable, which does not show that they take the branch."""
    (path := tmp_path / f"leader.{language}").write_text(UNSET_ELSEWHERE[language])
    case = launch(path, 1, 32, x=uneven(32), count=np.array([5], np.int32), y=zeros(37))
    case.check(lambda x, count, y: {"count": count + 32, "y": np.append(y[:5], x)})
    assert "grad on" in case.examine()


@pytest.mark.parametrize(
    "unused",
    [
        "int n = 0; if (t == 0) n = atomicAdd(count, 1) + 2; int half = 2 * t / n;",
        "unsigned n = 0; if (t == 0) { atomicAdd(count, 1); n = 7; } int half = t % n;",
        """bool unset; int half = [](bool use, bool flag) { return use && flag; }(false, unset);
        if (t == 0) atomicAdd(count, 1);""",
    ],
    ids=["quotient", "remainder", "bool"],
)
def test_a_meaningless_value_that_is_dropped_changes_no_path(launch, unused):
    source = kernel("int *count, float *y", unused + "if (t == 0) y[half] = 3;")
    result = launch(source, 1, 32, count=np.zeros(1, np.int32), y=zeros(2)).run()
    assert_equal(result["count"], 1)
    assert_equal(result["y"], [3, 0])
