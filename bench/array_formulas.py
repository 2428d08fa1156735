"""kerngrad's side of array_baselines.py: value and gradient on a tape, through the C API."""

import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))

import kerngrad
from kerngrad._library import COperand, call, create, library
from kerngrad._objects import DTYPES, c_pointers

IN_USE, PEAK = 0, 1
DISTANCE = "(x[i,0] - y[j,0])^2 + (x[i,1] - y[j,1])^2 + (x[i,2] - y[j,2])^2"
FORMULAS = {
    "sum_cos_exp": "s := cos(x[i]) * exp(x[i])",
    "row_prod": "(*) p[i] := x[i,j]",
    "custom_reduce": "(a, b -> a + b + a*b; 0) s := x[i]",
    "linear_scan": "((p, q), (r, s) -> (p*r, r*q + s); (1, 0)) _, h[i,t] := a[i,t], b[i,t] scan t",
    "min_plus": "(min) c[i,j] := a[i,k] + b[k,j]",
    "gaussian_sum": f"out[i] := exp(-({DISTANCE})) * b[j]",
}
Timer = Callable[[Callable[[], object], Callable[[object], object]], float]


class Runner:
    """A formula with its operands and seed on a device."""

    def __init__(
        self, device: str, text: str, inputs: Sequence[np.ndarray], seed: np.ndarray
    ) -> None:
        self.api = library()
        self.device = kerngrad.Device(device)
        self.context = create("kg_context_create", self.device.handle)
        self.formula = create("kg_formula_parse", text.encode())
        self.inputs = [self.upload(array) for array in inputs]
        self.seed = self.upload(seed)
        names = [self.api.kg_formula_operand(self.formula, i) for i in range(len(inputs))]
        operands = [COperand(*pair, 0.0) for pair in zip(names, self.inputs, strict=True)]
        self.operands = (COperand * len(operands))(*operands)

    def upload(self, array: np.ndarray) -> int:
        shape = (ctypes.c_int64 * array.ndim)(*array.shape)
        dtype = DTYPES.index(array.dtype.name)
        return create("kg_array_create", self.context, dtype, array.ndim, shape, array.ctypes.data)

    def step(self, gradients: Sequence[np.ndarray] = ()) -> None:
        """Reads the gradients into `gradients`, if there are any."""
        tape, results = create("kg_tape_create", self.context), (ctypes.c_void_p * 1)()
        for array in self.inputs:
            call("kg_tape_watch", tape, array)
        call(
            "kg_formula_eval", self.formula, self.context, self.operands, len(self.inputs), results
        )
        call("kg_tape_backward", tape, results, c_pointers([self.seed]), 1)
        for array, host in zip(self.inputs, gradients, strict=False):
            gradient = create("kg_tape_gradient", tape, array)
            call("kg_array_read", gradient, host.ctypes.data)
            self.api.kg_array_destroy(gradient)
        self.api.kg_array_destroy(results[0])
        self.api.kg_tape_destroy(tape)

    def close(self) -> None:
        for array in (*self.inputs, self.seed):
            self.api.kg_array_destroy(array)
        self.api.kg_formula_destroy(self.formula)
        self.api.kg_context_destroy(self.context)


def measure(
    device: str, text: str, inputs: Sequence[np.ndarray], seed: np.ndarray, timer: Timer
) -> tuple[float, int, Sequence[np.ndarray]]:
    """Milliseconds, the peak bytes beyond inputs, results and gradients, and the gradients."""
    runner = Runner(device, text, inputs, seed)
    ms = timer(runner.step, lambda _: call("kg_device_wait", runner.device.handle, None))
    runner.api.kg_context_trim(runner.context)
    before = runner.api.kg_context_bytes(runner.context, IN_USE)
    gradients = [np.empty_like(array) for array in inputs]
    runner.step(gradients)
    peak = runner.api.kg_context_bytes(runner.context, PEAK) - before
    runner.close()
    return ms, peak - seed.nbytes - sum(array.nbytes for array in inputs), gradients


def measure_dot(device: str, x: np.ndarray) -> tuple[float, int, Sequence[np.ndarray]]:
    """The same from C, where the host's time is all that there is."""
    here, build = Path(__file__).parent, kerngrad.library_path().parent
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "dot_overhead"
        flags = [f"-I{here.parent / 'include'}", f"-L{build}", f"-Wl,-rpath,{build}", "-lkerngrad"]
        subprocess.run(["cc", "-O2", here / "dot_overhead.c", "-o", program, *flags], check=True)
        words = [str(program), device, *map(str, x.tolist())]
        ms, *gradient = map(float, subprocess.check_output(words, text=True).split())
    return ms, 0, [np.array(gradient, np.float32)]
