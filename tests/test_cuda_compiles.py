"""The cuda device without a GPU: the real NVRTC compiles, and a stand-in driver checks each call.

No kernel runs, so these tests say nothing about numbers.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.shell import Shell

TESTS = Path(__file__).parent
STAND_IN, SUITE = TESTS / "fake_cuda", TESTS / "conformance"
runner = runpy.run_path(str(SUITE / "run"))

SOURCE = """\
__global__ void reverse(float *y) {
    extern __shared__ float staged[];
    staged[threadIdx.x] = y[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] *= staged[blockDim.x - 1 - threadIdx.x];
}
"""
LAUNCH = "reverse.cu --grid 1 --block 64 --device cuda y={y} --out {out}"
Y = np.arange(64, dtype=np.float32)


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(
        ["cc", *flags, STAND_IN / "libcuda.c", "-o", folder / "libcuda.so.1"], check=True
    )
    (folder / "reverse.cu").write_text(SOURCE)
    return folder


@pytest.fixture
def bare_shell(command, driver_folder, tmp_path):
    folders = filter(None, [str(driver_folder), os.environ.get("LD_LIBRARY_PATH")])
    return Shell(command, driver_folder, tmp_path, LD_LIBRARY_PATH=":".join(folders))


@pytest.fixture
def shell(bare_shell):
    report = bare_shell("info")
    assert report.status == 0, report.stderr
    if "NVRTC, NVIDIA's compiler library, was not found" in report.stdout:
        pytest.skip("NVRTC is not installed: pip install nvidia-cuda-nvrtc")
    assert "Stand-in H100" in report.stdout
    return bare_shell


def run_reverse(shell, shared=256, **environment):
    shell.environment.update(environment)
    return shell(f"run {LAUNCH} --shared {shared}", y=Y)


@pytest.mark.parametrize(
    "case",
    runner["select"](SUITE / "cases", ["basic", "control", "block", "warp"]),
    ids=runner["label"],
)
def test_printed_cuda_compiles_and_launches(shell, case, tmp_path):
    plan, data = runner["load"](case)
    shell.home = shutil.copytree(case, tmp_path / "case")
    for key, array in data.items():
        if key.startswith("in/"):
            np.save(shell.home / f"{key.removeprefix('in/')}.npy", array)
    log = shell.environment["FAKE_CUDA_LOG"] = tmp_path / "launches"
    for step in plan["steps"]:
        log.write_text("")
        outcome = shell(shlex.join(step["argv"]) + " --device cuda --out {out}")
        assert outcome.status == 0, outcome.stderr
        assert set(step["results"]) <= set(outcome.files())
        assert log.read_text()


@pytest.mark.parametrize(
    ("deed", "limits", "words"),
    [
        ("sleep(100)", {"KERNGRAD_TIME_LIMIT": 1}, "did not finish in 1 seconds"),
        (
            "memset(malloc(80 << 20), 1, 80 << 20); sleep(100)",
            {"KERNGRAD_MEMORY_LIMIT": 64},
            "needed more than 64 MB",
        ),
        ("raise(SIGKILL)", {}, "was killed by signal 9"),
    ],
    ids=["time", "memory", "crash"],
)
def test_an_nvrtc_that_does_not_come_back(shell, tmp_path, deed, limits, words):
    cache, library = tmp_path / "cache", tmp_path / "libnvrtc.so"
    run_reverse(shell, KERNGRAD_CACHE_DIR=cache).results()  # so that only NVRTC has work left
    cubins = sorted(cache.rglob("*.cubin"))
    headers = [f"-include{name}.h" for name in ("signal", "stdlib", "string", "unistd")]
    subprocess.run(
        ["cc", "-shared", "-fPIC", *headers, "-xc", "-", "-o", library],
        input=f"__attribute__((constructor)) void start(void) {{ {deed}; }}",
        text=True,
        check=True,
    )
    outcome = run_reverse(shell, KERNGRAD_NVRTC=library, **limits)
    outcome.assert_refused(1, f"NVRTC {words}")
    assert "reverse_0" in Path(re.search(r"kept at (.+\.cu);", outcome.stderr)[1]).read_text()
    assert sorted(cache.rglob("*.cubin")) == cubins and not list(cache.glob("*/partial/*"))


def test_a_file_that_is_not_nvrtc(bare_shell, driver_folder):
    outcome = run_reverse(bare_shell, KERNGRAD_NVRTC=driver_folder / "libcuda.so.1")
    outcome.assert_refused(1, "cannot load NVRTC", "nvrtcVersion")


@pytest.mark.parametrize("pools", [0, 1])
def test_memory_makes_the_round_trip(shell, pools):
    assert np.array_equal(run_reverse(shell, FAKE_CUDA_POOLS=pools).results()["y"], Y)


@pytest.mark.parametrize("verb", ["run", "jvp --tangent y={y}", "grad --seed y={y} --wrt y"])
def test_all_the_shared_memory_may_be_used(shell, tmp_path, verb):
    log = shell.environment["FAKE_CUDA_LOG"] = tmp_path / "launches"
    assert "y" in shell(f"{verb} {LAUNCH} --shared {227 * 1024}", y=Y).results()
    assert f" {227 * 1024}\n" in log.read_text()


def test_a_split_loop_has_no_more_parts_than_a_grid_may(shell, tmp_path):
    shell.home = tmp_path
    (tmp_path / "serial.cu").write_text("""__global__ void serial(float a, int n, float *y) {
        float sum = 0;
        for (int k = 0; k < n; k++)
            sum += sinf(a * k);
        y[blockIdx.x] = sum;
    }""")
    launch = "serial.cu --grid 1 --block 1 --device cuda a=1 n=100000000 y={y} --out {out}"
    assert "y" in shell(f"grad {launch} --seed y={{y}} --wrt a", y=Y).results()


def test_a_split_loop_keeps_its_parts_when_its_tile_spills(shell, tmp_path):
    shell.home = tmp_path
    (tmp_path / "tiled.cu").write_text("""__global__ void tiled(const float *x, int n, float *y) {
        extern __shared__ float tile[];
        float sum = 0;
        for (int round = 0; round < n; round++) {
            tile[threadIdx.x] = x[threadIdx.x] * round;
            __syncthreads();
            sum += sinf(tile[63 - threadIdx.x]);
            __syncthreads();
        }
        y[threadIdx.x] = sum;
    }""")
    launch = "tiled.cu --grid 1 --block 64 --shared 200000 --device cuda x={y} n=5000 y={y}"
    dump = "--option dump=block-loop --option dump_file=dump"
    assert "y" in shell(f"grad {launch} {dump} --seed y={{y}} --wrt x --out {{out}}", y=Y).results()
    # The grid is (1, 1, parts), and only a grid of several axes needs a remainder.
    assert "urem" in (tmp_path / "dump").read_text()


def test_only_a_cold_run_loads_nvrtc(shell, tmp_path):
    def loads_nvrtc(log):
        shell.environment.update(LD_DEBUG="files", LD_DEBUG_OUTPUT=tmp_path / log)
        assert run_reverse(shell, KERNGRAD_CACHE_DIR=tmp_path / "cache").status == 0
        return any(b"libnvrtc" in path.read_bytes() for path in tmp_path.glob(f"{log}.*"))

    assert loads_nvrtc("cold")
    assert not loads_nvrtc("warm")


def test_running_out_of_memory_gives_both_sizes(shell):
    run_reverse(shell, FAKE_CUDA_MEMORY=100).assert_refused(1, "256 bytes are needed", "100 of 100")


@pytest.mark.parametrize(("code", "cause"), [(700, "out of bounds"), (716, "misaligned")])
def test_a_sticky_error_is_explained(shell, code, cause):
    run_reverse(shell, FAKE_CUDA_FAULT=code).assert_refused(
        1, cause, "device cpu", "the last launch was `reverse`, with grid 1,1,1 and block 64,1,1"
    )


@pytest.mark.parametrize(("code", "remedy"), [(34, "stubs"), (100, "CUDA_VISIBLE_DEVICES")])
def test_a_driver_that_does_not_start_leaves_cpu(bare_shell, tmp_path, code, remedy):
    # A GPU that OpenCL reaches would be the default.
    bare_shell.environment.update(OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES="")
    run_reverse(bare_shell, FAKE_CUDA_START_ERROR=code).assert_refused(1, remedy)
    assert "cpu: present, the default" in bare_shell("info").stdout


def test_a_gpu_that_is_not_there(bare_shell):
    line = f"run {LAUNCH.replace('cuda', 'cuda:1')}"
    bare_shell(line, y=Y).assert_refused(1, "cuda:1", "1 GPU")


def test_nvrtc_is_chosen_to_suit_the_driver(bare_shell, tmp_path):
    bare_shell.environment.update(KERNGRAD_NVRTC=tmp_path, FAKE_CUDA_VERSION=12080)
    run_reverse(bare_shell).assert_refused(1, "KERNGRAD_NVRTC", "no NVRTC")
    (tmp_path / "libnvrtc.so.13").touch()
    run_reverse(bare_shell).assert_refused(1, "CUDA 12", "nvidia-cuda-nvrtc-cu12")
    (tmp_path / "libnvrtc.so.12").touch()
    run_reverse(bare_shell).assert_refused(1, "cannot load NVRTC", "libnvrtc.so.12")


def test_nvrtc_is_found_in_a_wheel(bare_shell, tmp_path):
    wheel = tmp_path / "env[1]/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"
    wheel.mkdir(parents=True)
    (wheel / "libnvrtc.so.11.2").touch()
    bare_shell.environment.update(
        KERNGRAD_NVRTC="", VIRTUAL_ENV=tmp_path / "env[1]", FAKE_CUDA_VERSION=11080
    )
    assert "libnvrtc.so.11.2" in bare_shell("info").stdout.partition("compiled by")[2]


def test_our_declarations_agree_with_nvidias():
    headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
    if not (headers / "cuda.h").exists() or not shutil.which("c++"):
        pytest.skip("needs cuda.h and a C++ compiler")
    ours = (TESTS.parent / "src/device/cuda_driver.h").read_text()
    constants = re.findall(r"KG_(CU\w+) =", ours)
    assert constants
    source = (STAND_IN / "declarations.cpp").read_text()
    source += "".join(f"static_assert((int)KG_{name} == (int){name});\n" for name in constants)
    folders = [f"-I{path}" for path in (headers, TESTS.parent / "include", TESTS.parent / "src")]
    command = ["c++", "-std=c++17", "-fsyntax-only", *folders, "-x", "c++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
