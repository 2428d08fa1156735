"""The command's reading, converting and writing of .npy files."""

import io

import numpy as np
import pytest

from tests.support.shell import Shell

# Each kernel may write its buffer and does not, so the result shows what the command made of it.
SOURCE = """\
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Mixed { float weight; int tag; };
template <class T> __global__ void keep(T *data, int n) {
    for (int i = 0; i < n; i++) data[i] = data[n];
}
__global__ void retag(Mixed *data, int n) { data[n].tag += (int)data[n].weight; }
"""
GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7.5


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "keep.cu").write_text(SOURCE)
    return folder


@pytest.fixture
def through(command, sources, tmp_path):
    shell = Shell(command, sources, tmp_path)

    def run(c_type, data, more="", kernel=None):
        line = f"run keep.cu --kernel '{kernel or f'keep<{c_type}>'}' --grid 1 --block 1 {more}"
        return shell(line + " --device cpu --out {out} n=0 data={data}", data=data)

    return run


def assert_identical(outcome, expected):
    got = outcome.results()["data"]
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def file_of(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(header, data=b"\0" * 8):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (5, 1), (2, 3, 4), (3, 1, 2, 2)], ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_shapes_and_orders(through, shape, order, dtype):
    expected = GRID.ravel()[: np.prod(shape, dtype=int)].reshape(shape)
    assert_identical(through("float", expected.astype(dtype, order=order)), expected)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_versions(through, version):
    outcome = through("float", file_of(GRID, version))
    assert_identical(outcome, GRID)
    assert ((outcome.out / "data.npy").stat().st_size - GRID.nbytes) % 64 == 0


def test_a_header_from_another_writer(through):
    header = '{"shape":(2L,),"fortran_order":False,"descr":"=f4"}'
    assert_identical(through("float", with_header(header)), np.zeros(2, np.float32))


@pytest.mark.parametrize(
    ("c_type", "dtype"), [("short", "i2"), ("unsigned", "u4"), ("long long", "i8"), ("bool", "?")]
)
@pytest.mark.parametrize("given", ["?", "i1", "u1", ">i2", "i4", ">u4", "i8", "u8"])
def test_integers_are_accepted_exactly_where_they_fit(through, c_type, dtype, given):
    def limits(code):
        return (0, 1) if code == "?" else (int(np.iinfo(code).min), int(np.iinfo(code).max))

    (low, high), (given_low, given_high) = limits(dtype), limits(given)
    values = [max(low, given_low), 1, min(high, given_high)]
    assert_identical(through(c_type, np.array(values, given)), np.array(values, dtype))
    for outside in (low - 1, high + 1):
        if given_low <= outside <= given_high:
            outcome = through(c_type, np.array([0, outside], given))
            outcome.assert_refused(1, "`data`", f"holds {outside} at flat index 1")


@pytest.mark.parametrize(
    ("c_type", "dtype", "given"),
    [("float", "f4", "f8"), ("float", "f4", "f2"), ("float", "f4", "i8"), ("short", "i2", "f8")],
)
def test_other_types_need_cast(through, c_type, dtype, given):
    data = (2 * GRID).astype(given)
    through(c_type, data).assert_refused(1, "`data`", data.dtype.name, "--cast")
    assert_identical(through(c_type, data, "--cast"), data.astype(dtype))


@pytest.mark.parametrize("value", [0.5, np.nan, 1e30])
def test_cast_does_not_round_to_an_integer(through, value):
    through("short", np.array([value]), "--cast").assert_refused(1, "does not fit")


def test_cast_rounds_float16_as_numpy_does(through):
    every = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
    assert_identical(through("float", -every, "--cast"), -every.astype(np.float32))
    exact = np.append(every[:-1].astype(np.float64), [65536, 1e300])
    ties = (exact[:-1] + exact[1:]) / 2
    values = np.concatenate([-exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    with np.errstate(over="ignore"):
        assert_identical(through("__half", values, "--cast"), values.astype(np.float16))
    assert np.isnan(through("__half", np.array([np.nan]), "--cast").results()["data"])


def test_bfloat16(through):
    bits = np.arange(0, 0x7F800000, 0x8000 * 1001, dtype=np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    assert_identical(through("__nv_bfloat16", bits.view("f4"), "--cast"), rounded.view("V2"))
    assert_identical(through("__nv_bfloat16", rounded.view("V2")), rounded.view("V2"))
    widened = (rounded.astype(np.uint32) << 16).view("f4")
    assert_identical(through("float", rounded.view("V2"), "--cast"), widened)


@pytest.mark.parametrize("order", ["<", ">"])
def test_structs_with_mixed_fields(through, order):
    def structs(tag, order):
        return np.array([(2.5, tag), (1, 9)], [("weight", order + "f4"), ("tag", order + "i4")])

    assert_identical(through(None, structs(40, order), kernel="retag"), structs(42, "<"))
    through(None, GRID, kernel="retag").assert_refused(1, "`data`", "structured array")


def test_structs_of_one_type_count_as_that_type(through):
    points = GRID.view([("x", "f4"), ("rest", "f4", (3,))])
    assert_identical(through("float", points), points)


@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_char_takes_any_type(through):
    def nested(order):
        inner = np.dtype([("a", "u1"), ("λ", order + "f8", (2,))], align=True)
        return np.array(
            [([(1, (2, 3)), (4, (5, 6))], 7)] * 2, [("p", inner, 2), ("q", order + "i2")]
        )

    assert_identical(through("char", GRID.astype(">f8")), GRID.astype("<f8"))
    got = through("char", nested(">")).results()["data"]
    assert got.dtype == nested("<").dtype and np.array_equal(got, nested("<"))


def header_with(descr="'<f4'", order="False", shape="(2,)"):
    return with_header(f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}}}")


DAMAGED = {
    "text": (b"1.0 2.0 3.0\n", "not a .npy"),
    "archive": (b"PK\3\4" + bytes(60), "not a .npy"),
    "version": (b"\x93NUMPY\4\0" + bytes(60), "version 4.0"),
    "long header": (b"\x93NUMPY\2\0\xff\xff\xff\xff", "damaged"),
    "short data": (file_of(GRID)[:-1], "96 bytes"),
    "long data": (file_of(GRID) + b"\0", "goes on"),
    "huge shape": (header_with(shape="(1000000000000000,)"), "truncated"),
    "overflow": (header_with(shape=f"({2**32}, {2**32}, 2)"), "too large"),
    "negative": (header_with(shape="(-2,)"), "shape"),
    "many axes": (header_with(shape="(" + "1," * 65 + ")"), "shape"),
    "order": (header_with(order="0"), "damaged"),
    "no shape": (with_header("{'descr': '<f4', 'fortran_order': False}"), "shape"),
    "open string": (with_header("{'descr\\"), "damaged"),
    "deep": (header_with(descr="[('a', " * 5000), "nest"),
    "objects": (header_with(descr="'|O'"), "Python objects"),
    "complex": (file_of(np.ones(2, np.complex64)), "<c8"),
}


@pytest.mark.parametrize(("contents", "word"), DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_file(through, contents, word):
    through("float", contents).assert_refused(1, "`data`", ".npy", word)


def test_a_file_cut_anywhere(through):
    whole = file_of(GRID)
    for length in [*range(12), *range(12, len(whole), 13)]:
        through("float", whole[:length]).assert_refused(1, "`data`", "truncated")
