"""The ctypes declarations against the header, which nothing else would keep in step."""

import ctypes
import re
import subprocess
from pathlib import Path

from kerngrad import _library

INCLUDE = Path(__file__).parents[2] / "include"


def test_structs_have_the_headers_layout():
    facts = []
    for name, struct in vars(_library).items():
        if isinstance(struct, type) and issubclass(struct, ctypes.Structure):
            c_name = f"kg_{name[1:].lower()}"
            facts.append(f"sizeof({c_name}) == {ctypes.sizeof(struct)}")
            facts += [
                f"offsetof({c_name}, {field}) == {getattr(struct, field).offset}"
                for field, _ in struct._fields_
            ]
    lines = ["#include <kerngrad.h>", *(f'_Static_assert({fact}, "{fact}");' for fact in facts)]
    command = ["cc", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert facts and done.returncode == 0, done.stderr


def test_functions_take_as_many_arguments_as_in_the_header():
    found = re.findall(r"KG_API [^(]*?(\w+)\(([^)]*)\)", (INCLUDE / "kerngrad.h").read_text())
    counts = {name: 0 if listed == "void" else listed.count(",") + 1 for name, listed in found}
    declared = {name: len(types) + 1 for name, types in _library._FALLIBLE.items()}  # and `error`
    declared |= {name: len(types) - 1 for name, types in _library._INFALLIBLE.items()}  # a result
    assert declared == {name: counts[name] for name in declared}
