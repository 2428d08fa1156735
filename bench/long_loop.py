"""Reverses a long nonlinear loop in a fixed workspace, and again with ten times the trips."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from report import markdown

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import kerngrad

# A rotor under a periodic force. It neither forgets nor amplifies its start, so every trip counts.
SOURCE = """\
__global__ void rotor(const float *start, int trips, float *end) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float angle = start[i];
    for (int k = 0; k < trips; k++) {
        angle += 0.05f + 0.02f * __sinf(angle);
        if (angle > 3.14159265f) angle -= 6.2831853f;
    }
    end[i] = angle;
}
"""
BLOCK = 128
TOLERANCE = 1e-3  # float32 products of ten million factors, taken in opposite orders
WARM_UP_TRIPS = 20_000
HEADER = ["trips", "forward ms", "record ms", "backward ms", "workspace MiB", "error against jvp"]


class Rotors:
    """Each end depends on one start, so a seed and a tangent of ones give the same slopes."""

    def __init__(self, device: kerngrad.Device, source: Path, threads: int, budget: int) -> None:
        self.device, self.threads = device, threads
        self.buffers: list[int] = []
        self.ones = self.upload(np.ones(threads, np.float32))
        self.slopes, end = (self.upload(np.zeros(threads, np.float32)) for _ in range(2))
        start = self.upload(np.linspace(-3, 3, threads, dtype=np.float32))
        self.launch = kerngrad.Launch(kerngrad.Kernel(source), device)
        self.launch.set_shape(threads // BLOCK, BLOCK)
        self.launch.set_buffer("start", start, "float32", threads)
        self.launch.set_buffer("end", end, "float32", threads)
        self.launch.set_option("workspace", str(budget))

    def upload(self, array: NDArray[np.float32]) -> int:
        memory = self.device.allocate(array.nbytes)
        self.device.write(memory, array.ctypes.data, array.nbytes)
        self.buffers.append(memory)
        return memory

    def close(self) -> None:
        for memory in self.buffers:
            self.device.free(memory)

    def read_slopes(self) -> NDArray[np.float32]:
        array = np.empty(self.threads, np.float32)
        self.device.read(array.ctypes.data, self.slopes, array.nbytes)
        return array

    def milliseconds(self, work: Callable[[], object]) -> float:
        self.device.wait()
        start = time.perf_counter()
        work()
        self.device.wait()
        return 1e3 * (time.perf_counter() - start)

    def measure(self, trips: int) -> tuple[list[float], int, float]:
        """The times of the three passes, the workspace, and the relative error."""
        self.launch.set_scalar("trips", trips)
        records: list[kerngrad.Record] = []
        times = [
            self.milliseconds(self.launch.run),
            self.milliseconds(lambda: records.append(self.launch.record(["end"], ["start"]))),
            self.milliseconds(lambda: records[0].backward([self.ones], [self.slopes])),
        ]
        gradient = self.read_slopes()
        direction = kerngrad.Tangent("start", initial=self.ones)
        self.launch.jvp([direction, kerngrad.Tangent("end", final=self.slopes)])
        tangent = self.read_slopes()
        error = np.linalg.norm(gradient - tangent) / np.linalg.norm(tangent)
        return times, records[0].workspace_bytes, float(error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--threads", type=int, default=65_536, help=f"a multiple of {BLOCK}")
    parser.add_argument("--trips", type=int, default=1_000_000)
    parser.add_argument("--workspace", type=int, default=256 << 20, metavar="BYTES")
    options = parser.parse_args()
    device = kerngrad.Device(options.device)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "rotor.cu"
        source.write_text(SOURCE)
        rotors = Rotors(device, source, options.threads, options.workspace)
    rotors.measure(min(WARM_UP_TRIPS, options.trips))

    rows, passed = [], True
    for trips in options.trips, 10 * options.trips:
        times, workspace, error = rotors.measure(trips)
        passed &= workspace <= options.workspace and error <= TOLERANCE
        cells = [f"{value:.1f}" for value in (*times, workspace / 2**20)]
        rows.append([f"{trips:,}", *cells, f"{error:.0e}"])
    rotors.close()
    print(f"{options.threads:,} threads on {device.description}\n\n{markdown(HEADER, rows)}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
