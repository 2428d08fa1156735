"""Installing with pip and with CMake, each used from outside the checkout.

Nothing is downloaded: a new environment borrows this one's other packages. The library is built
once, without optimisation, from a git URL; the wheel is the one that pip keeps of that build.
"""

import os
import re
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import kerngrad

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("KERNGRAD_LIBRARY", "KERNGRAD_IMPORTER", "KERNGRAD_CLANG", "PYTHONPATH")
}


def run(*command, folder, succeeds=True, **environment):
    done = subprocess.run(
        command,
        cwd=folder,
        env=ENVIRONMENT | {"KERNGRAD_CACHE_DIR": f"{folder}/cache"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def first_block(page, language):
    return re.search(rf"^```{language}\b.*?\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)[1]


def commit_working_tree(folder):
    """Gives a git URL for the files as they are, committed or not."""
    git = ("git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}")
    run("git", "init", "-q", folder, folder=ROOT)
    run(*git, "add", "--all", folder=ROOT)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    run(*git, *author, "commit", "-q", "--no-gpg-sign", "-m", "Test", folder=ROOT)
    return f"git+{folder.as_uri()}@{run(*git, 'rev-parse', 'HEAD', folder=ROOT).strip()}"


def llvm_with_own_clang(folder):
    """An llvm-config whose clang is a link in `folder`, which a test can take away."""
    cache = (kerngrad.library_path().parent / "CMakeCache.txt").read_text()
    real = re.search(r"^KERNGRAD_LLVM_CONFIG:\w+=(.*)", cache, re.M)[1]
    (folder / "clang").symlink_to(Path(run(real, "--bindir", folder=folder).strip(), "clang"))
    script = folder / "llvm-config"
    script.write_text(f'#!/bin/sh\n[ "$1" = --bindir ] && exec echo {folder}\nexec {real} "$@"\n')
    script.chmod(0o755)
    return str(script)


def new_environment(folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder, folder=folder.parent)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin/python"


def test_pip_installs_a_git_url_and_a_wheel(tmp_path):
    for module in ("scikit_build_core", "torch"):
        pytest.importorskip(module)
    url = commit_working_tree(tmp_path / "repository")
    offline = ("--no-index", "--no-deps", "--no-build-isolation", f"--cache-dir={tmp_path}/pip")
    building = {
        "KERNGRAD_LLVM_CONFIG": llvm_with_own_clang(tmp_path),
        "SKBUILD_CMAKE_BUILD_TYPE": "None",
        "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count()),
    }
    from_git, from_wheel = (new_environment(tmp_path / name) for name in ("git", "wheel"))
    run(from_git, "-m", "pip", "install", *offline, url, folder=tmp_path, **building)
    run(from_git, "-m", "pip", "wheel", *offline, url, folder=tmp_path, **building)
    (wheel,) = tmp_path.glob("kerngrad-*-py3-none-*.whl")
    run(from_wheel, "-m", "pip", "install", *offline, wheel, folder=tmp_path)

    with zipfile.ZipFile(wheel) as archive:
        assert "kerngrad/py.typed" in archive.namelist()
        metadata = archive.read(f"kerngrad-{kerngrad.version()}.dist-info/METADATA").decode()
    assert re.findall(r"^Requires-Dist: (\w+)[^;\n]*$", metadata, re.M) == ["numpy"]

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    alone = "import sys, kerngrad; assert not {'torch', 'jax'} & {*sys.modules}\n"
    script = f"{alone}{first_block('README.md', 'python')}\nprint(kerngrad.library_path())"
    for python in (from_git, from_wheel):
        assert str(python.parents[1]) in run(python, "-c", script, folder=tmp_path)
        assert "cpu" in run(python.with_name("kerngrad"), "info", folder=tmp_path)

    (tmp_path / "clang").unlink()
    script = "import kerngrad; kerngrad.load('examples/softmax.cu', grid=1, block=1)"
    message = run(from_wheel, "-c", script, folder=tmp_path, succeeds=False, PATH="/nowhere")
    assert re.search(r"run `sudo apt-get install clang-\d+`", message)


def test_c_programs_build_against_an_installation(tmp_path):
    build, prefix = kerngrad.library_path().parent, tmp_path / "moved"
    run("cmake", "--install", build, "--prefix", tmp_path / "installed", folder=tmp_path)
    (tmp_path / "installed").rename(prefix)
    assert (prefix / "libexec/kerngrad/kerngrad-import").exists()
    (tmp_path / "app.c").write_text(first_block("docs/api.md", "c"))
    (tmp_path / "scale.cu").write_text(first_block("docs/api.md", "cuda"))
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.16)
        project(app C)
        find_package(kerngrad 0.1 REQUIRED)
        foreach(library kerngrad static)
            add_executable(with_${library} app.c)
            target_link_libraries(with_${library} kerngrad::${library})
        endforeach()
    """)
    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", folder=tmp_path)
    run("cmake", "--build", ".", folder=tmp_path)
    search = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    flags = run("pkg-config", "--cflags", "--libs", "kerngrad", folder=tmp_path, **search).split()
    run("cc", "app.c", *flags, "-o", "with_flags", folder=tmp_path)
    for program in ("with_kerngrad", "with_static", "with_flags"):
        assert run(f"./{program}", folder=tmp_path, **search) == "1 2 3, 14\n"
