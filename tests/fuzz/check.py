"""Compares kerngrad with a trial's expected values, and its two modes with each other."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerngrad import Device, Error
from tests.support import Case, Result
from tests.support.compare import Array
from tests.support.derivatives import Arrays

from .generate import generate
from .program import Program
from .reference import InvalidKernel, Reference, Shim, has_nvrtc, run_by_nvrtc
from .trial import DERIVATIVE_TOLERANCES, RESULT_TOLERANCES, Trial, excess, find_trial

# Between two of kerngrad's own derivatives, where no finite difference limits the digits.
_OWN_TOLERANCES = {"float32": 5e-5, "float64": 1e-11}
_UNOPTIMISED_EVERY = 4
_VARIANTS = 5


@dataclass(frozen=True)
class Failure:
    """`kind` stays the same while the kernel is shrunk."""

    kind: str
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


class Checker:
    """Checks kernels on one device, with its files in `directory`."""

    def __init__(self, device: Device, directory: Path) -> None:
        self._device = device
        self._directory = directory
        self._shim = Shim(directory)
        self._numbers = itertools.count()

    def prepare(self, seed: int) -> tuple[Trial, set[str]]:
        """The seed's kernel; in double if float is too coarse for it, or else its next variant."""
        for variant in range(_VARIANTS):
            drawn, constructs = generate(seed, variant)
            for dtype in dict.fromkeys([drawn.dtype, "float64"]):
                if trial := self.find_trial(dataclasses.replace(drawn, dtype=dtype)):
                    facts = {
                        "too sensitive for float32, so in float64": dtype != drawn.dtype,
                        "too sensitive for float64, so replaced": variant > 0,
                        "every seeded tangent near zero": not _has_slope(trial),
                        "compared with optional passes off": _is_also_unoptimised(trial),
                        "buffer under two names": trial.program.parameters != trial.program.inputs,
                        "compared with NVRTC": self._uses_nvrtc(),
                        "gradient of a scalar": any(d.ndim == 0 for d in trial.directions.values()),
                    }
                    return trial, {*constructs, dtype, *filter(facts.get, facts)}
        raise InvalidKernel("no variant has inputs at which its derivative is well defined")

    def find_trial(self, program: Program) -> Trial | None:
        return find_trial(program, Reference(self._shim, program))

    def check(self, trial: Trial) -> Failure | None:
        """The first way in which kerngrad is wrong."""
        path = self._directory / f"kernel{next(self._numbers)}.cu"
        path.write_text(trial.program.source())
        try:
            return next(self._failures(trial, self._case(trial, path)), None)
        except Error as error:
            return Failure(error.status.name, error.message)
        except AssertionError as error:
            return Failure("changed by the backward pass", str(error))
        finally:
            path.unlink()

    def _case(self, trial: Trial, path: Path) -> Case:
        program = trial.program
        values = {name: a if a.ndim else a.item() for name, a in trial.arguments.items()}
        arguments = {parameter.name: values[parameter.memory] for parameter in program.parameters}
        return Case(
            self._device, path, program.grid, program.block, arguments, program.shared_bytes
        )

    def _uses_nvrtc(self) -> bool:
        return self._device.kind == "cuda" and has_nvrtc()

    def _failures(self, trial: Trial, case: Case) -> Iterator[Failure]:
        dtype = trial.program.dtype
        plain = case.run()
        yield from _compare("run", plain.outputs, trial.outputs, RESULT_TOLERANCES[dtype])
        if self._uses_nvrtc():
            direct = run_by_nvrtc(trial.program, trial.arguments)
            yield from _compare(
                "run against NVRTC", plain.outputs, direct, RESULT_TOLERANCES[dtype]
            )
        forward = case.jvp(trial.directions)
        yield from _forward_failures(trial, forward)
        reverse = case.grad(trial.seeds, list(trial.directions), repeats=2)
        yield from _reverse_failures(trial, reverse)
        yield from _duality_failures(trial, forward, reverse)
        if _is_also_unoptimised(trial):
            case.launch_options["disable"] = "all"
            yield from _unoptimised_failures(trial, case, forward, reverse)


def _is_also_unoptimised(trial: Trial) -> bool:
    return trial.program.seed % _UNOPTIMISED_EVERY == 0


def _has_slope(trial: Trial) -> bool:
    return any(np.abs(trial.tangents[name]).max() > 0.01 for name in trial.seeds)


def _forward_failures(trial: Trial, forward: Result) -> Iterator[Failure]:
    dtype = trial.program.dtype
    yield from _compare("results of jvp", forward.outputs, trial.outputs, RESULT_TOLERANCES[dtype])
    yield from _compare(
        "tangents", _tangents(trial, forward), trial.tangents, DERIVATIVE_TOLERANCES[dtype]
    )


def _tangents(trial: Trial, forward: Result) -> Arrays:
    """A buffer that is never written after all keeps its direction."""
    unchanged = {
        name: trial.directions.get(name, 0 * trial.outputs[name]) for name in trial.tangents
    }
    return unchanged | forward.tangents


def _reverse_failures(trial: Trial, reverse: Result) -> Iterator[Failure]:
    dtype = trial.program.dtype
    yield from _compare("results of grad", reverse.outputs, trial.outputs, RESULT_TOLERANCES[dtype])
    for name, direction in trial.directions.items():
        pulled = _terms({name: direction}, reverse.gradients)
        pushed = _terms(trial.seeds, trial.slopes[name])
        yield from _compare_sums("gradient", name, pulled, pushed, DERIVATIVE_TOLERANCES[dtype])


def _duality_failures(trial: Trial, forward: Result, reverse: Result) -> Iterator[Failure]:
    pulled = _terms(trial.directions, reverse.gradients)
    pushed = _terms(trial.seeds, _tangents(trial, forward))
    tolerance = _OWN_TOLERANCES[trial.program.dtype]
    yield from _compare_sums("grad against jvp", "all inputs", pulled, pushed, tolerance)


def _unoptimised_failures(
    trial: Trial, case: Case, forward: Result, reverse: Result
) -> Iterator[Failure]:
    tolerance = _OWN_TOLERANCES[trial.program.dtype]
    plain = case.jvp(trial.directions)
    yield from _compare("results with passes off", plain.outputs, trial.outputs, tolerance)
    yield from _compare(
        "tangents with passes off", _tangents(trial, plain), forward.tangents, tolerance
    )
    plain = case.grad(trial.seeds, list(trial.directions))
    yield from _compare("gradients with passes off", plain.gradients, reverse.gradients, tolerance)


def _terms(weights: Arrays, values: Arrays) -> Array:
    """The terms of an inner product."""
    products = [weight.astype(np.float64) * values[name] for name, weight in weights.items()]
    return np.concatenate([np.ravel(product) for product in products])


def _compare(kind: str, actual: Arrays, expected: Arrays, tolerance: float) -> Iterator[Failure]:
    for name, wanted in expected.items():
        if (error := excess(actual[name], wanted)) > tolerance:
            index = np.argmax(np.abs(actual[name] - wanted))
            values = f"{actual[name].flat[index]}, not {wanted.flat[index]}"
            yield Failure(kind, f"{name}[{index}] is {values} (error {error:.1e})")


def _compare_sums(
    kind: str, name: str, actual: Array, expected: Array, tolerance: float
) -> Iterator[Failure]:
    """Rounding errors add up as the root of their squares, so one wrong term stands out."""
    error = abs(actual.sum() - expected.sum()) / max(float(np.linalg.norm(expected)), 1.0)
    if not error <= tolerance:
        values = f"{actual.sum()}, not {expected.sum()}"
        yield Failure(kind, f"along the direction of {name} it is {values} (error {error:.1e})")
