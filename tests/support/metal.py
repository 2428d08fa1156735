"""What stands in for Apple's runtime and compiler."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import kerngrad

ROOT = Path(__file__).parents[2]
FAKE = ROOT / "tests" / "fake_metal"


def build_stand_in(folder):
    """The library for KERNGRAD_METAL_LIBRARY."""
    library, own = folder / "fake_metal.so", kerngrad.library_path().resolve()
    flags = ["-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-shared", "-fPIC"]
    links = [own, f"-Wl,-rpath,{own.parent}", "-o", library]
    subprocess.run(["cc", *flags, f"-I{ROOT}/include", *FAKE.glob("*.c"), *links], check=True)
    return library


def find_clang():
    names = ["clang", *(f"clang-{version}" for version in range(30, 14, -1))]
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip("there is no clang")


def clang_complaints(source):
    """What clang says of Metal source, with real address spaces and the specification's functions.

    Metal's compiler makes a threadgroup variable static, which in C++ must be said. A cast between
    two spaces would pass as a C cast, so clang's own record of such casts is searched.
    """
    source = re.sub(r"\)\) threadgroup (\w+ \w+\[)", r")) static threadgroup \1", source)
    flags = [
        "-x",
        "c++",
        "--target=aarch64-linux-gnu",
        "-std=c++14",
        "-nostdinc",
        f"-I{FAKE}/include",
        "-Werror",
    ]
    flags += [
        "-Wdouble-promotion",
        "-Wimplicit-float-conversion",
        "-Wno-implicit-int-float-conversion",
    ]
    flags += ["-Wno-unknown-attributes", "-Wno-unknown-pragmas", "-fsyntax-only"]
    command = [find_clang(), *flags, "-Xclang", "-ast-dump", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    return done.stderr + "".join(re.findall(r".*<AddressSpaceConversion>.*\n", done.stdout))


def parse_with_crosstl(source):
    """Raises SyntaxError unless this independent parser takes the source."""
    lexer = pytest.importorskip("crosstl.backend.Metal.MetalLexer")
    parser = pytest.importorskip("crosstl.backend.Metal.MetalParser")
    return parser.MetalParser(lexer.MetalLexer(source).tokenize()).parse()
