"""Runs many expressions of x, y and z in one kernel, and differentiates references with mpmath."""

import mpmath
import numpy as np

OPERANDS = ("x", "y", "z")

# An expression may use the type T, F(name) for the C name in that type, and the variables s, c, n.
HEAD = """
__device__ T length(T x, T y, T z, bool inverse) {
    T p[3] = {x, y, z};
    return inverse ? F(rnorm)(3, p) : F(norm)(3, p);
}
__global__ void table(const T *xs, const T *ys, const T *zs, T *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, n;
    T x = xs[i], y = ys[i], z = zs[i], s, c, result = 0;
"""


class Table:
    """Block i computes expression i. `points` has the shape (operand, expression, point)."""

    def __init__(self, launch, expressions, points):
        is_float = points.dtype == np.float32
        macros = (
            ["-DT=float", "-DF(name)=name##f"] if is_float else ["-DT=double", "-DF(name)=name"]
        )
        lines = [f"    if (blockIdx.x == {i}) result = ({e});\n" for i, e in enumerate(expressions)]
        self.shape = points.shape[1:]
        self.inputs = {f"{name}s": points[i].copy() for i, name in enumerate(OPERANDS)}
        self.case = launch(
            HEAD + "".join(lines) + "    out[i] = result;\n}\n",
            *self.shape,
            **self.inputs,
            out=np.zeros(self.shape, points.dtype),
            compile_options=macros,
        )

    def move_to(self, points):
        for array, operand in zip(self.inputs.values(), points, strict=True):
            array[...] = operand

    def values(self):
        return self.case.run()["out"]

    def partials(self, mode, change=1.0):
        """`change` times each partial, in the shape of `points`."""
        if mode == "grad":
            gradients = self.case.grad({"out": change}, list(self.inputs)).gradients
            return np.array([gradients[name] for name in self.inputs])
        zeros = dict.fromkeys(self.inputs, 0.0)
        return np.array([self.case.jvp(zeros | {name: change}).tangents["out"] for name in zeros])


def exact_value(function, point):
    with mpmath.workprec(128):
        return float(function(*map(mpmath.mpf, point)))


def exact_partial(function, point, index):
    """A central difference, in as many bits as it takes for 64 of them to survive."""
    for bits in 192, 600, 2400:
        with mpmath.workprec(bits):
            above, below = [*map(mpmath.mpf, point)], [*map(mpmath.mpf, point)]
            step = mpmath.ldexp(abs(above[index]), -96)
            above[index] += step
            below[index] -= step
            high, low = function(*above), function(*below)
            if abs(high - low) > mpmath.ldexp(abs(high), 64 - bits):
                break
    return float((high - low) / (2 * step))
