"""Stencils whose gradients are gathered: against NumPy, with evidence of which path was taken."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.support import assert_close, uneven, zeros
from tests.support.passes import watch

HEADER = """
__device__ float at(const float *u, int x, int y, int nx, int ny) {
    return x < 0 || x >= nx || y < 0 || y >= ny ? 0.0f : u[(size_t)y * nx + x];
}
__global__ void kernel(const float *u, const float *c, float *v, int nx, int ny) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int i = y * nx + x;
"""
CROSS = "c[i] * (u[i - 1] + 2 * u[i + 1] + 3 * u[i - nx] + 4 * u[i + nx]) + u[i] * u[i]"
INSIDE = "if (x >= nx || y >= ny) return;"


def cross(u, c, mode="constant"):
    p = np.pad(u, 1, mode)
    return c * (p[1:-1, :-2] + 2 * p[1:-1, 2:] + 3 * p[:-2, 1:-1] + 4 * p[2:, 1:-1]) + u * u


def interior(u, c, margin=1):
    mask = np.zeros(u.shape)
    mask[margin:-margin, margin:-margin] = 1
    return mask * cross(u, c)


def around(west, east, north, south):
    return f"""{INSIDE} int w = {west}, e = {east}, n = {north}, s = {south};
    v[i] = c[i] * (u[y * nx + w] + 2 * u[y * nx + e] + 3 * u[n * nx + x] + 4 * u[s * nx + x])
        + u[i] * u[i];"""


def box(u, c, mode="constant"):
    p, (ny, nx) = np.pad(u, 1, mode), u.shape
    return c * sum((3 * j + k) * p[j : j + ny, k : k + nx] for j in range(3) for k in range(3))


def flat_neighbours(u, c):
    p = np.pad(u.ravel(), 1)
    return c * (p[:-2] * p[2:]).reshape(u.shape)


SPELLINGS = {
    "equalities": (
        INSIDE + "if (x == 0 || x == nx - 1 || y == 0 || y == ny - 1) { v[i] = 0; return; }"
        f"v[i] = {CROSS};",
        interior,
    ),
    "inequalities": (f"if (x > 0 && x < nx - 1 && y > 0 && y < ny - 1) v[i] = {CROSS};", interior),
    "early_return": (
        f"if (x < 1 || y < 1 || x + 1 >= nx || y + 1 >= ny) return; v[i] = {CROSS};",
        interior,
    ),
    "unsigned_range": (f"if (x - 1u < nx - 2u && y - 1u < ny - 2u) v[i] = {CROSS};", interior),
    "two_layers": (
        INSIDE + "if (x != 1 && x != 0 && x != nx - 2 && x != nx - 1 && y > 1 && y < ny - 2)"
        f"v[i] = {CROSS};",
        lambda u, c: interior(u, c, 2),
    ),
    "conditional_neighbours": (
        INSIDE + "float w = x > 0 ? u[i - 1] : 0, e = x < nx - 1 ? u[i + 1] : 0;"
        "float n = y ? u[i - nx] : 0, s = y != ny - 1 ? u[i + nx] : 0;"
        "v[i] = c[i] * (w + 2 * e + 3 * n + 4 * s) + u[i] * u[i];",
        cross,
    ),
    "helper_in_loops": (
        INSIDE + "float s = 0; for (int j = 0; j < 3; j++) for (int k = 0; k < 3; k++)"
        "s += (3 * j + k) * at(u, x + k - 1, y + j - 1, nx, ny); v[i] = c[i] * s;",
        box,
    ),
    "unsigned_index": (
        "unsigned j = i; if (x && y && x < nx - 1 && y < ny - 1)"
        f"v[j] = {CROSS.replace('[i', '[j')};",
        interior,
    ),
    "clamped": (
        around("max(x - 1, 0)", "min(x + 1, nx - 1)", "max(y - 1, 0)", "min(y + 1, ny - 1)"),
        lambda u, c: cross(u, c, "edge"),
    ),
    "clamped_window": (
        INSIDE + "float s = 0; for (int j = 0; j < 3; j++) for (int k = 0; k < 3; k++) s += "
        "(3 * j + k) * u[min(max(y + j - 1, 0), ny - 1) * nx + max(min(x + k - 1, nx - 1), 0)];"
        "v[i] = c[i] * s;",
        lambda u, c: box(u, c, "edge"),
    ),
    "mirrored": (
        around(
            "x ? x - 1 : 1",
            "x < nx - 1 ? x + 1 : nx - 2",
            "y ? y - 1 : y + 1",
            "y == ny - 1 ? y - 1 : y + 1",
        ),
        lambda u, c: cross(u, c, "reflect"),
    ),
    "periodic": (
        around("(x + nx - 1) % nx", "(x + 1) % nx", "(y - 1 + ny) % ny", "(y + 1) % ny"),
        lambda u, c: cross(u, c, "wrap"),
    ),
    "periodic_by_choice": (
        around(
            "x == 0 ? nx - 1 : x - 1",
            "x + 1 < nx ? x + 1 : 0",
            "y > 0 ? y - 1 : ny - 1",
            "y == ny - 1 ? 0 : y + 1",
        ),
        lambda u, c: cross(u, c, "wrap"),
    ),
    "raw_indices": (
        INSIDE + "if (x > 0) v[i] = c[i] * u[i - 1] * u[i] * (threadIdx.x + 16 * blockIdx.x);",
        lambda u, c: c * np.pad(u, ((0, 0), (1, 0)))[:, :-1] * u * np.arange(u.shape[1]),
    ),
}


@dataclass
class Path:
    """What the backward kernel does for the gradient of u."""

    atomics: int
    stores: int


def check(case, reference, name="v", wrt=("u", "c")):
    """Compares the gradients with NumPy's."""
    dump = watch(case, "differentiate")
    seed = uneven(case.arguments[name].shape, seed=5)
    gathered = case.grad({name: seed}, wrt, repeats=2).gradients
    lines = dump.read_text().splitlines()
    for key in wrt:
        assert_close(gathered[key], slopes(case, reference, key, seed))
    accesses = [line for line in lines if "d_u," in line]
    return Path(*(sum(word in line for line in accesses) for word in ("atomic", "store")))


def slopes(case, reference, key, seed):
    """By the complex step."""
    arrays = {name: case.arguments[name].astype(np.complex128) for name in ("u", "c")}
    result = np.zeros(arrays[key].shape)
    for index in np.ndindex(result.shape):
        arrays[key][index] += 1e-30j
        result[index] = np.sum(reference(**arrays).imag * seed) * 1e30
        arrays[key][index] -= 1e-30j
    return result


def plane(launch, body, nx=37, ny=11, block=(16, 4), grid=None):
    u, c = uneven((ny, nx), seed=1), uneven((ny, nx), seed=2)
    grid = grid or (-(-nx // block[0]), -(-ny // block[1]))
    return launch(HEADER + body + "}", grid, block, u=u, c=c, v=zeros((ny, nx)), nx=nx, ny=ny)


def line(launch, body, n, u_shape, c_shape=None, blocks=None):
    source = f"""__global__ void kernel(const float *u, const float *c, float *v, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        {body}
    }}"""
    u, c = uneven(u_shape, seed=1), uneven(c_shape or n, seed=2)
    return launch(source, blocks or -(-n // 32), 32, u=u, c=c, v=zeros(n), n=n)


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(launch, name):
    body, reference = SPELLINGS[name]
    assert check(plane(launch, body), reference) == Path(atomics=0, stores=1)


@pytest.mark.parametrize("name", ["equalities", "clamped"])
def test_switched_off(launch, name):
    body, reference = SPELLINGS[name]
    case = plane(launch, body)
    case.launch_options = {"disable": "gather,join-branches"}
    assert check(case, reference) == Path(atomics=5, stores=0)


@pytest.mark.parametrize("block", [(5, 3), (64, 1), (1, 1)])
def test_block_shapes(launch, block):
    body, reference = SPELLINGS["equalities"]
    assert check(plane(launch, body, block=block), reference) == Path(atomics=0, stores=1)


@pytest.mark.parametrize("name", ["conditional_neighbours", "periodic"])
def test_one_kernel_at_many_sizes(launch, name):
    """Each size meets the guards of those before it."""
    body, reference = SPELLINGS[name]
    case = plane(launch, body)
    for nx, ny in (37, 11), (32, 8), (3, 9), (1, 5), (2, 1):
        other = plane(launch, body, nx, ny)
        case.grid, case.arguments = other.grid, other.arguments
        check(case, reference)


def test_sizes_share_their_source(launch):
    path = plane(launch, SPELLINGS["equalities"][0]).path

    def source(nx, ny):
        case = plane(launch, "", nx, ny)
        case.path = path
        case.launch_options["disable"] = "coarsen"  # which does depend on the grid's size
        dump = watch(case, "source")
        case.grad({"v": case.arguments["u"]}, ["u", "c"])
        return dump.read_text()

    assert source(37, 11) == source(128, 64)


@pytest.mark.parametrize("gpu_passes", ["", "1"])
def test_three_dimensions(launch, monkeypatch, gpu_passes):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", gpu_passes)
    source = """
    __global__ void kernel(const double *u, const double *c, double *v, int nx, int ny) {
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        int z = blockIdx.z, plane = nx * ny, i = z * plane + y * nx + x;
        if (x >= nx || y >= ny || !x || !y || !z || y == ny - 1 || z == gridDim.z - 1) return;
        v[i] = c[i] * (u[i - plane - 1] + u[i + nx] * u[i + plane] - u[i - nx]);
    }"""

    def reference(u, c):
        inner = u[:-2, 1:-1, :-1] + u[1:-1, 2:, 1:] * u[2:, 1:-1, 1:] - u[1:-1, :-2, 1:]
        return c * np.pad(inner, ((1, 1), (1, 1), (1, 0)))

    u, c, v = (uneven((17, 9, 10), seed, dtype=np.float64) for seed in range(3))
    case = launch(source, (2, 5, 17), (8, 2), u=u, c=c, v=v, nx=10, ny=9)
    assert check(case, reference) == Path(atomics=0, stores=1)


def test_rows_under_one_index(launch):
    body = """if (i >= n * 5 || i % n == 0 || i / n == 0) return;
    v[i] = c[i] * u[i - 1] * u[i - n] + u[i];"""
    case = line(launch, body, 5 * 13, (5, 13), (5, 13))
    case.arguments |= {"n": 13, "v": zeros((5, 13))}

    def reference(u, c):
        return np.pad(c[1:, 1:] * u[1:, :-1] * u[:-1, 1:] + u[1:, 1:], ((1, 0), (1, 0)))

    assert check(case, reference) == Path(atomics=0, stores=1)


def test_cells_of_two_fields(launch):
    body = "if (i + 1 < n) v[i] = c[i] * u[2 * i] * u[2 * i + 3] + u[2 * i + 1] * u[2 * i + 2];"

    def reference(u, c):
        return np.pad(c[:-1] * u[:-1, 0] * u[1:, 1] + u[:-1, 1] * u[1:, 0], (0, 1))

    assert check(line(launch, body, 70, (70, 2)), reference) == Path(atomics=0, stores=2)


def test_a_field_that_is_never_read_is_zeroed(launch):
    case = line(launch, "if (i + 1 < n) v[i] = c[i] * u[2 * i] * u[2 * i + 2];", 70, (70, 2))
    assert check(case, lambda u, c: np.pad(c[:-1] * u[:-1, 0] * u[1:, 0], (0, 1))).stores == 1


@pytest.mark.parametrize(("n", "has_strays"), [(70, False), (64, True), (62, True)])
def test_convolution_whose_input_is_longer(launch, n, has_strays):
    body = "if (i < n) { float s = 0; for (int k = 0; k < 4; k++) s += c[k] * u[i + k]; v[i] = s; }"
    path = check(line(launch, body, n, n + 3, 4), lambda u, c: np.convolve(u, c[::-1], "valid"))
    assert path == Path(atomics=4 * has_strays, stores=1)


def test_launch_over_the_interior_alone(launch):
    body = f"x++, y++, i += nx + 1; if (x < nx - 1 && y < ny - 1) v[i] = {CROSS};"
    assert check(plane(launch, body, 34, 10, grid=(2, 2)), interior).stores == 1


GENERAL = {
    "steps_into_the_next_row": (
        INSIDE + "if (i > 0 && i < nx * ny - 1) v[i] = c[i] * u[i - 1] * u[i + 1];",
        flat_neighbours,
    ),
    "one_side_steps_into_the_next_row": (
        INSIDE + "if (x != 0 && x != nx - 2 && i < nx * ny - 1) v[i] = c[i] * u[i - 1] * u[i + 1];",
        lambda u, c: flat_neighbours(u, c) * ~np.isin(np.arange(37), (0, 35)),
    ),
    "rows_share_cells": (
        INSIDE + "if (x > 0) v[i] = c[i] * u[x] * u[x - 1];",
        lambda u, c: c * np.pad(u[0, 1:] * u[0, :-1], (1, 0)),
    ),
    "mixed_layouts": (
        INSIDE + "v[i] = c[i] * u[i] * u[x * ny + y];",
        lambda u, c: c * u * u.reshape(u.shape[::-1]).T,
    ),
    "slice_holds_a_shuffle": (
        "bool in = x < nx && y < ny; float w = __shfl_xor_sync(~0u, in ? c[i] : 0, 1);"
        "if (in && x > 0 && x < 36) v[i] = w * u[i] * u[i - 1];",
        lambda u, c: np.pad(c[:, np.arange(1, 36) ^ 1] * u[:, 1:36] * u[:, :35], ((0, 0), (1, 1))),
    ),
    "slice_is_costly": (
        INSIDE + "if (x == 0) return; float s = c[i] * u[i] * u[i - 1];"
        "v[i] = sinf(sinf(sinf(sinf(sinf(sinf(s))))));",
        lambda u, c: np.sin(
            np.sin(np.sin(np.sin(np.sin(np.sin(c * u * np.pad(u, ((0, 0), (1, 0)))[:, :-1])))))
        ),
    ),
}


@pytest.mark.parametrize("name", GENERAL)
def test_general_path(launch, name):
    body, reference = GENERAL[name]
    assert check(plane(launch, body), reference).stores == 0


def test_seeds_that_are_taken_are_not_read_again(launch):
    body = "if (i < n && i > 0) { v[i] = 0; v[i] += c[i] * u[i] * u[i - 1]; v[i / n] = 0; }"
    case = line(launch, body, 70, 70)
    assert check(case, lambda u, c: np.pad(c[1:] * u[1:] * u[:-1], (1, 0))).stores == 0


def test_an_add_alone_in_the_users_branch(launch):
    """Nothing has made its amount zero where the branch is not taken."""
    case = line(launch, "if (i >= n) return; v[i] = c[i] > 0 ? u[i] : 0;", 70, 70)
    seed = uneven(70, seed=3)
    for disabled in "merge-adds", "merge-adds,gather":
        case.launch_options = {"disable": disabled}
        assert_close(case.grad({"v": seed}, ["u"]).gradients["u"], seed * (case.arguments["c"] > 0))
