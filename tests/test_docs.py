"""Runs the examples in the README and the manual. docs/testing.md says how a page marks them."""

import importlib.util
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import kerngrad
from tests.support import QUICK_CC

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?P<indent> *)```(?P<fence>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$"
    r"|<!-- (?P<hidden>arrays|setup):(?P<input>.*?)-->",
    re.M | re.S,
)
KERNEL_SUFFIXES = {"cuda": "cu", "opencl": "cl", "metal": "metal"}
KERNEL = re.compile(
    r"(template\s*<[^;{]*?)?(?:__global__|kernel)\s+void\s+(?:__\w+\(.*?\)\s*)?(\w+)\s*\([^;{]*\{"
)


@dataclass
class Block:
    language: str
    marks: dict[str, str]
    text: str
    line: int  # of the text's first line


def read_blocks(page):
    text = page.read_text()
    for found in BLOCK.finditer(text):
        line = text.count("\n", 0, found.start()) + 2
        if found["hidden"]:
            yield Block(found["hidden"], {}, found["input"], line)
            continue
        language, *words = found["fence"].split() or ["text"]
        marks = dict(word.partition("=")[::2] for word in words)
        assert set(marks) <= {"file", "excerpt", "needs", "sketch"}, f"{page.name}:{line}: {words}"
        yield Block(language, marks, textwrap.dedent(found["code"]), line)


def is_present(need):
    if need != "gpu":
        return bool(shutil.which(need) or importlib.util.find_spec(need))
    try:
        with kerngrad.Device("cuda"):
            return True
    except kerngrad.Error:
        return False


def matches(shown, text):
    """`...` stands for anything, and the layout of blanks does not count."""
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("..."))
    return re.fullmatch(".*?".join(pieces), " ".join(text.split()))


def shell(script):
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )


class Reader:
    """Follows one page in the working folder. There is a method for each language."""

    def __init__(self, page):
        self.page, self.names, self.left_out = page, {"__name__": "__main__"}, []
        self.seeds = itertools.count()

    def follow(self, block):
        if "file" in block.marks:
            Path(block.marks["file"]).write_text(block.text)
        needs = filter(None, block.marks.get("needs", "").split(","))
        if missing := [need for need in needs if not is_present(need)]:
            self.left_out.append(f"line {block.line} needs {' and '.join(missing)}")
        elif "excerpt" in block.marks:
            self.excerpt(block, block.marks["excerpt"])
        elif "sketch" not in block.marks and not self.run(block):
            assert "file" in block.marks, "a fragment must be an excerpt, a file or a sketch"

    def run(self, block):
        """Returns whether the block is more than a fragment."""
        if block.language in KERNEL_SUFFIXES:
            return self.kernels(block)
        if not hasattr(self, block.language) or (
            block.language == "c" and "main(" not in block.text
        ):
            return False
        getattr(self, block.language)(block)
        return True

    def excerpt(self, block, name):
        path = Path(name) if Path(name).exists() else ROOT / name
        assert matches(f"...{block.text}...", path.read_text()), f"this is not in {name}"

    def text(self, block):
        pass

    def arrays(self, block):
        for name, shape, dtype in re.findall(r"(\S+)=([\dx]+):?(\w*)", block.text):
            random, dtype = np.random.default_rng(next(self.seeds)), np.dtype(dtype or "float32")
            low, high = (0.5, 1.5) if dtype.kind == "f" else (0, 4)
            sizes = [int(size) for size in shape.split("x")]
            np.save(f"{name}.npy", random.uniform(low, high, sizes).astype(dtype))

    def sh(self, block):
        done = shell(block.text)
        assert done.returncode == 0, done.stdout

    setup = sh

    def console(self, block):
        steps = re.findall(
            r"^\$ ((?:[^\n]*\\\n)*[^\n]*)\n(.*?)(?=^\$ |\Z)", block.text, re.M | re.S
        )
        assert steps, "no line starts with `$ `"
        for command, shown in steps:
            done = shell(command)
            assert done.returncode == 0 or "error:" in shown, done.stdout
            assert matches(shown, done.stdout), f"{command}\nprints\n{done.stdout}"

    def python(self, block):
        exec(compile("\n" * (block.line - 1) + block.text, self.page, "exec"), self.names)

    def c(self, block):
        source = Path(block.marks.get("file", f"line{block.line}.c"))
        source.write_text(block.text)
        program = shlex.quote(f"./{source.stem}")
        done = shell(f"cc -Wall -Werror {program}.c -o {program} -lkerngrad -lm && {program}")
        assert done.returncode == 0, done.stdout

    def kernels(self, block):
        """Loads each kernel that is no template, or else one that names each device function."""
        text, kernels = block.text, KERNEL.findall(block.text)
        names = [name for template, name in kernels if not template]
        if not kernels and block.language == "cuda":
            functions = re.findall(r"^__device__[^(=;]*\b(\w+)\(", text, re.M)
            text += f"__global__ void uses() {{ {''.join(f'(void)&{f};' for f in functions)} }}\n"
            names = ["uses"] if functions else []
        path = Path(f"line{block.line}.{KERNEL_SUFFIXES[block.language]}")
        path.write_text(text)
        for name in names:
            with kerngrad.Kernel(path, name):
                pass
        return bool(names)


@pytest.fixture
def empty_folder(command, tmp_path, monkeypatch):
    """What a reader has after `make`, with the programs and the library on their paths."""
    build = command.absolute().parent
    monkeypatch.setenv("KERNGRAD_LIBRARY", str(kerngrad.library_path().absolute()))
    monkeypatch.setenv("KERNGRAD_CC", os.environ.get("KERNGRAD_CC", str(QUICK_CC)))
    for name, folder in [
        ("PATH", Path(sys.executable).parent),
        ("PATH", build),
        ("LIBRARY_PATH", build),
        ("LD_LIBRARY_PATH", build),
        ("CPATH", ROOT / "include"),
        ("PYTHONPATH", ROOT / "python"),
    ]:
        monkeypatch.setenv(name, str(folder), prepend=os.pathsep)
    for name, target in {"build": build, "examples": None, "include": None}.items():
        (tmp_path / name).symlink_to(target or ROOT / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example(page, empty_folder):
    reader, failures = Reader(page), []
    for block in read_blocks(page):
        try:
            reader.follow(block)
        except Exception as error:
            failures.append(f"{page.name}:{block.line}: {type(error).__name__}: {error}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    if reader.left_out:
        pytest.skip(f"{page.name} passes, but {'; '.join(reader.left_out)}")


@pytest.mark.parametrize(
    "example",
    [
        "```sh\nfalse\ntrue\n```",
        "```console\n$ echo one\ntwo\n```",
        "```console\n$ false\n```",
        "```python\nassert 1 == 2\n```",
        "```c\nint main(void) { return 1; }\n```",
        "```cuda\n__global__ void broken(float *y) { y[0] = absent; }\n```",
        "```c excerpt=include/kerngrad.h\nkg_absent(void);\n```",
        "```rust\nfn main() {}\n```",
    ],
    ids=lambda example: example.split()[0].strip("`"),
)
def test_a_wrong_example_is_noticed(example, empty_folder):
    page = Path("page.md")
    page.write_text(example)
    [block] = read_blocks(page)
    with pytest.raises((AssertionError, kerngrad.Error)):
        Reader(page).follow(block)


def test_every_link_leads_somewhere():
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    broken = []
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
