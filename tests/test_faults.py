"""A full disk, a compiler that hangs or is absent, and a signal each have one clear outcome."""

import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support import QUICK_CC
from tests.support.shell import Shell

SOURCE = "__global__ void scale(float *y) { y[0] *= FACTOR; }"
LINE = "run scale.cu --grid 1 --block 1 --device cpu y=y.npy"
TOOLS = ["KERNGRAD_CLANG", "KERNGRAD_CC"]


@pytest.fixture
def shell(command, tmp_path):
    (tmp_path / "scale.cu").write_text(SOURCE)
    np.save(tmp_path / "y.npy", np.ones(1, np.float32))
    return Shell(command, tmp_path, tmp_path, KERNGRAD_CC=QUICK_CC)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


class HangingTool:
    """Starts a helper and waits. Both hold a named pipe, which thus ends when they have."""

    def __init__(self, folder):
        os.mkfifo(folder / "alive")
        self.pipe = os.open(folder / "alive", os.O_RDONLY | os.O_NONBLOCK)
        self.path = script(folder / "hang", "exec 4> alive; sleep 100 & echo >&4; wait")

    def next_byte(self):
        assert select.select([self.pipe], [], [], 60)[0], "the tool did not start, or did not end"
        return os.read(self.pipe, 1)

    def assert_ends(self):
        while self.next_byte():
            pass


@pytest.fixture
def hanging(tmp_path):
    tool = HangingTool(tmp_path)
    yield tool
    os.close(tool.pipe)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_ends_the_compilers_too(shell, hanging, tool, number):
    with subprocess.Popen(
        ["env", "--default-signal", shell.command, *f"{LINE} -DFACTOR=2 --out results".split()],
        cwd=shell.home,
        env=os.environ | {tool: str(hanging.path)},
    ) as process:
        assert hanging.next_byte() == b"\n"
        process.send_signal(number)
        assert process.wait(60) == -number
    hanging.assert_ends()
    assert not (shell.home / "results").exists()
    assert shell(LINE + " -DFACTOR=2 --out {out}").results()["y"] == 2


PYTHON_SESSION = """
import os, signal, sys
import numpy as np
import kerngrad
from tests.support import Case

def run():
    arguments = {"y": np.ones(1, np.float32)}
    device = kerngrad.Device("cpu")
    return Case(device, "scale.cu", 1, 1, arguments, compile_options=["-DFACTOR=2"]).run()["y"]

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)  # which must stop no compiler
try:
    run()
except KeyboardInterrupt:
    del os.environ[sys.argv[1]]
    print(run())
signal.setitimer(signal.ITIMER_REAL, 0)
"""


@pytest.mark.parametrize("tool", TOOLS)
def test_ctrl_c_in_python_ends_the_compiler_and_not_the_session(shell, hanging, tool):
    with subprocess.Popen(
        [sys.executable, "-c", PYTHON_SESSION, tool],
        cwd=shell.home,
        env=os.environ | {tool: str(hanging.path), "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert hanging.next_byte() == b"\n"
        for _ in range(10):  # one that comes between two waits for the tool is not noticed
            process.send_signal(signal.SIGINT)
            if select.select([hanging.pipe], [], [], 3)[0]:
                break
        assert process.communicate(timeout=60)[0] == "[2.]\n"
    hanging.assert_ends()


@pytest.mark.parametrize("tool", TOOLS)
def test_a_compiler_that_hangs_is_ended(shell, hanging, tool):
    line = LINE + " -DFACTOR=2 --out {out}"
    shell(line).results()  # so that only the hanging tool has anything to do
    shell.environment |= {tool: hanging.path, "KERNGRAD_TIME_LIMIT": 1}
    shell(line).assert_refused(1, "did not finish in 1 seconds", "KERNGRAD_TIME_LIMIT")
    hanging.assert_ends()


@pytest.mark.parametrize("tool", [*TOOLS, "KERNGRAD_IMPORTER"])
def test_the_memory_of_a_compilers_helpers_counts(shell, tool):
    line = LINE + " -DFACTOR=2 --out {out}"
    shell(line).results()
    hoard = "import time; held = b'x' * (200 << 20); time.sleep(100)"
    greedy = script(shell.home / "greedy", f'"{sys.executable}" -c "{hoard}" & wait')
    shell.environment |= {tool: greedy, "KERNGRAD_MEMORY_LIMIT": 180}
    shell(line).assert_refused(1, "needed more than 180 MB", "KERNGRAD_MEMORY_LIMIT")


def test_a_clang_that_is_killed(shell):
    shell.environment["KERNGRAD_CLANG"] = script(shell.home / "killed", "kill -KILL $$")
    shell(LINE + " --out {out}").assert_refused(1, "signal 9", "scale.cu")


def test_an_importer_without_its_library(shell):
    loader = "echo 'error while loading shared libraries: libLLVM.so' >&2; exit 127"
    shell.environment["KERNGRAD_IMPORTER"] = script(shell.home / "importer", loader)
    shell(LINE + " --out {out}").assert_refused(1, "apt-get install clang-", "libLLVM.so")


@pytest.fixture
def on_small_disk(shell):
    """Runs a script in which `disk` is a file system of its own, of a given size."""
    (shell.home / "disk").mkdir()

    def run(kilobytes, commands):
        mount = f"mount -t tmpfs -o size={kilobytes}k,mode=700 small disk"
        if subprocess.run(f"unshare -rm {mount}", shell=True, cwd=shell.home).returncode:
            pytest.skip("this user may not mount a file system, even in a private namespace")
        return subprocess.run(
            ["unshare", "-rm", "sh", "-c", f"{mount}\n{commands}", shell.command],
            cwd=shell.home,
            env=os.environ | {"KERNGRAD_CACHE_DIR": "disk", "KERNGRAD_CC": str(QUICK_CC)},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def test_a_full_cache_is_named_and_still_serves(on_small_disk, shell):
    """Each step of a cold run meets the full disk, since the room grows from try to try."""
    done = on_small_disk(
        8192,
        f"""
        "$0" {LINE} -DFACTOR=2 --out first || exit
        cat /dev/zero > disk/filler 2> /dev/null
        "$0" {LINE} -DFACTOR=2 --out warm || exit
        for more in 0 4 8 16 32 64 64 64 64 128 4096; do
            truncate -s -${{more}}K disk/filler
            "$0" {LINE} -DFACTOR=3 --out cold 2>&1 && break
            echo "status $? $(ls disk/*/partial cold 2> /dev/null | grep -v :)."
        done""",
    )
    assert done.returncode == 0, done.stderr
    *refusals, rest = done.stdout.split("status 1 .\n")
    assert refusals and rest == "", done.stdout
    for refusal in refusals:
        cause = refusal.splitlines()[0]
        assert "is full" in cause or "No space left" in cause, refusal
        assert "KERNGRAD_CACHE_DIR" in cause
    assert [np.load(shell.home / run / "y.npy").item() for run in ("warm", "cold")] == [2, 3]


def test_a_read_only_cache_still_serves(on_small_disk, shell):
    done = on_small_disk(
        8192,
        f"""set -e
        "$0" {LINE} -DFACTOR=2 --out first
        mount -o remount,ro disk
        mkdir temporary
        export TMPDIR="$PWD/temporary"
        "$0" {LINE} -DFACTOR=2 --out warm
        rmdir temporary && mkdir temporary
        "$0" {LINE} -DFACTOR=3 --out cold""",
    )
    assert done.returncode == 0, done.stderr
    assert [np.load(shell.home / run / "y.npy").item() for run in ("warm", "cold")] == [2, 3]
