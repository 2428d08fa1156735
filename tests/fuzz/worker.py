"""Checks kernels in child processes, so that a crash or a hang fails one kernel and no more."""

import contextlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path

from kerngrad import Device

from .check import Checker, Failure
from .program import Program
from .reference import InvalidKernel

# A seed, or a kernel as it stands.
Task = int | Program


@dataclass
class Verdict:
    """`program` is None if the worker did not get as far as choosing one."""

    seed: int
    program: Program | None = None
    features: set[str] = field(default_factory=set)
    failure: Failure | None = None


class Worker:
    """One child process at a time. On a GPU, whose errors stick, each failure brings a new one."""

    def __init__(self, device: str, directory: Path, timeout: float) -> None:
        self._device, self._directory, self._timeout = device, directory, timeout
        self._process: multiprocessing.process.BaseProcess | None = None
        self._verdict = Verdict(0)
        self.deadline = 0.0
        self.connection: Connection

    def submit(self, task: Task) -> None:
        if self._process is None:
            self.connection, far_end = multiprocessing.Pipe()
            arguments = (far_end, self._device, self._directory)
            self._process = multiprocessing.get_context("spawn").Process(
                target=_serve, args=arguments
            )
            self._process.start()
            far_end.close()
        self._verdict = Verdict(task if isinstance(task, int) else task.seed)
        self.deadline = time.monotonic() + self._timeout
        self.connection.send(task)

    def poll(self) -> Verdict | None:
        """The verdict on the task, once there is one."""
        try:
            while self.connection.poll():
                message: tuple[bool, Verdict] = self.connection.recv()
                is_final, self._verdict = message
                if is_final:
                    if self._verdict.failure and self._device != "cpu":
                        self.stop()
                    return self._verdict
        except (EOFError, OSError):
            self._verdict.failure = Failure("crash", f"the worker ended with {self.stop()}")
            return self._verdict
        if time.monotonic() < self.deadline:
            return None
        self.stop()
        self._verdict.failure = Failure("hang", f"no verdict after {self._timeout:g} s")
        return self._verdict

    def stop(self) -> int | None:
        """Ends the child, and gives its exit code."""
        process, self._process = self._process, None
        if process is None:
            return None
        self.connection.close()
        process.join(timeout=1)
        process.kill()
        process.join()
        return process.exitcode


def verdicts(workers: list[Worker], tasks: Iterable[Task]) -> Iterator[Verdict]:
    """Hands each task to the next idle worker, and yields the verdicts as they come."""
    pending, idle, busy = iter(tasks), list(workers), list[Worker]()
    while True:
        while idle and (task := next(pending, None)) is not None:
            busy.append(idle.pop())
            busy[-1].submit(task)
        if not busy:
            return
        soonest = min(worker.deadline for worker in busy)
        wait([worker.connection for worker in busy], max(soonest - time.monotonic(), 0))
        for worker in list(busy):
            if verdict := worker.poll():
                busy.remove(worker)
                idle.append(worker)
                yield verdict


def _serve(connection: Connection, device: str, parent: Path) -> None:
    directory = Path(tempfile.mkdtemp(dir=parent))
    os.environ["KERNGRAD_CACHE_DIR"] = str(directory / "cache")
    os.environ.setdefault("KERNGRAD_VALIDATE", "1")
    checker = Checker(Device(device), directory)
    with contextlib.suppress(EOFError, BrokenPipeError):  # the parent has no more use for us
        while True:
            connection.send((True, _judge(checker, connection.recv(), connection)))


def _judge(checker: Checker, task: Task, connection: Connection) -> Verdict:
    verdict = Verdict(task if isinstance(task, int) else task.seed)
    try:
        if isinstance(task, int):
            trial, verdict.features = checker.prepare(task)
        elif found := checker.find_trial(task):
            trial = found
        else:
            raise InvalidKernel("at no inputs is its derivative well defined")
    except InvalidKernel as error:
        verdict.failure = Failure("invalid kernel", str(error))
        return verdict
    verdict.program = trial.program
    connection.send((False, verdict))  # what is known, in case kerngrad never returns
    verdict.failure = checker.check(trial)
    return verdict
