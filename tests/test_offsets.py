"""A kernel's pointer that lies inside its array."""

import numpy as np
import pytest

from tests.support import Status, assert_close, kernel, uneven, zeros
from tests.support.shell import Shell

N = 64
HALO = kernel("const float *x, float *y", "y[i] = x[i - 2] * x[i + 1];")


@pytest.mark.parametrize("disabled", ["", "all"])
def test_a_kernel_reads_before_its_pointer(launch, disabled):
    case = launch(HALO, 2, 32, x=uneven(N + 3), y=uneven(N + 6, seed=1))
    case.offsets = {"x": 2, "y": 5}
    case.launch_options = {"disable": disabled} if disabled else {}
    case.check(lambda x, y: {"y": np.r_[y[:5], x[:N] * x[3:], y[-1:]]})


def test_two_names_lie_at_different_places_of_one_array(launch):
    source = kernel("const float *x, float *y", "y[i] = x[i] * x[i] + (y - x) + (x == y);")
    x, seed = uneven(2 * N), uneven(2 * N, seed=1)
    case = launch(source, 2, 32, x=x, y=x)
    case.offsets = {"y": N}
    result = case.grad({"y": seed}, ["x"])
    assert_close(result["y"], np.r_[x[:N], x[:N] ** 2 + N])
    assert_close(result.gradients["x"], np.r_[seed[:N] + 2 * x[:N] * seed[N:], zeros(N)])


@pytest.mark.parametrize("offset", [1, 4])
def test_vectors_at_an_offset(launch, offset):
    body = "((float4 *)y)[i] = make_float4(x[i], 2 * x[i], 3 * x[i], x[i] * x[i]);"
    source = kernel("const float *x, float *y", "y += 4 - OFFSET; " + body)
    case = launch(source.replace("OFFSET", str(offset)), 2, 32, x=uneven(N), y=zeros(4 * N + 4))
    case.offsets = {"y": offset}
    case.check(lambda x, y: {"y": np.r_[y[:4], np.stack([x, 2 * x, 3 * x, x * x], 1).ravel()]})


def test_an_offset_must_lie_in_the_array(launch):
    case = launch(HALO, 2, 32, x=uneven(N + 3), y=zeros(N))
    case.offsets = {"x": N + 4}
    with case.refuses(Status.BAD_ARGUMENT, "67 elements", "68"):
        case.run()


def test_the_command(command, tmp_path):
    x = uneven(N + 3)
    (tmp_path / "halo.cu").write_text(HALO)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", zeros(N))
    shell = Shell(command, tmp_path, tmp_path)
    line = "run halo.cu --device cpu --grid 2 --block 32 x=x.npy y=y.npy --out out --offset x="
    assert shell(line + "2").status == 0
    assert_close(np.load(tmp_path / "out" / "y.npy"), x[:N] * x[3:])
    assert "x[-1]" in shell(line + "1").stderr
    assert "not a count" in shell(line + "-1").stderr
