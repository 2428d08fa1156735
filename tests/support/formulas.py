"""Formulas on any device, through the C API, with NumPy views kept as they are strided."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kerngrad._library import CLayout, COperand, call, create, library
from kerngrad._objects import DTYPES, Device, c_pointers
from tests.support.compare import Array, assert_close, uneven

Operands = Mapping[str, Any]
Reference = Callable[..., Any]
FLOAT_TOLERANCES = {"float16": 4e-3, "float32": 3e-5, "float64": 1e-8}
BFLOAT16 = np.dtype("V2")  # which NumPy lacks


def narrow(values: Array, dtype: str) -> Array:
    """Rounds finite values to the nearest float16 or bfloat16, by way of float32."""
    if dtype == "float16":
        return values.astype(np.float16)
    bits = values.astype(np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(BFLOAT16)


def widen(values: Array) -> Array:
    """Any floats as float64."""
    if values.dtype == BFLOAT16:
        values = np.asarray(values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64)


@dataclass
class Outcome:
    """By name. Tangents have their direction first."""

    results: dict[str, Array] = field(default_factory=dict)
    tangents: dict[str, Array] = field(default_factory=dict)
    gradients: dict[str, Array] = field(default_factory=dict)
    curvatures: dict[str, Array] = field(default_factory=dict)
    peak_bytes: int = 0  # beyond the operands and seeds


class Session(ExitStack):
    """A context, and all that is made in it."""

    def __init__(self, device: Device, options: Mapping[str, str]) -> None:
        super().__init__()
        self.device = device.handle
        self.context = self.own("context", "kg_context_create", device.handle)
        for name, value in options.items():
            call("kg_context_set_option", self.context, name.encode(), value.encode())

    def own(self, kind: str, function: str, *arguments: object) -> int:
        handle = create(function, *arguments)
        self.callback(getattr(library(), f"kg_{kind}_destroy"), handle)
        return handle

    def upload(self, array: Array) -> int:
        """The stretch of memory that the view spans, and the same view of that."""
        strides = [stride // array.itemsize for stride in array.strides]
        reaches = [stride * (n - 1) for stride, n in zip(strides, array.shape, strict=True)]
        below = -sum(reach for reach in reaches if reach < 0) if array.size else 0
        count = sum(map(abs, reaches)) + 1 if array.size else 0
        ascending: Any = (*(slice(None, None, -1 if s < 0 else 1) for s in strides), ...)
        stretch = np.ascontiguousarray(as_strided(array[ascending], (count,), (array.itemsize,)))
        base = create("kg_device_allocate", self.device, stretch.nbytes, None)
        self.callback(library().kg_device_free, self.device, base, None)
        call("kg_device_write", self.device, base, stretch.ctypes.data, stretch.nbytes, None)
        layout = CLayout(
            DTYPES.index("bfloat16" if array.dtype == BFLOAT16 else array.dtype.name), array.ndim
        )
        layout.shape[: array.ndim], layout.strides[: array.ndim] = array.shape, strides
        address = base + below * array.itemsize
        return self.own("array", "kg_array_wrap", self.context, address, layout)

    def download(self, handle: int) -> Array:
        layout = library().kg_array_layout(handle).contents
        dtype = DTYPES[layout.dtype]
        array = np.empty(layout.shape[: layout.rank], BFLOAT16 if dtype == "bfloat16" else dtype)
        call("kg_array_read", handle, array.ctypes.data)
        return array

    def tangents_of(self, handle: int, like: Array, directions: int) -> Array:
        planes = self.own("array", "kg_array_tangents", handle)
        return self.download(planes) if planes else np.zeros((directions, *like.shape), like.dtype)


class Formula:
    """`maker` is the rest of a function's name, as in Formula(device, "map", "cos(x)")."""

    def __init__(self, device: Device, maker: str, *arguments: Any, file: object = None) -> None:
        self.device = device
        self.options: dict[str, str] = {}
        encoded = [word.encode() if isinstance(word, str) else word for word in arguments]
        self.handle = create(f"kg_formula_{maker}", *encoded)
        if file:
            call("kg_formula_use_file", self.handle, str(file).encode(), None)

    def __del__(self) -> None:
        library().kg_formula_destroy(getattr(self, "handle", None))

    def __call__(self, **operands: Any) -> Array:
        (result,) = self.run(operands).results.values()
        return result

    def run(
        self,
        operands: Operands,
        seeds: Operands | None = None,
        wrt: Sequence[str] = (),
        tangents: Operands | None = None,
    ) -> Outcome:
        """One array under two names is one array on the device."""
        with Session(self.device, self.options) as session:
            arrays = {id(a): a for a in operands.values() if isinstance(a, np.ndarray)}
            uploaded = {key: session.upload(array) for key, array in arrays.items()}
            handles = {name: uploaded.get(id(value), 0) for name, value in operands.items()}
            given = {name: session.upload(seed) for name, seed in (seeds or {}).items()}
            directions = 0
            for name, planes in (tangents or {}).items():
                call("kg_array_set_tangents", handles[name], session.upload(planes))
                directions = len(planes)
            library().kg_context_trim(session.context)
            before = library().kg_context_bytes(session.context, 0)
            tape = session.own("tape", "kg_tape_create", session.context) if wrt else None
            for name in wrt:
                call("kg_tape_watch", tape, handles[name])
            results = self._evaluate(session, operands, handles)
            if tape:
                ends = c_pointers([results[name] for name in given])
                call("kg_tape_backward", tape, ends, c_pointers(list(given.values())), len(given))
            outcome = Outcome(peak_bytes=library().kg_context_bytes(session.context, 1) - before)
            found = {n: session.own("array", "kg_tape_gradient", tape, handles[n]) for n in wrt}
            for source, values, changes in (
                (results, outcome.results, outcome.tangents),
                (found, outcome.gradients, outcome.curvatures),
            ):
                for name, handle in source.items():
                    values[name] = session.download(handle)
                    if directions and values[name].dtype.kind in "fV":
                        changes[name] = session.tangents_of(handle, values[name], directions)
            return outcome

    def _evaluate(
        self, session: Session, operands: Operands, handles: Mapping[str, int]
    ) -> dict[str, int]:
        items = [
            COperand(name.encode(), handles[name], 0.0 if handles[name] else value)
            for name, value in operands.items()
        ]
        names: list[str] = []
        while name := library().kg_formula_result(self.handle, len(names)):
            names.append(name.decode())
        results = (ctypes.c_void_p * len(names))()
        listed = (COperand * len(items))(*items)
        call("kg_formula_eval", self.handle, session.context, listed, len(items), results)
        for handle in results:
            session.callback(library().kg_array_destroy, handle)
        return dict(zip(names, results, strict=True))

    def check(self, reference: Reference, operands: Operands, *, modes: str = "reverse") -> Outcome:
        """Against `reference`, which takes the operands in float64 and gives a result or a tuple.

        `modes` has any of "reverse", "forward" and "second", which are compared with differences.
        """
        floats = {n: v for n, v in operands.items() if np.asarray(v).dtype.kind == "f"}
        floats = {n: v for n, v in floats.items() if isinstance(v, np.ndarray)}

        def moved(steps: Mapping[str, Array], scale: float) -> list[Array]:
            shifted = {n: v.astype(np.float64) + scale * steps.get(n, 0) for n, v in floats.items()}
            found = reference(**{**operands, **shifted})
            parts = [np.asarray(part) for part in (found if isinstance(found, tuple) else [found])]
            # An infinite identity does not move.
            return [np.where(np.isinf(part), 0, part) for part in parts] if scale else parts

        def slope(steps: Mapping[str, Array]) -> list[Array]:
            h = 1e-7 if self.has_kinks else 1e-4
            far, near = (zip(moved(steps, s), moved(steps, -s), strict=True) for s in (2 * h, h))
            return [
                (8.0 * (a - b) - (c - d)) / (12 * h)
                for (c, d), (a, b) in zip(far, near, strict=True)
            ]

        outcome = self.run(operands)
        expected = dict(zip(outcome.results, moved({}, 0), strict=True))
        names = [name for name, result in outcome.results.items() if result.dtype.kind == "f"]
        narrowest = min(
            (a.dtype for a in (*floats.values(), *outcome.results.values()) if a.dtype.kind == "f"),
            default=np.dtype(np.float64),
        )
        tolerance = FLOAT_TOLERANCES[narrowest.name]
        for name, result in outcome.results.items():
            assert result.shape == expected[name].shape, f"the shape of {name}"
            assert_close(result, expected[name], tolerance if name in names else 0, name)
        if not floats or not names:
            return outcome
        tolerance = max(tolerance, 1e-5 if self.has_kinks else 0)
        steps = {n: uneven(v.shape, i, dtype=v.dtype) for i, (n, v) in enumerate(floats.items())}
        seeds = {n: uneven(expected[n].shape, 7, dtype=outcome.results[n].dtype) for n in names}
        if "reverse" in modes:
            outcome = self.run(operands, seeds, list(floats))
            for name, step in steps.items():
                changes = dict(zip(outcome.results, slope({name: step}), strict=True))
                terms = np.concatenate([(seeds[n] * changes[n]).ravel() for n in names])
                ours = outcome.gradients[name].astype(np.float64) * step
                bound = tolerance * (np.linalg.norm(terms) + np.linalg.norm(ours) + 1e-3)
                assert abs(ours.sum() - terms.sum()) <= 4 * bound, f"the gradient of {name}"
        planes = {name: np.stack([step, -2 * step]) for name, step in steps.items()}
        if "forward" in modes:
            pushed = self.run(operands, tangents=planes).tangents
            for name, change in zip(outcome.results, slope(steps), strict=True):
                if name in names:
                    assert_close(pushed[name], np.stack([change, -2 * change]), 4 * tolerance, name)
        if "second" in modes:
            self._check_second(operands, seeds, steps, planes)
        return outcome

    has_kinks = False  # so differences take a small step

    def _check_second(
        self, operands: Operands, seeds: Operands, steps: Operands, planes: Operands
    ) -> None:
        """Against differences of the gradient, which needs float64."""
        h = 1e-6
        ahead, behind = (
            self.run(
                {
                    **operands,
                    **{n: np.asarray(operands[n] + s * step) for n, step in steps.items()},
                },
                seeds,
                list(steps),
            ).gradients
            for s in (h, -h)
        )
        curvatures = self.run(operands, seeds, list(steps), planes).curvatures
        for name in steps:
            change = (ahead[name] - behind[name]) / (2 * h)
            floor = 1e-7 * (1 + np.abs(ahead[name]).max(initial=0))
            np.testing.assert_allclose(curvatures[name][0], change, 1e-5, floor, err_msg=name)
