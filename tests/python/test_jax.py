"""Operators under JAX: its own checks, its transforms, shard_map, and the FFI's structs."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kerngrad
from kerngrad import _xla

from .operators import as_tuple, load, uniform

jax = pytest.importorskip("jax")
jnp = pytest.importorskip("jax.numpy")
check_grads = pytest.importorskip("jax.test_util").check_grads


@pytest.fixture
def on_device(place):
    try:
        chosen = jax.devices(place)[0]
    except RuntimeError:
        pytest.skip(f"this JAX has no {place}")
    with jax.default_device(chosen), jax.enable_x64(True):
        yield


@pytest.fixture
def pair(on_device):
    return jnp.asarray(uniform(4, 3)), jnp.asarray(uniform(4, 3, seed=1))


def wave(x, w):
    return load("wave")(x, w, 2.0)


def plain_wave(x, w):
    return 2.0 * jnp.sin(x) * w * w


def close(found, expected, tolerance=1e-12):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, 1e-14), found, expected)


def test_results_are_those_of_numpy(sample, on_device):
    given = [jnp.asarray(a) if isinstance(a, np.ndarray) else a for a in sample.arguments]
    close(as_tuple(sample.make()(*given)), as_tuple(sample.reference(*sample.arguments)))


def test_check_grads(sample, on_device):
    compiled = jax.jit(sample.function(jnp.asarray))

    def function(*floats):
        return compiled(*floats)

    inputs = tuple(map(jnp.asarray, sample.floats))
    check_grads(function, inputs, order=1, modes=("fwd", "rev"))
    check_grads(function, inputs, order=2, modes=("rev",))


def test_transforms(pair):
    x, w = pair

    def looped(f):
        return lambda x: jax.lax.scan(lambda c, row: (f(c, row), None), x[0], w)[0].sum()

    for transform in (
        lambda f: jax.jvp(f, (x, w), (w, x)),
        lambda f: jax.vmap(f, (1, None))(x, w[:, 0]),
        lambda f: jax.vmap(jax.grad(lambda x, w: f(x, w).sum(), (0, 1)))(x, w),
        lambda f: jax.grad(looped(jax.checkpoint(f)))(x),
        lambda f: jax.hessian(lambda x: (f(x, x * x) ** 2).sum())(x[0]),
        lambda f: jax.jacrev(jax.jacfwd(lambda x: f(x, x * x)))(x[0]),
    ):
        close(*(jax.jit(lambda f=f, t=transform: t(f))() for f in (wave, plain_wave)))


def test_explicit_derivatives(pair):
    x, w = pair
    expected, pull = jax.vjp(plain_wave, x, w)
    y, gradients = load("wave").vjp(x, w, 2.0)
    close((y, gradients(w)), (expected, dict(zip("xw", pull(w), strict=True))))
    expected = jax.jvp(lambda w: plain_wave(x, w), (w,), (x,))
    close(load("wave").jvp(x, w, 2.0, tangents={"w": x}), expected)


def test_a_traced_integer_and_bfloat16(pair):
    state, rate = pair[0][0], pair[1][0]
    close(jax.jit(load("evolve"))(state, rate, 3), load("evolve")(state, rate, 3))
    x, w = (array.astype(jnp.bfloat16) for array in pair)
    found = jax.grad(lambda x: wave(x, w).sum())(x)
    close(np.float64(found), 2 * np.cos(np.float64(x)) * np.float64(w) ** 2, 2**-8)


def test_shard_map_sums_the_gradient_of_a_replicated_argument(pair, place):
    devices = jax.devices(place)[:2]
    assert place != "cpu" or len(devices) == 2
    mesh, rows = jax.sharding.Mesh(devices, ("rows",)), jax.sharding.PartitionSpec("rows")
    whole = jax.sharding.PartitionSpec()
    x, w = pair[0], pair[1][: 4 // len(devices)]

    def gradients(f):
        sharded = jax.shard_map(f, mesh=mesh, in_specs=(rows, whole), out_specs=rows)
        return jax.jit(jax.value_and_grad(lambda x, w: (sharded(x, w) ** 2).sum(), (0, 1)))(x, w)

    close(gradients(wave), gradients(plain_wave))


def test_xlas_own_refusals_are_passed_on(on_device, monkeypatch):
    def take(space, size):
        _xla._ask(frames[-1], "DeviceMemory_Allocate", size=size, alignment=3)

    frames, run_task = [], _xla._run_task
    monkeypatch.setattr(_xla, "_run_task", lambda f, space: frames.append(f) or run_task(f, space))
    monkeypatch.setattr(_xla.AddressSpace, "block", take)
    with pytest.raises(Exception, match=r"RESOURCE_EXHAUSTED.*Allocate failed: \w+"):
        jax.grad(lambda x: load("evolve")(x, x, 3).sum())(jnp.ones(3)).block_until_ready()


def test_errors(pair):
    x, w = pair
    with pytest.raises(kerngrad.Error, match="`w` holds float64, but is given float32"):
        jax.jit(wave)(x, w.astype("float32"))
    with pytest.raises(kerngrad.Error, match="`bins` decides the launch"):
        jax.jit(load("scatter"))(x[0], jnp.int32([0, 1, 2]), 3)
    with pytest.raises(kerngrad.Error, match="forward mode over forward mode"):
        jax.jacfwd(jax.jacfwd(wave))(x[0], w[0])
    with pytest.raises(Exception, match=r"kernels.cu:\d+:.*order of its threads"):
        jax.grad(lambda x: load("compact")(x)[0].sum())(x[0]).block_until_ready()


def test_the_handlers_structs_are_those_of_jaxlib():
    facts = [
        f"offsetof(struct XLA_FFI_{name}, {field}) == {getattr(struct, field).offset}"
        for name, struct in _xla.STRUCTS.items()
        for field, _ in struct._fields_
    ]
    table, step = _xla.STRUCTS["Api"].XLA_FFI_Error_Create.offset, ctypes.sizeof(ctypes.c_void_p)
    facts += [
        f"offsetof(struct XLA_FFI_Api, XLA_FFI_{name}) == {table + step * place}"
        for name, place in _xla.FUNCTIONS.items()
    ]
    if "Error_GetDetails" not in Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text():
        older = (fact for fact in facts if "GetDetails_Args, errc" not in fact)
        facts = [fact.replace("GetDetails", "GetMessage") for fact in older]
    lines = ['#include "xla/ffi/api/c_api.h"', *(f'_Static_assert({f}, "{f}");' for f in facts)]
    command = ["cc", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
