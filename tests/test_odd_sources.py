"""Sources as other editors save them, and names and paths that mean something to a compiler."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from kerngrad import Kernel
from kerngrad._printed import build
from tests.support import QUICK_CC, Error, assert_close, uneven, zeros

# The host's header sends the file through the slicer as well.
SOURCES = {
    "cu": """#include <absent.h>
#include "größe.h"
// Größe, 尺度 \\
still the comment
__global__ void größe(const float *θ, float *結果) {
    結果[threadIdx.x] = SCALED(θ[threadIdx.x]);
}
int main() { absent(); }""",
    "cl": """#include "größe.h"
kernel void größe(global const float *θ, global float *結果) {
    結果[get_global_id(0)] = SCALED(θ[get_global_id(0)]);
}""",
    "metal": """#include "größe.h"
kernel void größe(device const float *θ, device float *結果, uint i [[thread_position_in_grid]]) {
    結果[i] = SCALED(θ[i]);
}""",
}
HEADER = "#pragma once\n#define SCALED(x) \\\n    (3 * (x) * (x))\n"


def save_as_windows_does(path, text):
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")


def write_sources(folder, suffix, text=None):
    save_as_windows_does(folder / "größe.h", HEADER)
    save_as_windows_does(folder / f"größe.{suffix}", text or SOURCES[suffix])
    return folder / f"größe.{suffix}"


@pytest.mark.parametrize("suffix", SOURCES)
def test_a_byte_order_mark_crlf_and_names_beyond_ascii(launch, tmp_path, suffix):
    x, dy = uneven(32), uneven(32, seed=2)
    case = launch(write_sources(tmp_path, suffix), 1, 32, **{"θ": x, "結果": zeros(32)})
    assert case.kernel.name == "größe"
    assert_close(case.grad({"結果": dy}, ["θ"]).gradients["θ"], 6 * x * dy)


@pytest.mark.parametrize("suffix", SOURCES)
def test_a_message_quotes_such_a_source_as_it_looks(tmp_path, suffix):
    text = SOURCES[suffix].replace("SCALED(", "unknown + SCALED(")
    with pytest.raises(Error) as caught:
        Kernel(write_sources(tmp_path, suffix, text))
    _, quoted, caret = caught.value.message.split("\n")[:3]
    assert quoted.endswith("| " + text.split("\n")[caught.value.line - 1])
    assert caret.index("^") == quoted.index("unknown")


@pytest.mark.parametrize("suffix", SOURCES)
def test_an_extension_in_capitals(tmp_path, suffix):
    path = write_sources(tmp_path, suffix).rename(tmp_path / f"KERNEL.{suffix.upper()}")
    assert Kernel(path).name == "größe"


def test_a_byte_order_mark_is_not_quoted(tmp_path):
    save_as_windows_does(tmp_path / "first.cu", "__global__ void first(float *y) { *y = unknown; }")
    with pytest.raises(Error) as caught:
        Kernel(tmp_path / "first.cu")
    _, quoted, caret = caught.value.message.split("\n")
    assert quoted.startswith("    1 | __global__")
    assert caret.index("^") == quoted.index("unknown")


def test_a_comment_in_another_encoding_is_harmless(launch, tmp_path):
    path = tmp_path / "latin.cu"
    path.write_bytes("__global__ void f(float *y) { *y *= *y; /* é */ } // */ é".encode("latin-1"))
    case = launch(path, 1, 1, y=np.full(1, 3, np.float32))
    assert case.grad({"y": 1}, ["y"]).gradients["y"] == 6
    assert "f_backward" in case.kernel.diff()  # and is UTF-8


def test_utf_16_is_refused_by_name(tmp_path):
    (tmp_path / "wide.cu").write_text("__global__ void f() {}", encoding="utf-16")
    with pytest.raises(Error, match=r"UTF-16.*; save the file as UTF-8"):
        Kernel(tmp_path / "wide.cu")


# fmt: off
TAKEN_NAMES = [
    "x", "d_x", "d_d_x", "x_count", "half", "half_", "kernel", "global", "local", "constant",
    "device", "thread", "restrict", "typeof", "linux", "errno", "stream", "launch", "call",
    "grid_dim", "shared_bytes", "kg_fault", "tape", "arguments", "expf", "free", "memset", "I",
    "_", "é", "è", "a" * 60 + "1", "a" * 60 + "2",
]
# fmt: on


@pytest.fixture
def crowded(launch):
    """Each name is a buffer with a weight of its own, so that mixing up two changes the result."""
    names = TAKEN_NAMES
    parameters = ", ".join(f"const float *{name}" for name in names)
    terms = " + ".join(f"{weight} * {name}[0] * {name}[1]" for weight, name in enumerate(names, 1))
    arrays = {name: uneven(2, seed) for seed, name in enumerate(names)}
    source = f"__global__ void main_kernel({parameters}, float *y) {{ *y = {terms}; }}"
    expected = {name: weight * arrays[name][::-1] for weight, name in enumerate(names, 1)}
    case = launch(source, 1, 1, y=zeros(1))
    case.arguments |= arrays
    return case, expected


def test_names_that_generated_code_has_a_use_for(crowded):
    case, expected = crowded
    gradients = case.grad({"y": 1}, list(expected)).gradients
    for name, gradient in expected.items():
        assert_close(gradients[name], gradient, None, name)


@pytest.mark.parametrize("is_forward", [False, True])
def test_a_printed_file_builds_with_such_names(crowded, device, tmp_path, is_forward):
    is_cuda = device.kind == "cuda"
    if is_cuda and not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")
    path = tmp_path / f"printed.{'cu' if is_cuda else 'c'}"
    path.write_text(crowded[0].kernel.diff("cuda" if is_cuda else "c", is_forward=is_forward))
    build(path, ["-O0"])


@pytest.mark.parametrize(
    "name",
    [
        "two words",
        """it's "quoted\"""",
        "$(touch hit);`touch hit`",
        "-a*",
        "%s%n#:1:2",
        "back\\",
        "ü\t\n",
    ],
)
def test_any_path_stays_text(command, tmp_path, name):
    """The name is that of the source, of a folder of includes, of the cache and of the results."""
    folder = tmp_path / name / name
    folder.mkdir(parents=True)
    source = folder.with_name(f"{name}.cu")
    source.write_text(SOURCES["cu"].replace("__global__", "template <int N> __global__"))
    np.save(folder / "x.npy", np.array([1, 2], np.float32))
    environment = {"KERNGRAD_CACHE_DIR": str(folder / "cache"), "KERNGRAD_CC": str(QUICK_CC)}

    def run(*words):
        done = subprocess.run(
            [
                command.absolute(),
                words[0],
                f"./{name}/{name}.cu",
                f"-I{name}/{name}",
                *words[1:],
                "--kernel",
                "größe<1>",
            ],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr

    x = folder / "x.npy"
    launch = ["--device", "cpu", "--grid", "1", "--block", "2", f"θ={x}", f"結果={x}"]
    for factor in 3, 4:  # the cache must notice
        (folder / "größe.h").write_text(HEADER.replace("3", str(factor)))
        run("grad", *launch, "--seed", f"結果={x}", "--wrt", "θ", "--out", folder)
        assert np.load(folder / "θ.grad.npy").tolist() == [2 * factor, 8 * factor]
    run("diff", "--target", "c", "-o", folder / "printed.c")
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", folder / "printed.c"], check=True)
    assert not list(tmp_path.rglob("hit"))
