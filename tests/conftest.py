"""Fixtures for the end-to-end tests. A test that takes `launch` or `device` runs on each device.

    from tests.support import Status, assert_close, uneven

    def test_scaling(launch):
        source = '''__global__ void scale(const float *x, float a, float *y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            y[i] = a * sinf(x[i]);
        }'''
        x, dy = uneven(256, seed=1), uneven(256, seed=2)
        case = launch(source, 4, 64, x=x, a=1.5, y=np.zeros(256, np.float32))  # grid, block

        case.check(lambda x, a, y: {"y": a * np.sin(x)})  # run, jvp and grad, all against NumPy

        assert_close(case.run()["y"], 1.5 * np.sin(x))
        assert_close(case.jvp({"a": 1.0}).tangents["y"], np.sin(x))
        assert_close(case.grad({"y": dy}, ["x"]).gradients["x"], 1.5 * np.cos(x) * dy)

        with case.refuses(Status.UNSUPPORTED, "a word of the message", at="text on the line"):
            case.grad({"y": dy}, ["x"])

The source is text or a Path. An array is a buffer, None a null pointer, and one array under two
names one buffer; a field is `**{"params.dt": 0.1}`. `launch` also takes `shared_bytes`,
`kernel_name`, `compile_options=["-DN=4"]` and `launch_options={"disable": "all"}`.
tests/support/case.py has the details, and `check_linear` for a derivative in closed form.

`kernel(parameters, body)` in tests.support writes the usual first lines of a kernel.

On cpu, `launch` compiles without optimisation, unless the test is marked `optimised` or KERNGRAD_CC
is set.

`command` is the path of the `kerngrad` program, and `device.kind` the word for its --device.

KERNGRAD_TEST_DEVICES  the devices to test, such as "cpu"; one named here must be present
KERNGRAD_TEST_ALL      run the whole of each sweep in SAMPLED
KERNGRAD_LIBRARY       the library, by default build/libkerngrad.so
KERNGRAD_COMMAND       the program, by default `kerngrad` beside the library
"""

import collections
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

import kerngrad
from tests.support import QUICK_CC, Case

NAMED_DEVICES = os.environ.get("KERNGRAD_TEST_DEVICES", "").replace(",", " ").split()
CASE_SETTINGS = ("shared_bytes", "kernel_name", "compile_options", "launch_options")

# Slow sweeps over kernels that other tests run too. Unless a GPU runs them, one in so many is kept.
SAMPLED = {
    "test_conformance.py::test_case_without_optional_passes": 3,
    "test_conformance.py::test_case_with_gpu_passes": 2,
    "test_cuda_compiles.py::test_printed_cuda_compiles_and_launches": 3,
    "test_check_valid.py::test_conformance_case": 3,
}


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A test that is asked for by -k or by its name always runs."""
    is_chosen = config.getoption("keyword") or any("::" in word for word in config.args)
    if is_chosen or os.environ.get("KERNGRAD_TEST_ALL"):
        return
    turns: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    for item in items:
        sweep, _, parameters = item.nodeid.removeprefix("tests/").partition("[")
        if not parameters.startswith("cuda") and next(turns[sweep]) % SAMPLED.get(sweep, 1):
            item.add_marker(pytest.mark.skip("not in the sample; set KERNGRAD_TEST_ALL=1"))


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """Gives the session a cold cache of its own, and validates the IR after every pass."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNGRAD_CACHE_DIR", str(directory))
        patch.setenv("KERNGRAD_VALIDATE", "1")
        yield directory


@pytest.fixture(scope="session")
def command() -> Path:
    return Path(os.environ.get("KERNGRAD_COMMAND") or kerngrad.library_path().parent / "kerngrad")


@pytest.fixture(scope="session", params=NAMED_DEVICES or ["cpu", "cuda"])
def device(request: pytest.FixtureRequest, cache_directory: Path) -> Iterator[kerngrad.Device]:
    try:
        opened = kerngrad.Device(request.param)
    except kerngrad.Error as error:
        if error.status != kerngrad.Status.UNAVAILABLE or request.param in ("cpu", *NAMED_DEVICES):
            raise
        pytest.skip(f"no {request.param} device: {error}")
    with opened:
        yield opened


@pytest.fixture(scope="session")
def quick_device(device: kerngrad.Device) -> Iterator[kerngrad.Device]:
    """`device`, except that on cpu the printed C is compiled without optimisation."""
    if device.kind != "cpu" or os.environ.get("KERNGRAD_CC"):
        yield device
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNGRAD_CC", str(QUICK_CC))
        opened = kerngrad.Device("cpu")
    with opened:
        yield opened


@pytest.fixture
def launch(
    request: pytest.FixtureRequest,
    device: kerngrad.Device,
    quick_device: kerngrad.Device,
    tmp_path: Path,
) -> Callable[..., Case]:
    numbers = itertools.count()
    if not request.node.get_closest_marker("optimised"):
        device = quick_device

    def make(
        source: str | Path,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        /,
        **arguments: Any,
    ) -> Case:
        if isinstance(source, str):
            text, source = source, tmp_path / f"kernel{next(numbers)}.cu"
            source.write_text(text)
        settings = {name: arguments.pop(name) for name in CASE_SETTINGS if name in arguments}
        return Case(device, source, grid, block, arguments, **settings)

    return make
