"""Provokes each message that docs/troubleshooting.md lists."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from tests.support import QUICK_CC, kernel
from tests.support.shell import Shell
from tests.test_cuda_compiles import driver_folder  # noqa: F401 (a fixture)

PAGE = Path(__file__).parents[1] / "docs" / "troubleshooting.md"
MESSAGES = re.findall(r"^\| `(.+?)` \|", PAGE.read_text(), re.MULTILINE)
GRAD = "grad --seed y=x.npy --wrt x"
COMPILERS = {
    "wrong-cc": 'while [ "$1" != -o ]; do shift; done; echo text >"$2"',
    "slow-cc": "exec sleep 60",
    "greedy": "held=$(seq 1000000); sleep 60",
}
RULE = """#include <kerngrad.cuh>
    __device__ float twice(float v) { return 2 * v; }
    __device__ void back(float, float, float d, float &dv) { dv = d; }
    KG_REVERSE_RULE(twice, back);"""


@dataclass
class Mistake:
    """A command on one block of 64 threads. In `environment`, {here} is the test's folder."""

    line: str = "run"
    body: str = "y[i] = x[i];"
    before: str = ""
    environment: dict = field(default_factory=dict)
    status: int = 1


def setting(line="run", **environment):
    return Mistake(line, environment=environment)


def on_cuda(device="cuda", **environment):
    return setting(f"run --device {device}", LD_LIBRARY_PATH="{driver}", **environment)


def checking(body, status=1):
    return Mistake("check", body, status=status)


MISTAKES = {
    "KERNGRAD_IMPORTER is": setting(KERNGRAD_IMPORTER="absent", KERNGRAD_CACHE_DIR="{here}/cold"),
    "KERNGRAD_CLANG is": setting(KERNGRAD_CLANG="absent", KERNGRAD_CACHE_DIR="{here}/cold"),
    "needs a C compiler": setting(KERNGRAD_CC="", PATH="{here}"),
    "on the generated source": setting(KERNGRAD_CC="false"),
    "cannot load compiled code": setting(KERNGRAD_CC="{here}/wrong-cc"),
    "did not finish": setting(KERNGRAD_CC="{here}/slow-cc", KERNGRAD_TIME_LIMIT="1"),
    "needed more than": setting(KERNGRAD_IMPORTER="{here}/greedy", KERNGRAD_MEMORY_LIMIT="4"),
    "no device called": Mistake("run --device gpu", status=2),
    "no NVIDIA driver": setting("run --device cuda", LD_LIBRARY_PATH="{here}"),
    "does not start": on_cuda(FAKE_CUDA_START_ERROR="100"),
    "no device cuda:": on_cuda("cuda:1"),
    "cannot compile for": on_cuda(KERNGRAD_NVRTC="{here}", FAKE_CUDA_VERSION="12080"),
    "OpenCL shows no device": setting(
        "run --device opencl", OCL_ICD_VENDORS="{here}", OCL_ICD_FILENAMES=""
    ),
    "no Metal framework": setting("run --device metal", KERNGRAD_METAL_LIBRARY=""),
    "is out of memory": on_cuda(FAKE_CUDA_MEMORY="100"),
    "use the GPU no more": on_cuda(FAKE_CUDA_FAULT="700"),
    "undeclared identifier": Mistake(body="y[i] = SCALE * x[i];"),
    "several kernels": Mistake(before="__global__ void other() {}"),
    "not defined": Mistake(body="y[i] = f(x[i]);", before="__device__ float f(float);"),
    "textures": Mistake(body="y[i] = tex1Dfetch<float>(0, i);"),
    "64-bit floats": Mistake("run --profile apple", "y[i] = 0.1 * x[i];"),
    "no parameter called": Mistake("run z=1"),
    "is missing": Mistake(before="#define kernel(...) kernel(__VA_ARGS__, int n)"),
    "holds float64": Mistake("run x=double.npy"),
    "is truncated": Mistake("run x=short.npy"),
    "has shape": Mistake("grad --wrt x --seed y=index.npy --cast"),
    "has no derivative": Mistake("grad --seed y=x.npy --wrt index"),
    "replace an input": Mistake("run --out .", status=2),
    "a block of": Mistake("run --block 64,32"),
    "the grid has": Mistake("run --grid 1,70000"),
    "dynamic shared memory": Mistake("run --shared 1000000"),
    "device-wide fence": Mistake(GRAD, "y[i] = x[i]; __threadfence();"),
    "waits for another thread": Mistake(body="while (atomicAdd(index, 0) < 0) {}"),
    "worked on as an integer": Mistake(GRAD, "y[i] = __int_as_float(__float_as_int(x[i]) / 2);"),
    "reversing this loop": Mistake(
        f"{GRAD} --workspace 300",
        "float v = x[i]; for (int k = 0; k < index[1]; k++) v = sinf(v); y[i] = v;",
    ),
    "out of bounds": Mistake(body="y[i] = x[i + 1];"),
    "misaligned": Mistake(body="y[i] = *(const float *)((const char *)x + i);"),
    "which is null": Mistake("run x=null"),
    "assertion": Mistake(body="assert(i < 9);"),
    "in a race": checking("y[0] = x[i];"),
    "at this barrier": checking("if (t < 9) __syncthreads(); y[i] = 1; __syncthreads();"),
    "skips this barrier": checking(
        """if (t < 32) { __syncthreads(); y[t] = y[t + 32]; }
        if (t < 16) __syncthreads();
        if (t >= 32) y[t] = 0;"""
    ),
    "gives the mask": checking("y[i] = __shfl_sync(1, x[i], 0);"),
    "shuffles from lane": checking("if (t < 2) y[i] = __shfl_sync(3, x[i], 2); __syncthreads();"),
    "uninitialised": checking(
        "__shared__ float s[64]; s[t / 2] = 1; __syncthreads(); y[i] = s[t];"
    ),
    "is a NaN": checking("y[i] = 0 / (x[i] - x[t]);"),
    "is infinite": checking("y[i] = 1 / (x[i] - x[0]);"),
    "derivative is not finite": checking("y[i] = sqrtf(x[i] - 1);"),
    "the subnormal": checking("y[i] = x[i] * 1e-39f;", status=0),
    "finite differences give": Mistake("check", "y[i] = twice(x[i]);", RULE),
    "rounding decides": checking("float v = x[i]; y[i] = v * v - y[i] == 0 ? v : -v;", 0),
}


def write_files(folder, mistake):
    x = 1 + np.arange(64, dtype=np.float32) / 7
    for name, array in {"x": x, "y": x * x, "double": np.float64(x), "index": [0, 9999]}.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "short.npy").write_bytes((folder / "x.npy").read_bytes()[:-8])
    parameters = "const float *x, float *y, int *index"
    (folder / "kernel.cu").write_text(kernel(parameters, mistake.body, mistake.before))
    for library in ("libcuda.so.1", "libnvrtc.so.13"):
        (folder / library).touch()
    for name, script in COMPILERS.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)


def command_line(mistake):
    defaults = {"--grid ": "1", "--block ": "64", "--device ": "cpu", " x=": "x.npy"}
    if not mistake.line.startswith("check"):
        defaults["--out "] = "{out}"
    verb, _, rest = mistake.line.partition(" ")
    words = [key + value for key, value in defaults.items() if key not in mistake.line]
    return f"{verb} kernel.cu y=y.npy index=index.npy {' '.join(words)} {rest}"


@pytest.mark.parametrize("message", MESSAGES)
def test_message(message, command, driver_folder, tmp_path):  # noqa: F811
    (mistake,) = (mistake for words, mistake in MISTAKES.items() if words in message)
    write_files(tmp_path, mistake)
    environment = {"KERNGRAD_CC": QUICK_CC} | {
        name: value.format(here=tmp_path, driver=driver_folder)
        for name, value in mistake.environment.items()
    }

    outcome = Shell(command, tmp_path, tmp_path, **environment)(command_line(mistake))

    said = outcome.stdout + outcome.stderr
    for absence in ("NVRTC, NVIDIA's compiler library, was not found", "there is no OpenCL loader"):
        if absence in said:
            pytest.skip(absence)
    assert outcome.status == mistake.status, said
    assert re.search(".*".join(map(re.escape, message.split("…"))), said), said


def test_every_mistake_is_listed():
    assert len(MISTAKES) == len(MESSAGES)
