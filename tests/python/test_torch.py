"""Operators under PyTorch: its own checks, its transforms, its compiler, its memory and streams."""

import copy
import functools
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kerngrad

from .operators import SAMPLES, as_tuple, load, uniform

torch = pytest.importorskip("torch")
close = torch.testing.assert_close


@pytest.fixture
def tensor(place):
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")

    def make(array, dtype=None):
        made = torch.tensor(array, device=place, dtype=dtype)
        return made.requires_grad_(made.is_floating_point())

    return make


@pytest.fixture
def gpu(place, tensor):
    if place != "cuda":
        pytest.skip("needs a GPU")


@pytest.fixture
def pair(tensor):
    return tensor(uniform(3, 4)), tensor(uniform(3, 4, seed=1))


def wave(x, w, a=2.0):
    return load("wave")(x, w, a)


def plain_wave(x, w, a=2.0):
    return a * x.sin() * w * w


def with_gradients(function, *inputs):
    results = as_tuple(function(*inputs))
    loss = sum((result * result).sum() for result in results)
    return (*results, *torch.autograd.grad(loss, inputs))


def test_results_are_those_of_numpy(sample, tensor):
    given = [tensor(a) if isinstance(a, np.ndarray) else a for a in sample.arguments]
    expected = as_tuple(sample.reference(*sample.arguments))
    for result, wanted in zip(as_tuple(sample.make()(*given)), expected, strict=True):
        np.testing.assert_allclose(result.detach().cpu(), wanted, rtol=1e-12)


def test_gradcheck_in_both_modes(sample, tensor):
    inputs = [*map(tensor, sample.floats)]
    assert torch.autograd.gradcheck(
        sample.function(tensor), inputs, check_forward_ad=True, nondet_tol=1e-12
    )


def test_gradgradcheck(sample, tensor):
    inputs = [*map(tensor, sample.floats)]
    assert torch.autograd.gradgradcheck(
        sample.function(tensor), inputs, check_fwd_over_rev=True, nondet_tol=1e-12
    )


def test_opcheck(sample, tensor):
    class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), named=None):
            if function.namespace == "kerngrad":
                calls.append(arguments)
            return function(*arguments, **(named or {}))

    calls = []
    with Watcher():
        with_gradients(sample.function(tensor), *map(tensor, sample.floats))
    assert len(calls) == 2  # forward and backward
    for (operands, *rest), is_forward in zip(calls, (True, False), strict=True):
        leaves = [t.detach().requires_grad_(is_forward and t.requires_grad) for t in operands]
        torch.library.opcheck(torch.ops.kerngrad.run.default, (leaves, *rest))


def test_function_transforms(pair):
    x, w = (t.detach() for t in pair)
    func = torch.func
    for transform in (
        lambda f: func.jvp(f, (x, w), (w, x)),
        lambda f: func.grad(lambda x, w: f(x, w).sum(), (0, 1))(x, w),
        lambda f: func.vmap(f, (1, None))(x, w[:, 0]),
        lambda f: func.jacrev(f)(x, w),
        lambda f: func.jacfwd(f, 1)(x, w),
        lambda f: func.hessian(lambda x: f(x, x * x).square().sum())(x[0]),
        lambda f: func.jacrev(func.jacfwd(lambda x: f(x, x * x)))(x[0, :2]),
    ):
        close(transform(wave), transform(plain_wave))


def test_derivatives_that_do_not_exist_are_refused_and_not_zero(pair):
    x, w = (t.detach()[0, :2] for t in pair)
    func = torch.func
    with pytest.raises(kerngrad.Error, match="forward mode over forward mode"):
        func.jacfwd(func.jacfwd(wave))(x, w)
    with pytest.raises(kerngrad.Error, match="third order"):
        func.jacrev(func.jacrev(func.jacrev(wave)))(x, w)


def test_compile_whole_graphs(sample, tensor):
    torch.compiler.reset()
    function, inputs = sample.function(tensor), [*map(tensor, sample.floats)]
    operator = sample.make()
    fixed = [tensor(a) if isinstance(a, np.ndarray) else a for a in sample.arguments]

    @torch.compile(fullgraph=True, backend="aot_eager")
    def compiled(*arguments):
        return operator(*arguments)

    expected = with_gradients(function, *inputs)
    close(with_gradients(sample.function(tensor, compiled), *inputs), expected)
    with torch.no_grad():
        close(compiled(*fixed), operator(*fixed))


def test_inductor_with_changing_shapes(tensor):
    operator = load("wave")
    compiled = torch.compile(lambda x, w: operator(x.T, w=w.T, a=2.0), fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in (3, 4), (7, 5):
            x, w = tensor(uniform(*shape)), tensor(uniform(*shape, seed=1))
            expected = with_gradients(lambda x, w: plain_wave(x.T, w.T), x, w)
            close(with_gradients(compiled, x, w), expected)


def test_forward_mode_inside_a_compiled_function(pair):
    x, w = (t.detach() for t in pair)
    operator = load("wave")

    def push(x, w):
        return torch.func.jvp(lambda x: operator(x, w, 2.0), (x,), (w,))

    compiled = torch.compile(push, fullgraph=True, backend="aot_eager")
    close(compiled(x, w), torch.func.jvp(lambda x: plain_wave(x, w), (x,), (w,)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(tensor, dtype):
    x, w = (tensor(uniform(70, seed=seed), getattr(torch, dtype)) for seed in (0, 1))
    y = wave(x, w)
    exact = plain_wave(x.double(), w.double())
    close(y, exact.to(y.dtype))
    close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad(exact.sum(), (x, w)))


def test_views_as_inputs_and_seeds(pair):
    x, w = pair
    for view in (lambda t: t.T, lambda t: t[:, 1::2], lambda t: t[0].expand(5, 4), lambda t: t[:0]):
        found, expected = (
            torch.autograd.grad(f(view(x), view(w)).T.sum(), pair) for f in (wave, plain_wave)
        )
        close(found, expected)


def test_a_repeated_call_notices_all_that_has_changed(tensor):
    x, w = tensor(uniform(4, 4)), tensor(uniform(4, 4, seed=1))
    for change in (
        lambda f, x, w: f(x, w, 2.0),
        lambda f, x, w: f(x, w, 3.0),
        lambda f, x, w: f(x, w, np.float32(0.5)),
        lambda f, x, w: f(x.T, w, 3.0),
        lambda f, x, w: f(x._neg_view(), w, 3.0),
        lambda f, x, w: f(x.detach(), w, 3.0) + f(x, w.detach(), 4.0),
    ):
        found, expected = (functools.partial(change, f) for f in (wave, plain_wave))
        close(with_gradients(found, x, w), with_gradients(expected, x, w))


def test_one_tensor_under_two_names_is_counted_once(pair):
    x = pair[0]
    twin = x.detach().requires_grad_()
    close(with_gradients(lambda x: wave(x, x), x), with_gradients(lambda x: plain_wave(x, x), x))
    close(with_gradients(wave, x, twin), with_gradients(plain_wave, x, twin))


def test_results_may_change_in_place_and_inputs_may_not(pair):
    found = with_gradients(lambda x, w: wave(x, w).mul_(3), *pair)
    close(found, with_gradients(lambda x, w: 3 * plain_wave(x, w), *pair))
    x = pair[0].clone()
    y = wave(x, pair[1])
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_saved_tensors_that_move(sample, tensor):
    function, inputs = sample.function(tensor), [*map(tensor, sample.floats)]

    def spoil(*inputs):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            results = function(*(copies := [t.clone() for t in inputs]))
        for original in copies:
            original.data.fill_(torch.nan)
        return results

    def checkpointed(*inputs):
        return torch.utils.checkpoint.checkpoint(
            lambda *inputs: function(*[t * 1 for t in inputs]), *inputs, use_reentrant=False
        )

    expected = with_gradients(function, *inputs)
    close(with_gradients(spoil, *inputs), expected)
    close(with_gradients(checkpointed, *inputs), expected)


def test_workspace_is_pytorchs_and_goes_with_the_backward_pass(tensor):
    state, rate = tensor(uniform(1000)), tensor(uniform(1000))
    result = load("evolve")(state, rate, 3)
    kept = [saved for saved in result.grad_fn.saved_tensors if saved.dtype == torch.uint8]
    assert sum(block.nbytes for block in kept) >= state.nbytes
    storages = [torch.multiprocessing.reductions.StorageWeakRef(b.untyped_storage()) for b in kept]
    del kept
    result.sum().backward()
    gc.collect()
    assert all(storage.expired() for storage in storages)


def test_a_lack_of_workspace_is_pytorchs_error(tensor, monkeypatch):
    def refuse(self, size):
        raise torch.OutOfMemoryError("no room")

    state = tensor(uniform(5))
    load("evolve")(state, state, 3)
    monkeypatch.setattr("kerngrad._torch_space.TorchSpace.block", refuse)
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        load("evolve")(state, state, 3)


def test_slots_from_atomics_need_one_run(tensor):
    x = tensor(uniform(3000) - 1)
    kept, count = load("compact")(x)
    assert count == (x > 0).sum()
    close(torch.autograd.grad(kept, x, kept.detach())[0], 2 * x.relu() ** 3)
    with pytest.raises(kerngrad.Error, match=r"kernels.cu:\d+:.*order of its threads"):
        torch.func.jvp(lambda x: load("compact")(x)[0], (x,), (x,))


def test_wrong_arguments_are_caught(pair):
    x, w = pair
    for given, words in (
        ((x, w.float()), "`w` holds float64, but is given float32"),
        ((x, w[1:]), r"`w` is float64\[2, 4\]"),
        ((x, w.to("meta")), "move them to one device"),
        ((x, uniform(3, 4)), "`w` is a numpy.ndarray"),
        ((x, w.to_sparse()), "`w` is a sparse_coo tensor"),
        ((x, torch.nested.as_nested_tensor(w, layout=torch.jagged)), "`w` is a nested tensor"),
    ):
        with pytest.raises(kerngrad.Error, match=words):
            wave(*given)
    assert wave(x.to("meta"), w.to("meta")).shape == x.shape


@pytest.mark.parametrize("function", [wave, lambda x, w: kerngrad.map("x * w")(x, w)])
def test_seeds_that_are_sparse_or_have_no_memory(pair, function):
    seed = pair[0].detach().relu()
    gradients = (torch.autograd.grad(function(*pair), pair, s) for s in (seed.to_sparse(), seed))
    close(*gradients)
    assert not torch.autograd.grad(function(*pair).sgn().sum(), pair)[0].any()


def test_a_module_with_an_operator_can_be_saved(pair, tmp_path):
    module = torch.nn.Module()
    module.operator = kerngrad.map("sin(x) * w")
    torch.save(module, tmp_path / "module.pt")
    operator = torch.load(tmp_path / "module.pt", weights_only=False).operator
    close(with_gradients(operator, *pair), with_gradients(lambda x, w: x.sin() * w, *pair))


def test_a_module_with_an_operator_can_be_copied_and_exported(pair):
    module = torch.nn.Module()
    module.operator = load("wave")
    close(copy.deepcopy(module).operator(*pair, 2.0), plain_wave(*pair))

    class Wave(torch.nn.Module):
        def forward(self, x, w):
            return wave(x, w)

    exported = torch.export.export(Wave(), pair).module()
    close(with_gradients(exported, *pair[::-1]), with_gradients(plain_wave, *pair[::-1]))


def test_the_callers_stream(gpu, tensor):
    x, w = (tensor(uniform(1 << 16, seed=seed)) for seed in (0, 1))
    expected = with_gradients(lambda x, w: plain_wave(x * 2, w), x, w)
    with_gradients(wave, x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # another stream would run ahead of its input
        found = with_gradients(lambda x, w: wave(x * 2, w), x, w)
    stream.synchronize()
    close(found, expected)


@pytest.mark.parametrize("name", ["shuffles", "atomics", "in place", "scan"])
def test_cuda_graphs(gpu, tensor, name):
    function, floats = SAMPLES[name].function(tensor), SAMPLES[name].floats
    graphed = torch.cuda.make_graphed_callables(function, tuple(map(tensor, floats)))
    for scale in (0.9, 1.2):
        inputs = [tensor(scale * array) for array in floats]
        close(with_gradients(graphed, *inputs), with_gradients(function, *inputs))


def test_compiled_cuda_graphs(gpu, tensor):
    operator = load("evolve")
    compiled = torch.compile(lambda s, r: operator(s, r, 3), fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        inputs = tensor(uniform(99, seed=seed)), tensor(uniform(99))
        expected = with_gradients(lambda s, r: operator(s, r, 3), *inputs)
        close(with_gradients(compiled, *inputs), expected)


def test_the_tensors_gpu_is_used_whichever_is_current(gpu, pair):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    moved = [t.detach().to("cuda:1").requires_grad_() for t in pair]
    close(with_gradients(wave, *moved), with_gradients(plain_wave, *moved))
    assert torch.cuda.current_device() == 0


def run_python(*arguments, **environment):
    root = Path(__file__).parents[2]
    path = {"PYTHONPATH": os.pathsep.join([str(root), str(root / "python")])}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | path | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_processes_train_on_a_cold_cache(tmp_path):
    output = run_python(
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"),
        *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        *("-m", "tests.python.train_in_parallel"),
        KERNGRAD_CACHE_DIR=str(tmp_path),
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    )
    assert output.count("matches one process") == 2


def test_compiling_is_the_first_use_in_a_process():
    script = """if True:
        import torch
        from tests.python.operators import load
        wave = load("wave")
        compiled = torch.compile(lambda x: wave(x, x, 2.0), fullgraph=True, backend="eager")
        x = torch.rand(3, dtype=torch.float64)
        torch.testing.assert_close(compiled(x), 2 * x.sin() * x * x)
    """
    run_python("-c", script)
