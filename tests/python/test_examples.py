"""The Python examples, cut short: each must learn, and draw its picture."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "framework", "options"),
    [
        ("splats", "torch", ["--height=40", "--splats=100", "--steps=20"]),
        ("memory", "torch", ["--steps=100"]),
        ("waves", "jax", ["--steps=2"]),
    ],
)
def test_example(name, framework, options, tmp_path, monkeypatch, capsys):
    module = pytest.importorskip(framework)
    pytest.importorskip("matplotlib")
    pytest.importorskip("tqdm")
    monkeypatch.setattr("sys.argv", [name, *options, f"--out={tmp_path}/picture.png"])
    try:
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    finally:
        if framework == "torch":
            module.set_default_device(None)
    before, after = re.search(r"from (\S+) to (\S+);", capsys.readouterr().out).groups()
    assert float(after) < float(before) / 2
    assert (tmp_path / "picture.png").stat().st_size > 10_000
