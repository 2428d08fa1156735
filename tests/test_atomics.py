"""Compare-and-swap loops, atomics on a float's bits, atomic products, and loops that wait."""

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, kernel, uneven
from tests.support.compare import integers, zeros

CELLS, GRID, BLOCK = 7, 6, 32
COUNT = GRID * BLOCK

# Each makes `*p = OP(*p, v)` atomic in another way.
SPELLINGS = """
__device__ float guide(float *p, float v) {
    int *bits = (int *)p, old = *bits, assumed;
    do {
        assumed = old;
        old = atomicCAS(bits, assumed, __float_as_int(OP(__int_as_float(assumed), v)));
    } while (assumed != old);
    return __int_as_float(old);
}
__device__ void endless(float *p, float v) {
    unsigned seen = *(volatile unsigned *)p;
    while (true) {
        float next = OP(__uint_as_float(seen), v);
        unsigned got = atomicCAS((unsigned *)p, seen, __float_as_uint(next));
        if (got == seen) break;
        seen = got;
    }
}
__device__ void reloading(float *p, float v) {
    float old;
    do old = *(volatile float *)p;
    while (old !=
           __int_as_float(atomicCAS((int *)p, __float_as_int(old), __float_as_int(OP(old, v)))));
}
__device__ void guessing(float *p, float v) {
    union { float number; int bits; } old, next;
    old.bits = 0;
    for (bool done = false; !done;) {
        next.number = OP(old.number, v);
        int got = atomicCAS((int *)p, old.bits, next.bits);
        done = got == old.bits;
        old.bits = got;
    }
}
__device__ void thrifty(float *p, float v) {
    for (float old = *p;;) {
        float next = OP(old, v);
        if (next == old) return;
        int got = atomicCAS((int *)p, __float_as_int(old), __float_as_int(next));
        if (got == __float_as_int(old)) return;
        old = __int_as_float(got);
    }
}
__global__ void scatter(const float *x, const int *cell, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i % 5 == 0) guide(y + cell[i], x[i]);
    if (i % 5 == 1) endless(y + cell[i], x[i]);
    if (i % 5 == 2) reloading(y + cell[i], x[i]);
    if (i % 5 == 3) guessing(y + cell[i], x[i]);
    if (i % 5 == 4) thrifty(y + cell[i], x[i]);
}"""

EARLY_TESTS = """
__device__ void test_before(float *p, float v) {
    if (*p >= v) return;
    int old = *(int *)p, assumed;
    do {
        assumed = old;
        if (__int_as_float(assumed) >= v) break;
        old = atomicCAS((int *)p, assumed, __float_as_int(v));
    } while (assumed != old);
}
__device__ void test_in_head(float *p, float v) {
    int seen = __float_as_int(*p);
    while (v > __int_as_float(seen)) {
        int old = seen;
        if ((seen = atomicCAS((int *)p, old, __float_as_int(v))) == old) break;
    }
}
__device__ void test_only(float *p, float v) {
    float old = *p;
    while (old < v)
        old = __int_as_float(atomicCAS((int *)p, __float_as_int(old), __float_as_int(v)));
}
__device__ float by_sign(float *p, float v) {
    return v >= 0 ? __int_as_float(atomicMax((int *)p, __float_as_int(v)))
                  : __uint_as_float(atomicMin((unsigned *)p, __float_as_uint(v)));
}
__global__ void scatter(const float *x, const int *cell, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i % 5 == 0) test_before(y + cell[i], x[i]);
    if (i % 5 == 1) test_in_head(y + cell[i], x[i]);
    if (i % 5 == 2) test_only(y + cell[i], x[i]);
    if (i % 5 == 3) by_sign(y + cell[i], x[i]);
    if (i % 5 == 4) {
        int old;
        do old = __float_as_int(y[cell[i]]);
        while (x[i] > __int_as_float(old) &&
               atomicCAS((int *)&y[cell[i]], old, __float_as_int(x[i])) != old);
    }
}"""

UPDATE = """
template <class F> __device__ float update(float *p, F f) {
    int old = *(int *)p, assumed;
    do {
        assumed = old;
        old = atomicCAS((int *)p, assumed, __float_as_int(f(__int_as_float(assumed))));
    } while (assumed != old);
    return __int_as_float(old);
}
__device__ float multiply(float *p, float v) { return update(p, [=](float c) { return c * v; }); }
"""


def largest(values):
    return values[np.argmax(values.real)]


def smallest(values):
    return values[np.argmin(values.real)]


def scattered(reduce):
    def reference(x, cell, y):
        return {"y": np.array([reduce(np.append(y[c], x[cell == c])) for c in range(len(y))])}

    return reference


def scatter(launch, source, x=None, y=None):
    """The last cell takes no operand."""
    x = uneven(COUNT, 1, 0.5, 1.5) * np.sign(uneven(COUNT, 2)) if x is None else x
    y = uneven(CELLS, 3, -2, 2) if y is None else y
    return launch(source, GRID, BLOCK, x=x, cell=integers(COUNT, 4, CELLS - 1), y=y)


def spelled(operation):
    return f"#define OP(a, b) ({operation})\n{SPELLINGS}"


@pytest.mark.parametrize(
    ("operation", "reduce"),
    [
        ("a + b", np.sum),
        ("a - b", lambda values: values[0] - values[1:].sum()),
        ("b * a", np.prod),
        ("fmaxf(a, b)", largest),
        ("a < b ? a : b", smallest),
    ],
)
def test_swap_loops(launch, operation, reduce):
    scatter(launch, spelled(operation)).check(scattered(reduce))


@pytest.mark.parametrize("choice", ["(v > 0)", "(cell[i] % 3)"])
def test_swap_loop_whose_exit_decides_a_later_branch(launch, choice):
    text = f"""const int choice = {choice};
        if (i % 4) {{
            update(y + cell[i], [=](float c) {{ return fmaxf(v, c); }});
            switch (choice) {{
                case 0: z[i] = v * v; break;
                default: z[i] = 3 * v;
                case 2: z[i] += sinf(v);
            }}
        }}"""
    source = UPDATE + kernel(
        "const float *x, const int *cell, float *y, float *z", f"float v = x[i]; {text}"
    )
    x, cell = uneven(COUNT, 1, -2, 2), integers(COUNT, 4, CELLS - 1)
    chosen, takes_part = (x > 0 if "v" in choice else cell % 3), np.arange(COUNT) % 4 != 0

    def reference(x, cell, y, z):
        new = np.select([chosen == 0, chosen == 2], [x * x, z + np.sin(x)], 3 * x + np.sin(x))
        peaks = scattered(largest)(x[takes_part], cell[takes_part], y)
        return {**peaks, "z": np.where(takes_part, new, z)}

    y, z = uneven(CELLS, 3, -2, 2), uneven(COUNT, 5)
    launch(source, GRID, BLOCK, x=x, cell=cell, y=y, z=z).check(reference)


@pytest.mark.parametrize("shift", [0, -5])
def test_maxima_with_early_tests(launch, shift):
    x, y = uneven(COUNT, 1) + shift, uneven(CELLS, 2, -2, 2) + shift
    scatter(launch, EARLY_TESTS, x, y).check(scattered(largest))


def test_tied_winners_share_one_seed(launch):
    x, y = integers(COUNT, 1, 3).astype(np.float32), np.arange(CELLS, dtype=np.float32) % 4
    case, seed = scatter(launch, EARLY_TESTS, x, y), uneven(CELLS, 2)
    result, cell = case.grad({"y": seed}, ["x", "y"]), case.arguments["cell"]
    dx, dy = result.gradients["x"], result.gradients["y"]
    assert_close(np.bincount(cell, dx, CELLS) + dy, seed, 1e-6)
    assert not dx[x != result["y"][cell]].any() and not dy[y != result["y"]].any()
    assert_close(case.jvp({"x": 1.0, "y": 1.0}).tangents["y"], 1.0)


def test_a_maximum_that_keeps_nan_still_does(launch):
    x = uneven(COUNT, 1)
    x[5] = np.nan
    source = f"""{UPDATE}
    __global__ void scatter(const float *x, const int *cell, float *y) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        float v = x[i];
        update(y + cell[i], [=](float c) {{ return v != v || v > c ? v : c; }});
    }}"""
    case = scatter(launch, source, x)
    assert_equal(case.run()["y"], scattered(np.max)(**case.arguments)["y"])


def test_double_cells(launch):
    source = """__global__ void scatter(const double *x, const int *cell, double *y) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        unsigned long long *p = (unsigned long long *)(y + cell[i]), old = *p, assumed;
        do {
            assumed = old;
            old = atomicCAS(p, assumed, __double_as_longlong(x[i] * __longlong_as_double(assumed)));
        } while (assumed != old);
    }"""
    x, y = uneven(COUNT, 1, 0.5, 1.5, np.float64), uneven(CELLS, 2, dtype=np.float64)
    scatter(launch, source, x, y).check(scattered(np.prod))


def test_products_with_zeros(launch):
    case = scatter(launch, spelled("a * b"))
    x, cell, y = case.arguments.values()
    x[np.flatnonzero(cell == 0)[:1]] = x[np.flatnonzero(cell == 1)[:2]] = 0
    y[2] = y[3] = x[np.flatnonzero(cell == 3)[0]] = 0
    x[cell == 4] = 1
    case.check(scattered(np.prod))


def test_shared_cells_over_several_phases(launch):
    source = f"""{UPDATE}
    __global__ void phases(const float *x, float *y, int rounds) {{
        __shared__ float product[4], top;
        int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
        float v = x[i];
        for (int round = 0; round < rounds; round++) {{
            if (t < 4) product[t] = v;
            if (t == 0) top = -9;
            __syncthreads();
            multiply(&product[t % 4], v);
            update(&top, [=](float c) {{ return fmaxf(c, v); }});
            __syncthreads();
            v = v / top + 0.5f * sinf(product[(t + 1) % 4]);
            __syncthreads();
        }}
        y[i] = v;
    }}"""

    def reference(x, y, rounds):
        v = x.reshape(GRID, 3, 4)
        for _ in range(rounds):
            top = np.array([largest(block.ravel()) for block in v])[:, None, None]
            v = v / top + 0.5 * np.sin(np.roll(v[:, 0] * v.prod(1), -1, 1))[:, None]
        return {"y": v.ravel()}

    x = uneven(GRID * 12, 1, -1, 1.5)
    x[[5, 18, 22]] = 0
    launch(source, GRID, 12, x=x, y=zeros(x.shape), rounds=3).check(reference)


def statement(text):
    return f"""{UPDATE}
    __global__ void scatter(const float *x, int *cell, float *y) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        float v = x[i];
        {text}
    }}"""


def test_another_swap_loop_runs_and_is_refused(launch):
    text = "update(y + cell[i], [=](float c) { return fminf(c + fabsf(v), 30.f); });"
    case = scatter(launch, statement(text))
    capped = scattered(lambda values: min(values[0] + abs(values[1:]).sum(), 30))
    assert_close(case.run()["y"], capped(**case.arguments)["y"])
    with case.refuses(Status.UNSUPPORTED, "compare-and-swap", at="atomicCAS"):
        case.grad({"y": 1.0}, ["x"])


@pytest.mark.parametrize(
    ("text", "word", "at"),
    [
        ("y[6] = multiply(y, v);", "product", "atomicCAS"),
        ("y[0] = v; __threadfence();", "fence", "__threadfence"),
        ("while (atomicAdd(cell, 0) < 9); y[0] = v;", "waits", "while (atomicAdd"),
        ("while (*(volatile int *)cell < 9); y[0] = v;", "waits", "volatile"),
        (
            "for (bool done = false; !done;) if (!atomicExch(cell, 1)) "
            "{ y[0] += v; done = true; atomicExch(cell, 0); }",
            "waits",
            "atomicExch",
        ),
    ],
)
def test_refusals(launch, text, word, at):
    case = scatter(launch, statement(text))
    with case.refuses(Status.UNSUPPORTED, word, at=at):
        case.grad({"y": 1.0}, ["x"])
    with case.refuses(Status.UNSUPPORTED, word, at=at):
        case.jvp({"x": 1.0})


def test_work_queues_and_hash_tables_do_not_wait(launch):
    source = """__global__ void work(const float *x, int *next, int *keys, float *y, int n) {
        for (int i; (i = atomicAdd(next, 1)) < n;) {
            int key = i % 9, slot = key % 3;
            for (int old; (old = atomicCAS(keys + slot, -1, key)) != -1 && old != key;)
                slot = (slot + 1) % 16;
            y[i] = x[i] * x[i] * (slot < 16);
        }
    }"""
    x, counter, keys = uneven(300), np.zeros(1, np.int32), np.full(16, -1, np.int32)
    case = launch(source, GRID, BLOCK, x=x, next=counter, keys=keys, y=zeros(300), n=300)
    case.check(lambda x, **_: {"y": x * x}, ["x"])


def test_a_global_product_beside_a_sum_in_a_large_grid(launch):
    source = f"""{UPDATE}
    __global__ void both(const float *x, float *totals, float *own, float *y) {{
        int block = blockIdx.y * gridDim.x + blockIdx.x, t = threadIdx.y * 4 + threadIdx.x;
        float v = x[8 * block + t];
        multiply(totals, v);
        atomicAdd(totals + 1, v);
        if (t == 0) own[block] = v;
        __syncthreads();
        multiply(own + block, v);
        __syncthreads();
        if (t == 1) y[block] = sinf(own[block]);
    }}"""

    def reference(x, totals, own, y):
        own = x[::8] * x.reshape(-1, 8).prod(1)
        totals = np.array([totals[0] * x.prod(), totals[1] + x.sum()])
        return {"totals": totals, "own": own, "y": np.sin(own)}

    x = np.exp(uneven(8 * 150, 1, -0.1, 0.1)) * np.sign(uneven(8 * 150, 2))
    arguments = {"x": x, "totals": uneven(2, 3), "own": uneven(150, 4), "y": zeros(150)}
    launch(source, (10, 15), (4, 2), **arguments).check(reference, tolerance=5e-5)


def test_adding_to_a_product_is_a_fault(launch):
    text = "multiply(y + blockIdx.x, v); __syncthreads(); atomicAdd(y + blockIdx.x, v);"
    case = scatter(launch, statement(text))
    with case.refuses(Status.KERNEL_FAULT, "multiplied atomically", at="atomicAdd"):
        case.grad({"y": 1.0}, ["x"])


def test_a_lock_runs_and_a_wait_does_not_hang_the_cpu(launch, device):
    text = """for (bool done = false; !done;) if (atomicCAS(cell + 200, 0, 1) == 0) {
        *(volatile float *)y += 1; __threadfence(); atomicExch(cell + 200, 0); done = true; }"""
    arguments = {"x": zeros(COUNT), "cell": np.zeros(201, np.int32), "y": zeros(1)}
    assert_equal(launch(statement(text), GRID, BLOCK, **arguments).run()["y"], COUNT)
    if device.kind == "cpu":
        text = "atomicAdd(cell, 1); while (*(volatile int *)cell < 192);"
        case = launch(statement(text), GRID, BLOCK, **arguments)
        with case.refuses(Status.UNSUPPORTED, "waits", at="volatile"):
            case.run()


@pytest.mark.parametrize("cell", ["&own[t % 4]", "&y[4 * blockIdx.x + t % 4]"])
def test_a_maximum_that_is_then_added_to_keeps_its_winner(launch, cell):
    body = f"""__shared__ float own[4];
        if (t < 4) own[t] = y[4 * blockIdx.x + t];
        float *cell = {cell};
        __syncthreads();
        atomicMax((int *)cell, __float_as_int(2 + x[i] * x[i]));
        __syncthreads();
        atomicAdd(cell, sinf(x[i]));
        __syncthreads();
        if (t < 4) y[4 * blockIdx.x + t] = *cell;"""
    case = launch(
        kernel("const float *x, float *y", body), 3, 64, x=uneven((3, 16, 4)), y=zeros((3, 4))
    )

    def reference(x, **_):
        winners = np.take_along_axis(x, np.abs(x.real).argmax(1)[:, None], 1)[:, 0]
        return {"y": 2 + winners**2 + np.sin(x).sum(1)}

    case.check(reference, ["x"])
