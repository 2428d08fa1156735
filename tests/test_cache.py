"""The cache on disk: it saves work, and nothing that happens to it changes a result."""

import os
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import QUICK_CC
from tests.support.shell import Shell

SOURCE = """\
#include "factor.h"
__global__ void scale(float *y) { y[0] *= FACTOR; }
"""
LINE = "run scale.cu --grid 1 --block 1 --device cpu -Ifirst -Isecond y={y} --out {out}"

# Stands for a tool, notes each call, and then runs the test's own commands if there are any.
WRAPPER = """\
#!/bin/sh
echo {step} >> steps
"{tool}" "$@" || exit
if [ -f after-{step} ]; then . ./after-{step}; fi
"""


class Project:
    """A kernel that multiplies by a number from a header, with a cold cache of its own."""

    def __init__(self, command, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.write("scale.cu", SOURCE)
        self.define("second", 2)
        (folder / "first").mkdir()
        (folder / "temporary").mkdir()
        importer = os.environ.get("KERNGRAD_IMPORTER") or command.parent / "kerngrad-import"
        self.shell = Shell(
            command,
            folder,
            folder,
            KERNGRAD_CACHE_DIR=self.cache,
            KERNGRAD_IMPORTER=self.wrap("import", os.path.abspath(importer)),
            KERNGRAD_CC=self.wrap("compile", os.environ.get("KERNGRAD_CC") or QUICK_CC),
            TMPDIR=folder / "temporary",
        )

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def wrap(self, step, tool):
        script = self.write(step, WRAPPER.format(step=step, tool=tool))
        script.chmod(0o755)
        return script

    def define(self, folder, factor):
        return self.write(f"{folder}/factor.h", f"#define FACTOR {factor}\n")

    def attempt(self, more=""):
        return self.shell(f"{LINE} {more}", y=np.ones(1, np.float32))

    def run(self, more=""):
        """The factor that the kernel used, and the slow steps that the run took."""
        steps = self.write("steps", "")
        return self.attempt(more).results()["y"].item(), set(steps.read_text().split())

    def entries(self):
        return list(self.cache.glob("*/*.*"))

    def partial(self):
        return list(self.cache.glob("*/partial/*"))


COLD, WARM = {"import", "compile"}, set()


@pytest.fixture
def project(command, tmp_path):
    return Project(command, tmp_path)


def test_a_second_run_starts_no_program(project):
    assert project.run() == (2, COLD)
    assert project.run() == (2, WARM)
    assert {path.suffix for path in project.entries()} >= {".import", ".c", ".so"}
    assert stat.S_IMODE(project.cache.stat().st_mode) == 0o700
    assert project.partial() == []


def test_a_changed_include_is_noticed_by_its_contents(project):
    project.run()
    before = project.define("second", 2).stat()
    assert project.run() == (2, WARM)
    os.utime(project.define("second", 3), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run() == (3, COLD)


def test_a_changed_source_or_option_is_noticed(project):
    project.run()
    project.write("scale.cu", SOURCE.replace("*= FACTOR", "*= FACTOR + EXTRA"))
    assert project.run("-DEXTRA=5") == (7, COLD)
    assert project.run("-DEXTRA=6") == (8, COLD)
    assert project.run("-DEXTRA=5") == (7, WARM)


def test_a_new_include_that_shadows_the_old_one_is_noticed(project):
    project.run()
    project.define("first", 3)
    assert project.run()[0] == 3
    beside = project.define(".", 4)
    assert project.run()[0] == 4
    beside.unlink()
    assert project.run()[0] == 3


def test_an_include_that_changes_during_the_import_is_not_cached(project):
    project.write("after-import", "echo '#define FACTOR 3' > second/factor.h; rm after-import")
    assert project.run() == (2, COLD)
    assert project.run() == (3, COLD)


@pytest.mark.parametrize("step", sorted(COLD))
def test_a_replaced_tool_is_noticed(project, step):
    project.run()
    with (project.folder / step).open("a") as script:
        script.write("# a later version\n")
    assert project.run() == (2, {step})


def test_concurrent_processes_share_a_cold_cache(project):
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda _: project.attempt(), range(6)))
    assert [outcome.results()["y"].item() for outcome in outcomes] == [2] * 6
    assert project.run() == (2, WARM)
    assert project.partial() == []


@pytest.mark.parametrize("step", sorted(COLD))
def test_a_kill_in_mid_write_leaves_only_what_is_swept_later(project, step):
    hook = project.write(f"after-{step}", "truncate -s 50 cache/*/partial/*/*; kill -KILL $PPID")
    assert project.attempt().status == -signal.SIGKILL
    hook.unlink()
    assert project.run()[0] == 2
    [abandoned] = project.partial()
    os.utime(abandoned, (0, 0))
    project.define("second", 3)
    assert project.run()[0] == 3
    assert project.partial() == []


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data + b"\0", flip_a_bit],
    ids=["emptied", "halved", "extended", "flipped"],
)
def test_damaged_entries_are_made_again(project, damage):
    project.run()
    for path in project.entries():
        path.write_bytes(damage(path.read_bytes()))
    assert project.run() == (2, COLD)
    assert project.run() == (2, WARM)


def test_a_binary_under_another_name_is_not_used(project):
    project.run()
    project.define("second", 3)
    project.run()
    older, newer = sorted(project.cache.glob("*/*.so"), key=lambda path: path.stat().st_mtime_ns)
    shutil.copyfile(older, newer)
    assert project.run() == (3, {"compile"})


def test_a_cache_that_cannot_be_written_is_still_read(project):
    project.run()
    [partial] = project.cache.glob("*/partial")
    partial.rmdir()
    partial.touch()  # stops root as well, which a change of mode would not
    entries = project.entries()
    assert project.run() == (2, WARM)
    project.define("second", 3)
    assert project.run() == (3, COLD)
    assert project.run() == (3, WARM)
    assert project.entries() == entries
    [fallback] = (project.folder / "temporary").iterdir()
    assert stat.S_IMODE(fallback.stat().st_mode) == 0o700


def test_a_cache_that_others_may_write_is_not_used(project):
    project.run()
    project.entries()[0].parent.chmod(0o777)
    assert project.run() == (2, COLD)


def test_only_its_owner_may_read_the_cache(project):
    project.shell(LINE, y=np.ones(1, np.float32), first="umask 0").results()
    paths = [project.cache, *project.cache.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_full_cache_loses_what_was_used_longest_ago(project):
    project.run()
    used = project.entries()
    folder = used[0].parent
    others = [folder / f"{number:032x}.so" for number in range(40)]
    for age, path in enumerate([*others, folder / "notes.txt"]):
        path.write_bytes(bytes(128 << 10))
        os.utime(path, (1000 - age, 1000 - age))
    for path in used:
        os.utime(path, (0, 0))
    assert project.run() == (2, WARM)

    project.shell.environment["KERNGRAD_CACHE_LIMIT"] = 4
    os.truncate(folder / "added", 0)  # as just after a listing
    assert project.run("-DNEW") == (2, {"import"})
    assert all(path.exists() for path in others), "the cache is not listed for every new entry"
    os.truncate(folder / "added", 1 << 20)  # as after many more
    project.run("-DNEWER")
    left = [path for path in others if path.exists()]
    assert left and left == others[: len(left)]
    assert 3 << 20 < sum(path.stat().st_size for path in project.entries()) <= 4 << 20
    assert (folder / "notes.txt").exists()
    assert project.run() == (2, WARM)


def test_where_the_cache_is_by_default(project):
    home, caches = project.folder / "home", project.folder / "caches"
    project.shell.environment.update(KERNGRAD_CACHE_DIR="", HOME=home, XDG_CACHE_HOME=caches)
    project.run()
    assert list(caches.glob("kerngrad/*/*.so")) and not home.exists()
    project.shell.environment.update(XDG_CACHE_HOME="")
    project.run()
    assert list(home.glob(".cache/kerngrad/*/*.so"))


@pytest.mark.parametrize(
    ("step", "words"), [("import", ["scale.cu"]), ("compile", ["kept at", "/cache/"])]
)
def test_a_tool_that_crashes_is_reported_and_not_cached(project, step, words):
    hook = project.write(f"after-{step}", "echo last words >&2; kill -KILL $$")
    project.attempt().assert_refused(1, "signal 9", "last words", *words)
    hook.unlink()
    assert step in project.run()[1]
