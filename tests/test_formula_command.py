"""`eval`, `diff` of a formula, and the calls that go to CBLAS."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.support import QUICK_CC, assert_close, uneven
from tests.support.shell import Shell

X, W = uneven(50), uneven(3, 1)

# The product as the standard defines it, and a line for each call.
CBLAS = """
#include <stdio.h>
#define GEMM(name, T)                                                                          \\
    void name(int order, int ta, int tb, int m, int n, int k, T alpha, const T *a, int lda,    \\
              const T *b, int ldb, T beta, T *c, int ldc) {                                    \\
        fprintf(stderr, "gemm %d %d %d\\n", m, n, k);                                          \\
        for (int i = 0; i < m && order == 101 && beta == 0; i++)                               \\
            for (int j = 0; j < n; j++) {                                                      \\
                double sum = 0;                                                                \\
                for (int l = 0; l < k; l++)                                                    \\
                    sum += a[ta == 111 ? i * lda + l : l * lda + i] *                          \\
                           b[tb == 111 ? l * ldb + j : j * ldb + l];                           \\
                c[i * ldc + j] = alpha * sum;                                                  \\
            }                                                                                  \\
    }
GEMM(cblas_sgemm, float)
GEMM(cblas_dgemm, double)
"""


@pytest.fixture
def shell(command, tmp_path):
    return Shell(command, tmp_path, tmp_path, KERNGRAD_CC=QUICK_CC)


def test_gradients_tangents_and_their_product(shell, device):
    line = "eval 's := a * x[i]^3' x={x} a=0.5 --wrt x,a --tangent x={t} --tangent a=2 --out {out}"
    t = uneven(50, 2, low=0)
    found = shell(f"{line} --device {device.kind}", x=X, t=t).results()
    expected = {
        "s": 0.5 * (X**3).sum(),
        "s.tangent": (1.5 * X**2 * t + 2 * X**3).sum(),
        "x.grad": 1.5 * X**2,
        "x.grad.tangent": 3 * X * t + 6 * X**2,
        "a.grad": (X**3).sum(),
        "a.grad.tangent": (3 * X**2 * t).sum(),
    }
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert (found[name].shape, found[name].dtype) == (value.shape, np.float32)
        assert_close(found[name], value, label=name)


@pytest.mark.parametrize(
    ("k", "number", "expected"),
    [
        (np.int64([1]), "1152921504606846977", np.int64([2**60 + 1])),
        (np.uint64([1]), "18446744073709551615", np.uint64([2**64 - 1])),
        (np.uint8([200]), "2.0", np.float32([400])),
    ],
)
def test_a_number_keeps_its_type_beside_integers(shell, k, number, expected):
    line = f"eval 'y[i] := k[i] * a' k={{k}} a={number} --device cpu --out {{out}}"
    found = shell(line, k=k).results()["y"]
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_one_array_under_two_names(shell):
    done = shell("eval 's := a[i] * b[i]' b=@a a={x} --wrt a --device cpu --out {out}", x=X)
    assert_close(done.results()["a.grad"], 2 * X)


def test_a_target_is_written_to_the_folder(shell):
    done = shell("eval 'x[i] += w[i] for i in 0:3' x={x} w={w} --device cpu --out {out}", x=X, w=W)
    assert_close(done.results()["x"], X + np.pad(W, (0, 47)))


@pytest.mark.parametrize(
    ("rest", "status", "words"),
    [
        ("'y[i] := x[i] +' x={x}", 1, "<formula>:1:15: error"),
        ("'y[i] := x[k[i]]' x={w} k={k}", 1, "axis 0 of `x` at 7"),
        ("'y[i] := x[i]' x={x} --wrt x", 2, "needs a seed"),
        ("'y[i] := x[i]' x={x} --wrt x --seed y={w}", 1, "the shape (3,), but `y` has (50,)"),
        ("'y[i] := x[i]' x={x} --wrt x --seed z={x}", 1, "no result called `z`"),
        ("'s := k[i]' k={k} --wrt k", 1, "has no derivative"),
        ("'s := x[i]' x=absent.npy", 1, "absent.npy"),
    ],
)
def test_a_refusal_leaves_no_file(shell, rest, status, words):
    done = shell(f"eval {rest} --device cpu --out {{out}}", x=X, w=W, k=np.array([7]))
    done.assert_refused(status, words)


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("c", ["cc", "-x", "c", "-fsyntax-only"]),
        ("cuda", ["nvcc", "-x", "cu", "-ptx"]),
    ],
)
def test_printed_kernels_compile(shell, tmp_path, target, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"no {compiler[0]}")
    line = f"diff '(*) y[i] := x[i+k] * w[k]' x={{x}} w={{w}} --wrt x --target {target} -o printed"
    assert shell(line, x=X, w=W).status == 0
    text = (tmp_path / "printed").read_text()
    assert "y_totals_0<<<" in text and "d_x" in text and "d_w" not in text
    subprocess.run([*compiler, "printed"], cwd=tmp_path, check=True)


def test_matrix_products_go_to_cblas_in_a_good_order(shell, tmp_path):
    (tmp_path / "cblas.c").write_text(CBLAS)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "cblas.c", "-o", "cblas.so"], cwd=tmp_path, check=True
    )
    shell.environment["KERNGRAD_CBLAS"] = tmp_path / "cblas.so"
    a, b, c, d = (
        uneven((2, 60, 70)),
        uneven((80, 70), 1),
        uneven((9, 2, 80), 2),
        uneven((2, 60, 9), 3),
    )
    line = (
        "eval 'y[n,i,m] := a[n,i,j] * b[k,j] * c[m,n,k]' a={a} b={b} c={c} --seed y={d} --wrt a,b"
    )
    done = shell(line + " --device cpu --out {out}", a=a, b=b, c=c, d=d)
    found = done.results()
    assert_close(found["y"], np.einsum("nij,kj,mnk->nim", a, b, c, dtype=np.float64))
    assert_close(found["a.grad"], np.einsum("nim,kj,mnk->nij", d, b, c, dtype=np.float64))
    assert_close(found["b.grad"], np.einsum("nij,nim,mnk->kj", a, d, c, dtype=np.float64))
    sides = [sorted(map(int, line.split()[1:])) for line in done.stderr.splitlines()]
    assert sides and all(shortest in (9, 18) for shortest, *_ in sides)
