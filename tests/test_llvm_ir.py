"""Kernels given as LLVM IR: what clang writes at each level, Numba's form, and invalid files."""

import shutil
import subprocess

import numpy as np
import pytest

from kerngrad import Error, Kernel
from tests.support import Status, assert_close, uneven, zeros

CLANG = shutil.which("clang-19") or shutil.which("clang")  # every LLVM that is supported reads 19
DEBUG = "-g --cuda-noopt-device-debug"

SOURCE = """
#define DEVICE __attribute__((device))
extern "C" DEVICE float __nv_expf(float), __nv_fast_sinf(float);
extern "C" DEVICE void __nv_sincosf(float, float *, float *);
struct Settings { float gain; int trips; };
__attribute__((constant)) float shift;

template <int lanes> __attribute__((global)) void rows(const float *x, Settings p, float *y) {
    __attribute__((shared)) float tile[32];
    int t = __nvvm_read_ptx_sreg_tid_x();
    float v = 0, s, c;
    for (int k = 0; k < p.trips; k++) v += __nv_expf(p.gain * x[2 * k + 1]) * x[t];
    __nv_sincosf(v, &s, &c);
    tile[t] = s * c + __builtin_truncf(4 * x[t]) + __nvvm_ex2_approx_ftz_f(shift);
    __syncthreads();
    v = __nv_fast_sinf(tile[31 - t]);
    v *= __nvvm_shfl_sync_bfly_f32(~0u, v, lanes, 31);
    __nvvm_atom_add_gen_f(y + t % 4, v);
}
template __attribute__((global)) void rows<1>(const float *, Settings, float *);
template __attribute__((global)) void rows<2>(const float *, Settings, float *);
"""


def compile_to_ir(folder, source, flags, suffix=".ll"):
    if not CLANG:
        pytest.skip("clang is not on the PATH")
    path, output = folder / "source.cu", folder / f"source{suffix}"
    path.write_text(source)
    usual = "--cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx80 -nocudainc -nocudalib"
    words = (
        f"{usual} --cuda-path=/nonexistent -emit-llvm {'-S' if suffix == '.ll' else '-c'} {flags}"
    )
    subprocess.run([CLANG, *words.split(), path, "-o", output], check=True)
    return output


@pytest.mark.parametrize(
    ("flags", "suffix", "names"),
    [
        ("-O0 -g", ".bc", "x p.gain p.trips y"),
        ("-O1 -fno-discard-value-names", ".ll", "x p.field0 p.field1 y"),
        (f"-O2 {DEBUG}", ".ll", "x p.gain p.trips y"),
        ("-O3", ".bc", "arg0 arg1.field0 arg1.field1 arg2"),
    ],
)
def test_what_clang_writes(launch, tmp_path, flags, suffix, names):
    names = [*names.split(), "shift"]
    values = uneven(32, seed=1), 0.25, 7, zeros(4), np.float32([0.5])

    def reference(**arguments):
        x, gain, trips, y, shift = (arguments[name] for name in names)
        v = np.exp(gain * x[1 : 2 * trips : 2]).sum() * x
        v = np.sin(np.sin(v) * np.cos(v) + np.trunc(4 * x.real) + 2**shift)[::-1]
        return {names[3]: y + (v * v[np.arange(32) ^ 2]).reshape(8, 4).sum(0)}

    path = compile_to_ir(tmp_path, SOURCE, flags, suffix)
    case = launch(path, 1, 32, kernel_name="rows<2>", **dict(zip(names, values, strict=True)))
    case.check(reference, tolerance=1e-4)
    assert case.kernel.find_parameter(names[0]).dtype == "float32"


# Model-written in the form of Numba's output: y[-1 - t] += a * x[t ^ 1, 1] ** 2.
NUMBA = """; ModuleID = "rows$1"
target triple = "nvptx64-nvidia-cuda"
@"_ZN08NumbaEnv8__main__4rowsE" = common global i8* null
define void @"SYMBOL"(i8* %"x.0", i8* %"x.1", i64 %"x.2", i64 %"x.3", float* %"x.4",
    i64 %"x.5.0", i64 %"x.5.1", i64 %"x.6.0", i64 %"x.6.1", float %"a", i8* %"y.0", i8* %"y.1",
    i64 %"y.2", i64 %"y.3", float* %"y.4", i64 %"y.5.0", i64 %"y.6.0") {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %i = sext i32 %t to i64
  %"$row" = mul i64 %i, %"x.6.0"
  %offset = add i64 %"$row", %"x.6.1"
  %start = ptrtoint float* %"x.4" to i64
  %address = add i64 %start, %offset
  %place = inttoptr i64 %address to float*
  %v = load float, float* %place
  %w = call float @square(float %v)
  %bits = bitcast float %w to i32
  %pair = call {i32, i1} @llvm.nvvm.shfl.sync.i32(i32 -1, i32 3, i32 %bits, i32 1, i32 31)
  %moved = extractvalue {i32, i1} %pair, 0
  %other = bitcast i32 %moved to float
  %scaled = fmul float %other, %"a"
  %last = sub i64 %"y.2", 1
  %j = sub i64 %last, %i
  %cell = getelementptr float, float* %"y.4", i64 %j
  %old = call float @llvm.nvvm.atomic.load.add.f32.p0f32(float* %cell, float %scaled)
  ret void
}
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare {i32, i1} @llvm.nvvm.shfl.sync.i32(i32, i32, i32, i32, i32)
declare float @llvm.nvvm.atomic.load.add.f32.p0f32(float*, float)
declare float @square(float)
!nvvm.annotations = !{!0}
!0 = !{i8* @"SYMBOL", !"kernel", i32 1}

; ModuleID = "square$2"
target triple = "nvptx64-nvidia-cuda"
define linkonce_odr float @square(float %v) {
  %w = call float @__nv_powif(float %v, i32 2)
  ret float %w
}
declare float @__nv_powif(float, i32)
""".replace(
    "SYMBOL",
    "_ZN8__main__4rowsB2v1E5ArrayIfLi2E1A7mutable7alignedEf5ArrayIfLi1E1C7mutable7alignedE",
)


def test_a_numba_kernel_takes_whole_arrays(command, device, tmp_path):
    x, seed = uneven((32, 3), seed=1), uneven(32, seed=2)
    for name, array in ("x", x), ("y", zeros(32)), ("seed", seed):
        np.save(tmp_path / f"{name}.npy", array)
    (tmp_path / "rows.ll").write_text(NUMBA)
    words = "grad rows.ll --grid 1 --block 32 x=x.npy a=3 y=y.npy --seed y=seed.npy --wrt x --out o"
    subprocess.run([command, *words.split(), "--device", device.kind], cwd=tmp_path, check=True)
    partner = np.arange(32) ^ 1
    assert_close(np.load(tmp_path / "o/y.npy"), 3 * x[partner, 1][::-1] ** 2)
    expected = 6 * x * [0, 1, 0] * seed[::-1][partner, None]
    assert_close(np.load(tmp_path / "o/x.grad.npy"), expected)


TARGET = 'target triple = "nvptx64-nvidia-cuda"\n'
FLAGS = '!llvm.module.flags = !{!0}\n!0 = !{i32 2, !"Debug Info Version", i32 3}\n'
LINKED = '!nvvmir.version = !{!1}\n!llvm.ident = !{!1, !2}\n!1 = !{!"one"}\n!2 = !{!"other"}'
EARLY_USE = "define ptx_kernel void @k() {\n%a = add i32 %b, 1\n%b = add i32 %a, 1\nret void }\n"


def calling(callee):
    body = f"call void @{callee}() ret void"
    return f"{TARGET}declare void @{callee}()\ndefine ptx_kernel void @k() {{ {body} }}"


INVALID = {
    "syntax": (TARGET + "define void @k() {\n  nonsense\n}", Status.BAD_SOURCE, "k.ll:3:3"),
    "dominance": (TARGET + EARLY_USE, Status.BAD_SOURCE, "does not dominate"),
    "an abort in the parser": (TARGET + EARLY_USE + FLAGS, Status.BAD_SOURCE, "not valid LLVM IR"),
    "cut bitcode": ("BC\xc0\xde\x35\x14\0\0\5\0\0\0", Status.BAD_SOURCE, "not valid LLVM IR"),
    "another target": ('target triple = "x86_64-pc-linux-gnu"', Status.UNSUPPORTED, "x86_64"),
    "no kernel": (TARGET + "define void @f() { ret void }", Status.BAD_SOURCE, "no kernel"),
    "an intrinsic": (calling("llvm.nvvm.wgmma.x"), Status.UNSUPPORTED, "tensor-core"),
    "an unknown function": (calling("__nv_mystery"), Status.BAD_SOURCE, "'__nv_mystery'"),
    "inlined libdevice": (
        NUMBA + LINKED,
        Status.UNSUPPORTED,
        "-nocudalib",
    ),
    "Fortran order": (NUMBA.replace("Li2E1A", "Li2E1F"), Status.UNSUPPORTED, "'x' is in Fortran"),
}


@pytest.mark.parametrize("name", INVALID)
def test_what_cannot_be_read_is_a_clear_error(tmp_path, name):
    text, status, words = INVALID[name]
    (tmp_path / "k.ll").write_bytes(text.encode("latin-1"))
    with pytest.raises(Error, match=words) as caught:
        Kernel(tmp_path / "k.ll")
    assert caught.value.status == status
