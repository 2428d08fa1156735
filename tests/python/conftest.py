"""Fixtures for the tests of operators. `place` is "cpu" or "cuda", as the frameworks name them."""

import os

import numpy as np
import pytest

from kerngrad._spaces import open_device
from tests.support import QUICK_CC

from .operators import SAMPLES

# Both are read when JAX starts. It would take most of a GPU that other tests share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")


@pytest.fixture(scope="session", autouse=True)
def quick_compiler(cache_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNGRAD_CC", os.environ.get("KERNGRAD_CC") or str(QUICK_CC))
        open_device("cpu")


@pytest.fixture
def place(device):
    if device.kind not in ("cpu", "cuda"):
        pytest.skip(f"no framework has arrays on {device.kind}")
    return device.kind


@pytest.fixture(params=SAMPLES)
def sample(request):
    return SAMPLES[request.param]


@pytest.fixture
def array(place):
    """Puts a NumPy array on the device, and leaves anything else."""
    module = np if place == "cpu" else pytest.importorskip("cupy")
    return lambda value: module.asarray(value) if isinstance(value, np.ndarray) else value
