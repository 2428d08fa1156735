"""Kernels in OpenCL C: their arguments, vectors, work-item functions, and what is refused."""

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, integers, uneven, zeros
from tests.support.shell import Shell

REVERSE = """kernel void reverse(global const float *x, local float *tile, local int *order,
                                 global float *y) {
    int t = get_local_id(0), n = get_local_size(0);
    tile[t] = sin(x[get_global_id(0)]);
    order[t] = n - 1 - t;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = tile[order[t]] * tile[t];
}"""


@pytest.fixture
def opencl(launch, tmp_path):
    def make(source, grid, block, /, **arguments):
        path = tmp_path / "kernel.cl"
        path.write_text(source)
        return launch(path, grid, block, **arguments)

    return make


def reversed_products(x):
    tile = np.sin(x).reshape(2, -1)
    return tile * tile[:, ::-1]


def test_local_pointers_take_their_sizes(opencl):
    case = opencl(REVERSE, 2, 8, x=uneven(16), tile=32, order=32, y=zeros(16))
    case.check(lambda x, tile, order, y: {"y": reversed_products(x)})
    case.arguments["tile"] = 1 << 30
    with case.refuses(Status.BAD_ARGUMENT, "shared memory"):
        case.run()
    case.arguments["tile"], case.launch_options["checked"] = 28, 1
    with case.refuses(Status.KERNEL_FAULT, "tile", at="tile[t] = sin"):
        case.run()


def test_local_pointers_on_the_command_line(command, tmp_path):
    (tmp_path / "k.cl").write_text(REVERSE)
    shell, x = Shell(command, tmp_path, tmp_path), uneven(16)
    line = "run k.cl --device cpu --grid 2 --block 8 x={x} y={x} tile=shared:32 --out {out}"
    assert_close(shell(f"{line} order=shared:32", x=x).results()["y"], reversed_products(x))
    shell(line, x=x).assert_refused(1, "order=shared:BYTES")
    shell(f"{line} order=32", x=x).assert_refused(1, "order=shared:BYTES")


def test_vectors_structs_and_constants_as_arguments(opencl):
    source = """typedef struct { int n; float2 shift; } Settings;
    constant float weights[2] = {2, 3};
    inline float3 twice(float3 v) { return v * weights[get_global_id(0) % 2]; }
    kernel void other(global float *y) { y[0] = 1; }
    kernel void k(global const float3 *x, float3 scale, Settings s, global float3 *y) {
        size_t i = get_global_id(0);
        if (i < s.n)
            y[i] = twice(x[i].zyx * scale + (float3)(s.shift, printf("%f", scale.x)));
    }"""
    numbers = {"scale.x": 0.5, "scale.y": 2.0, "scale.z": 3.0, "s.shift.x": 0.1, "s.shift.y": 0.2}
    arrays = {"x": uneven((6, 4)), "y": uneven((6, 4), seed=1)}

    def reference(x, y, **given):
        a, b, c, d, e = (given[name] for name in numbers)
        moved = (x[:, 2::-1] * np.array([a, b, c]) + np.array([d, e, 0])) * ([[2], [3]] * 3)
        return {"y": np.concatenate([moved, y[:, 3:]], 1)}  # the padding stays

    opencl(source, 1, 8, kernel_name="k", **arrays, **numbers, **{"s.n": 6}).check(reference)


def test_work_items_store_to_components_of_one_vector(opencl):
    source = """kernel void k(global const float *x, global float4 *y) {
        int i = get_local_id(0), role = get_group_id(0);
        if (role == 0) y[i].x = x[i];
        if (role == 1) y[i].wy = (float2)(2, 3) * x[i];
        if (role == 2) y[i][get_num_groups(0) - 1] = x[i] * x[i];
    }"""
    case = opencl(source, 3, 4, x=uneven(4), y=uneven((4, 4)))
    case.check(lambda x, y: {"y": np.stack([x, 3 * x, x * x, 2 * x], 1)})


def test_a_loop_over_the_grid_needs_no_tape(opencl):
    source = """kernel void k(global const float *x, global float *y, int n) {
        for (int i = get_global_id(0); i < n; i += get_global_size(0))
            y[i] = sin(x[i]);
    }"""
    case = opencl(source, 2, 8, x=uneven(50), y=zeros(50), n=50)
    assert case.check(lambda x, y, n: {"y": np.sin(x)}, ["x"]).workspace_bytes == 0


def test_places_in_the_launch(opencl):
    source = """kernel void k(global int8 *y) {
        y[get_global_linear_id()] = (int8)(
            get_global_id(1), get_local_linear_id(), get_global_size(get_work_dim() - 1),
            get_local_size(5), get_sub_group_id(), get_sub_group_local_id(), get_sub_group_size(),
            get_num_sub_groups());
    }"""
    y = opencl(source, (1, 2), (8, 5), y=np.zeros((80, 8), np.int32)).run()["y"]
    i = np.arange(80)
    t = i % 40
    columns = np.broadcast_arrays(i // 8, t, 10, 1, t // 32, t % 32, np.where(t < 32, 32, 8), 2)
    assert_equal(y, np.stack(columns, 1))


def test_sub_groups_and_work_groups(opencl):
    source = """kernel void k(global const float *x, global float8 *y) {
        float v = x[get_global_id(0)];
        y[get_global_id(0)] = (float8)(
            sub_group_reduce_add(v), sub_group_reduce_max(v), sub_group_scan_exclusive_add(v),
            sub_group_shuffle_xor(v, 3), work_group_reduce_min(v), work_group_broadcast(v, 35),
            work_group_scan_inclusive_add(v), v * work_group_reduce_max((int)get_local_id(0) - 50));
    }"""

    def reference(x, y):
        def by_sub_group(f):
            return np.concatenate([f(part) + 0 * part for part in (x[:32], x[32:])])

        columns = [
            by_sub_group(np.sum),
            by_sub_group(lambda part: part[part.real.argmax()]),
            by_sub_group(np.cumsum) - x,
            x[np.arange(40) ^ 3],
            x[x.real.argmin()],
            x[35],
            np.cumsum(x),
            x * -11,
        ]
        return {"y": np.stack(np.broadcast_arrays(*columns), 1)}

    opencl(source, 1, 40, x=uneven(40), y=zeros((40, 8))).check(reference, ["x"])


def test_atomics_copies_and_halves(opencl):
    source = """void add(volatile global float *place, float x) {
        union { uint bits; float number; } old, sum;
        do {
            old.number = *place;
            sum.number = old.number + x;
        } while (atomic_cmpxchg((volatile global uint *)place, old.bits, sum.bits) != old.bits);
    }
    kernel void k(global const float *x, global const half *h, global const int *bin,
                  global float *sums, global atomic_float *total, global int *counts) {
        local float tile[16];
        event_t copied = async_work_group_strided_copy(tile, x, 16, 2, 0);
        wait_group_events(1, &copied);
        int t = get_local_id(0);
        add(&sums[bin[t]], tile[t] * vload_half(t, h));
        atomic_fetch_add_explicit(total, tile[15 - t], memory_order_relaxed);
        int seen = atomic_inc(&counts[bin[t]]) + 99;
        atomic_compare_exchange_strong_explicit((global atomic_int *)counts, &seen, 0,
                                                memory_order_relaxed, memory_order_relaxed);
    }"""
    bins, h = integers(16, seed=1, below=3), uneven(16, dtype=np.float16)
    arrays = {"sums": uneven(3), "total": uneven(1), "counts": np.zeros(3, np.int32)}
    chosen = bins == np.arange(3)[:, None]

    def reference(x, sums, total, **_):
        tile = x[::2]
        return {
            "sums": sums + chosen @ (tile * h),
            "total": total + tile.sum(),
            "counts": chosen.sum(1),
        }

    opencl(source, 1, 16, x=uneven(32), h=h, bin=bins, **arrays).check(reference, ["x", "sums"])


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("kernel void k(read_only image2d_t image) {}", Status.UNSUPPORTED, "'image' is an image"),
        (
            "kernel __attribute__((intel_reqd_sub_group_size(16))) void k() {}",
            Status.UNSUPPORTED,
            "sub-groups of 16",
        ),
        (
            "kernel __attribute__((reqd_work_group_size(8, 1, 1))) void k() {}",
            Status.KERNEL_FAULT,
            "reqd_work_group_size",
        ),
        (
            "__attribute__((overloadable)) int f(int); kernel void k() { f(get_local_id(0)); }",
            Status.UNSUPPORTED,
            "'f' has no body",
        ),
        ("kernel void k() { local int *p = (global int *)8; }", Status.BAD_SOURCE, "address space"),
    ],
    ids=["image", "sub_group_size", "work_group_size", "undefined", "address_space"],
)
def test_refusals(opencl, line, status, words):
    case = opencl(f"\n{line}", 1, 4)
    with case.refuses(status, words, at=line):
        case.run()
