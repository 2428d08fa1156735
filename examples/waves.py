"""Recovers a map of wave speeds from recordings on a ring around it, in JAX.

waves.cu is one step of the simulation. The gradient runs back through hundreds of them, from a
checkpoint for every twenty.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from jax import Array
from tqdm import tqdm

import kerngrad

SIZE, BORDER = 96, 14  # cells
SPEED = 0.4  # of the background, in cells a step
PERIOD = 25  # of the pulse, in steps
STRETCHES, STRETCH = 16, 20  # checkpoints, and the steps from each to the next
SHOTS, RECEIVERS = 8, 64

step = kerngrad.load(
    Path(__file__).with_suffix(".cu"),
    "now[shots, ny, nx], before[shots, ny, nx], speed[ny, nx], damping[ny, nx], sources[shots, 2],"
    "pulse[] -> next[shots, ny, nx]",
    threads=lambda nx, ny, shots: (nx, ny, shots),
    block=(32, 8),
)

Y, X = np.mgrid[:SIZE, :SIZE] - (SIZE - 1) / 2
RADIUS = SIZE / 2 - BORDER - 1
DAMPING = 0.2 * (np.maximum(np.maximum(abs(X), abs(Y)) - (SIZE / 2 - BORDER), 0) / BORDER) ** 2


def ring(count: int, turn: float) -> Array:
    angles = 2 * np.pi * (np.arange(count) + turn) / count
    return jnp.int32(np.round(SIZE / 2 + RADIUS * np.stack([np.cos(angles), np.sin(angles)], 1)))


def true_speed() -> Array:
    disc = np.hypot(X + 9, Y + 8) < 10
    bar = (abs(X - 11) < 4) & (abs(Y) < 16)
    dot = np.hypot(X + 8, Y - 14) < 4
    return jnp.float32(SPEED * (1 + 0.1 * disc - 0.1 * bar + 0.1 * dot))


def recordings(speed: Array) -> Array:
    """By stretch, step, shot and receiver."""
    sources, (columns, rows) = ring(SHOTS, 0.3), ring(RECEIVERS, 0).T
    phase = (np.pi * (np.arange(STRETCHES * STRETCH) / PERIOD - 1.2)) ** 2
    pulses = jnp.float32((1 - 2 * phase) * np.exp(-phase))  # Ricker's wavelet

    def advance(fields: tuple[Array, Array], pulse: Array) -> Any:
        field = step(*fields, speed, jnp.float32(DAMPING), sources, pulse)
        return (field, fields[0]), field[:, rows, columns]

    stretch = jax.checkpoint(lambda fields, pulses: jax.lax.scan(advance, fields, pulses))
    calm = jnp.zeros((SHOTS, SIZE, SIZE), jnp.float32)
    return jax.lax.scan(stretch, (calm, calm), pulses.reshape(STRETCHES, STRETCH))[1]


def recover(observed: Array, iterations: int) -> tuple[Array, list[float]]:
    """The speeds inside the ring, and each misfit on the way."""

    def speed_of(change: Any) -> Array:
        return SPEED * (1 + 0.1 * change.reshape(SIZE, SIZE) * (np.hypot(X, Y) < RADIUS - 3))

    def misfit(change: Array) -> Array:
        return ((recordings(speed_of(change)) - observed) ** 2).sum()

    def evaluate(change: Any) -> tuple[float, Any]:
        value, gradient = with_gradient(jnp.float32(change))
        misfits.append(float(value))
        bar.set_postfix(misfit=misfits[-1], refresh=False)
        return misfits[-1], np.float64(gradient)

    with_gradient = jax.jit(jax.value_and_grad(misfit))
    misfits: list[float] = []
    with tqdm(total=iterations, desc="inverting") as bar:
        found = scipy.optimize.minimize(
            evaluate,
            np.zeros(SIZE * SIZE),
            method="L-BFGS-B",
            jac=True,
            bounds=scipy.optimize.Bounds(-3, 3),  # the scheme is stable well beyond these speeds
            callback=lambda _: bar.update(),
            options={"maxiter": iterations},
        )
    return speed_of(found.x), misfits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40, help="of the optimiser")
    parser.add_argument("--out", default="waves.png")
    args = parser.parse_args()

    truth = true_speed()
    observed = jax.jit(recordings)(truth)
    speed, misfits = recover(observed, args.steps)

    figure, (traces, *maps) = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    shot = observed[:, :, 0].reshape(-1, RECEIVERS)
    traces.imshow(shot, aspect="auto", cmap="gray", vmin=-0.3, vmax=0.3)
    traces.set(title=f"one of {SHOTS} shots", xlabel="receiver", ylabel="step")
    for axis, title, field in zip(maps, ("true speed", "recovered"), (truth, speed), strict=True):
        shown = axis.imshow(field, cmap="RdBu_r", vmin=0.86 * SPEED, vmax=1.14 * SPEED)
        axis.plot(*ring(RECEIVERS, 0).T, "k.", *ring(SHOTS, 0.3).T, "y*", markersize=5)
        axis.set(title=title, xticks=[], yticks=[])
    figure.colorbar(shown, label="cells a step")
    figure.savefig(args.out)
    print(f"the error fell from {misfits[0]:.3g} to {min(misfits):.3g}; see {args.out}")


if __name__ == "__main__":
    main()
