"""Runs the `kerngrad` program as a user would, with arrays saved to files."""

import itertools
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    out: Path

    def files(self):
        """Everything in the output folder, hidden or not."""
        return sorted(path.name for path in self.out.iterdir()) if self.out.is_dir() else []

    def results(self):
        """The arrays of a command that succeeded, by file name without .npy."""
        assert self.status == 0, self.stderr
        return {name.removesuffix(".npy"): np.load(self.out / name) for name in self.files()}

    def assert_refused(self, status, *words):
        assert self.status == status, self.stderr
        for word in ("error: ", *words):
            assert word in self.stderr, self.stderr
        assert not self.files(), f"a failed command left {self.files()}"


class Shell:
    """Commands run in `home`, which holds the sources. Arrays and results go to `scratch`."""

    def __init__(self, command, home, scratch, **environment):
        self.command, self.home, self.scratch = command.absolute(), home, scratch
        self.environment = environment
        self._numbers = itertools.count()

    def save(self, contents):
        """Writes an array, or the bytes of a file."""
        path = self.scratch / f"input{next(self._numbers)}.npy"
        if isinstance(contents, bytes):
            path.write_bytes(contents)
        else:
            np.save(path, contents)
        return path

    def __call__(self, line, /, preexec_fn=None, first=None, **arrays):
        """Runs `line`, in which {out} is a new folder and {name} the file of a keyword's array.

        `first` is a shell command, such as `ulimit`, that sets up the process.
        """
        start = ["sh", "-c", f'{first} && exec "$0" "$@"'] if first else []
        out = self.scratch / f"out{next(self._numbers)}"
        paths = {name: self.save(array) for name, array in arrays.items()}
        done = subprocess.run(
            [*start, self.command, *(word.format(out=out, **paths) for word in shlex.split(line))],
            cwd=self.home,
            env=os.environ | {name: str(value) for name, value in self.environment.items()},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
            preexec_fn=preexec_fn,
        )
        return Outcome(done.returncode, done.stdout, done.stderr, out)
