"""What the shared library shows to the dynamic linker."""

import re
import subprocess
from pathlib import Path

import kerngrad

HEADER = Path(__file__).parents[1] / "include" / "kerngrad.h"


def inspect(*command):
    return subprocess.check_output([*command, kerngrad.library_path()], text=True)


def dynamic_entries(tag):
    return re.findall(rf"^\s*{tag}\s+(\S+)", inspect("objdump", "--private-headers"), re.MULTILINE)


def test_exports_are_the_headers_functions():
    declared = re.findall(r"^KG_API [^(]*\b(\w+)\(", HEADER.read_text(), re.MULTILINE)
    lines = inspect("nm", "--dynamic", "--defined-only", "--extern-only").splitlines()
    assert "kg_launch_run" in declared
    assert {line.split()[-1] for line in lines} == set(declared)


def test_soname_has_the_major_version():
    assert dynamic_entries("SONAME") == [f"libkerngrad.so.{kerngrad.version().split('.')[0]}"]


def test_only_the_c_library_is_needed():
    names = {re.split(r"[.-]", name)[0] for name in dynamic_entries("NEEDED")}
    assert "libc" in names
    assert names <= {"libc", "libm", "libdl", "libpthread", "ld"}
