"""Operators are pickled as the calls that made them."""

import pickle

import numpy as np
import pytest

import kerngrad

from .operators import close, uniform

SCALE = """__global__ void scale(const double *x, double *y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = FACTOR * x[threadIdx.x];
}"""

# As release 0.1.0 wrote it. It must open in every later one.
SAVED = (
    b"ckerngrad._pickles\nrestore\n(I1\nVscan\n(dVop\nV+\nsVexpression\nVx * x\nsVaxis\nI0\n"
    b"sVexclusive\nI00\nsVreverse\nI01\nsVfile\nNsVoptions\n(dstR."
)


def thread_count(n):
    return n


@pytest.mark.parametrize("is_file", [False, True])
def test_a_kernel(tmp_path, monkeypatch, is_file):
    (tmp_path / "scale.cu").write_text(SCALE)
    monkeypatch.chdir(tmp_path)
    source = "scale.cu" if is_file else kerngrad.Source(SCALE)
    settings = {"threads": thread_count, "block": 32, "defines": {"FACTOR": 3}}
    saved = pickle.dumps(kerngrad.load(source, "x[n] -> y[n]", **settings))
    assert saved.count(b"kerngrad.") == 1, "no other private name is pickled"
    monkeypatch.chdir("/")
    x = uniform(5)
    y, pull = pickle.loads(saved).vjp(x)
    close((y, pull(x)["x"]), (3 * x, 3 * x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: kerngrad.formula("y[j] := x[i,j]^2"),
        lambda: kerngrad.map("x * x", options={"checked": True}),
        lambda: kerngrad.reduce("max", "-x", np.array([0])),
        lambda: kerngrad.scan("+", axis=0, exclusive=True, reverse=True),
    ],
)
def test_a_formula(make):
    operator, x = make(), uniform(3, 2)
    again = pickle.loads(pickle.dumps(operator))
    assert repr(again) == repr(operator)
    close(again(x), operator(x))


def test_the_first_version_opens_and_a_later_one_is_refused():
    close(pickle.loads(SAVED)(np.array([1.0, 2.0])), np.array([5.0, 4.0]))
    with pytest.raises(kerngrad.Error, match="later release"):
        pickle.loads(SAVED.replace(b"(I1", b"(I999"))
