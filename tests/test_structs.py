"""Buffers of structs with mixed fields: the layout that the command insists on, and derivatives."""

import ast
import re

import numpy as np
import pytest

from kerngrad import Kernel, Member
from tests.support import assert_close, uneven
from tests.support.shell import Shell

SOURCE = """\
struct Range { short low, high; };
struct Particle { char kind; double mass; float v[2]; Range range; float drag; int id; };
struct alignas(16) Point { float x, y, z; };
union Word { int i; float f; };
struct Odd { Range ranges[2]; Word word; unsigned bits : 3; float last; };
__constant__ Odd odd[3];

__global__ void slow(Particle *p, float *energy) {
    Particle &own = p[threadIdx.x];
    energy[threadIdx.x] = own.kind * own.mass * own.v[0] * own.v[1];
    own.v[0] *= own.drag;
    own.id = own.range.high;
}
__global__ void height(const Point *p, const Particle *q, float *y) {
    y[0] = p[1].z + odd[1].last + q[0].drag;
}
"""
RANGE = [("low", "i2"), ("high", "i2")]
FIELDS = [("kind", "i1"), ("mass", "f8"), ("v", "f4", 2), ("range", RANGE)]
FIELDS += [("drag", "f4"), ("id", "i4")]
PARTICLE = np.dtype(FIELDS, align=True)
COUNT = 5
ENERGY = np.zeros(COUNT, np.float32)
LAUNCH = f"structs.cu --kernel slow --grid 1 --block {COUNT} p={{p}} energy={{e}} --out {{out}}"


@pytest.fixture
def shell(command, tmp_path):
    (tmp_path / "structs.cu").write_text(SOURCE)
    return Shell(command, tmp_path, tmp_path)


def particles(seed, dtype=PARTICLE):
    array = np.zeros(COUNT, dtype)
    for index, name in enumerate(["mass", "v", "drag"]):
        array[name] = uneven(array[name].shape, seed + index)
    array["kind"] = np.arange(1, COUNT + 1)
    return array


def test_parameters_give_the_layout(shell):
    with Kernel(shell.home / "structs.cu", "height") as kernel:
        found = {p.name: (p.element_bytes, p.members) for p in kernel.parameters}
    assert found["p"] == (16, ()) and found["y"] == (4, ())
    assert found["q"][0] == PARTICLE.itemsize
    assert found["q"][1][1:4] == (
        Member("mass", "float64", 8, 1),
        Member("v", "float32", 16, 2),
        Member("range.low", "int16", 24, 1),
    )
    assert found["odd"][0] == 20
    assert [(m.name, m.offset) for m in found["odd"][1][3:]] == [
        ("ranges[1].high", 6),
        ("last", 16),
    ]


def test_derivatives(shell, device):
    p, d_p, d_energy = particles(1), particles(4), uneven(COUNT, 7)
    (v0, v1), (d_v0, d_v1), mass, kind = p["v"].T, d_p["v"].T, p["mass"], p["kind"]
    line = f"grad {LAUNCH} --device {device.kind} --seed p={{d_p}} --seed energy={{d_e}} --wrt p"
    results = shell(line, p=p, e=ENERGY, d_p=d_p, d_e=d_energy).results()
    assert_close(results["p"]["v"][:, 0], v0 * p["drag"])
    gradient, weight = results["p.grad"], kind * d_energy
    assert gradient.dtype == PARTICLE
    assert_close(gradient["mass"], d_p["mass"] + weight * v0 * v1, 1e-6)
    assert_close(gradient["v"][:, 0], d_v0 * p["drag"] + weight * mass * v1)
    assert_close(gradient["v"][:, 1], d_v1 + weight * mass * v0)
    assert_close(gradient["drag"], d_p["drag"] + d_v0 * v0)

    line = f"jvp {LAUNCH} --device {device.kind} --tangent p={{d_p}}"
    results = shell(line, p=p, e=ENERGY, d_p=d_p).results()
    slope = d_p["mass"] * v0 * v1 + mass * (d_v0 * v1 + v0 * d_v1)
    assert_close(results["energy.tangent"], kind * slope)
    assert_close(results["p.tangent"]["v"][:, 0], d_v0 * p["drag"] + v0 * d_p["drag"])


def changed(**types):
    return np.dtype([(f[0], types[f[0]]) if f[0] in types else f for f in FIELDS], align=True)


MISMATCHES = {
    "packed": (np.dtype(FIELDS), "structs of 29 bytes, but the kernel's have 40"),
    "type": (changed(mass="i8"), "int64 at byte 8, where the kernel's struct has the float64"),
    "width": (changed(id="i2"), "int16 at byte 32"),
    "order": (np.dtype([*FIELDS[:4], FIELDS[5], FIELDS[4]], align=True), "`drag` at byte 32"),
    "nested": (changed(range=RANGE[::-1]), "`range.low` at byte 26"),
}


@pytest.mark.parametrize("dtype, words", MISMATCHES.values(), ids=MISMATCHES)
def test_another_layout_is_refused(shell, dtype, words):
    outcome = shell(f"run {LAUNCH}", p=np.zeros(COUNT, dtype), e=ENERGY)
    outcome.assert_refused(1, "`p`", words, "align=True")


def test_the_remedy_works(shell):
    refusal = shell(f"run {LAUNCH}", p=particles(1, np.dtype(FIELDS)), e=ENERGY).stderr
    dtype = np.dtype(ast.literal_eval(re.search(r"numpy\.dtype\((.*)\)", refusal)[1]))
    p = particles(1, dtype)
    energy = shell(f"run {LAUNCH}", p=p, e=ENERGY).results()["energy"]
    assert_close(energy, p["kind"] * p["mass"] * p["v"].prod(1))


def test_seeds_and_second_names_are_checked(shell):
    seed = np.zeros(COUNT, changed(drag="i4"))
    outcome = shell(f"grad {LAUNCH} --seed p={{d}} --wrt p", p=particles(1), e=ENERGY, d=seed)
    outcome.assert_refused(1, "the seed of `p`", "int32 at byte 28")
    line = "run structs.cu --kernel height --grid 1 --block 1 --out {out} y={y} odd=@q q={q} p={y}"
    shell(line, y=ENERGY, q=particles(1)).assert_refused(1, "odd=@q", "40 bytes", "have 20")


def test_padding_after_fields_of_one_type(shell):
    line = "run structs.cu --kernel height --grid 1 --block 1 --out {out} y={y} p={p} q=null odd=@q"
    outcome = shell(line, y=ENERGY, p=np.zeros(4, "f4,f4,f4"))
    outcome.assert_refused(1, "12 bytes", "a plain array of float32, 4 to an element")
