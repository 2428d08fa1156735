"""A multiply-add is fused, unless a pragma of the source forbids it."""

import numpy as np
import pytest

from tests.support import assert_close, assert_equal, uneven, zeros

HEADS = {
    "cu": "__global__ void k(const float *x, float *y)",
    "cl": "kernel void k(global const float *x, global float *y)",
    "metal": "kernel void k(device const float *x, device float *y)",
}
# Host code that does not compile makes the importer cut the file down.
UNUSED = {"cu": "Missing unused() { return {}; }", "cl": "", "metal": "void unused() {}"}
PRAGMAS = [
    ("cu", "#pragma clang fp contract(off)"),
    ("cu", "#pragma STDC FP_CONTRACT OFF"),
    ("cl", "#pragma OPENCL FP_CONTRACT OFF"),
    ("metal", "#pragma clang fp contract(off)"),
    ("metal", "#pragma  METAL  fp  contract(off)"),
]
RESIDUAL = "x[0] * x[0] - x[1]"
LOST = 2.0**-24  # by rounding the square
X = np.array([1 + 2.0**-12, 1 + 2.0**-11], np.float32)


def check(launch, path, source, expected):
    path.write_text(source)
    case, seed = launch(path, 1, 1, x=X, y=zeros(2)), uneven(2)
    assert_equal(case.run()["y"], expected)
    assert_equal(case.jvp({"x": seed})["y"], expected)
    pulled = case.grad({"y": seed}, ["x"])
    assert_equal(pulled["y"], expected)
    assert_close(pulled.gradients["x"], seed.sum() * np.array([2 * X[0], -1]))


@pytest.mark.parametrize(("language", "pragma"), PRAGMAS)
def test_a_pragma_holds_for_the_rest_of_the_file(launch, tmp_path, language, pragma):
    source = f"""{UNUSED[language]}\n{pragma}\n{UNUSED[language].replace("unused", "spare")}
    {HEADS[language]} {{ float square = x[0] * x[0]; y[0] = square - x[1]; y[1] = {RESIDUAL}; }}"""
    check(launch, tmp_path / f"k.{language}", source, [0, 0])


@pytest.mark.parametrize(("language", "pragma"), PRAGMAS)
def test_a_pragma_ends_with_its_block(launch, tmp_path, language, pragma):
    source = f"""{HEADS[language]} {{
        {{\n{pragma}\n y[0] = {RESIDUAL}; }}
        y[1] = x[2 - 2 * (y[0] == 0)] * x[0] - x[1];
    }}"""
    check(launch, tmp_path / f"k.{language}", source, [0, LOST])
