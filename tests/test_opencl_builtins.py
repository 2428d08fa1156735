"""OpenCL C's built-in functions, against an OpenCL driver that runs the same source.

With KERNGRAD_TEST_ALL_TYPES=1, every scalar type is tried in every length.
"""

import os

import numpy as np
import pytest

from tests.support import assert_equal, uneven

cl = pytest.importorskip("pyopencl")

DTYPES = {
    "char": np.int8,
    "uchar": np.uint8,
    "short": np.int16,
    "ushort": np.uint16,
    "int": np.int32,
    "uint": np.uint32,
    "long": np.int64,
    "ulong": np.uint64,
    "float": np.float32,
    "double": np.float64,
}
FLOATS, INTEGERS = list(DTYPES)[8:], list(DTYPES)[:8]
THREADS = 64

# Of a and b, which have any sign, p, which is positive, u in (-1, 1), and the small integer n.
MATHS = """
    acos(u) acosh(p+1) acospi(u) asin(u) asinh(a) asinpi(u) atan(a) atan2(a,b) atanh(u) atanpi(a)
    atan2pi(a,b) cbrt(a) ceil(a) copysign(a,b) cos(a) cosh(a) cospi(a) erf(a) erfc(a) exp(a) exp2(a)
    exp10(a) expm1(a) fabs(a) fdim(a,b) floor(a) fma(a,b,p) fmax(a,b) fmin(a,s) fmod(a,p) hypot(a,b)
    fract(a,&t)+8*t frexp(a,&n)+FLOAT(n) FLOAT(ilogb(a)) ldexp(a,n) ldexp(a,3) lgamma(p) log(p)
    lgamma_r(a,&n)*FLOAT(n) log2(p) log10(p) log1p(p) logb(a) mad(a,b,p) maxmag(a,b) minmag(a,b)
    modf(a,&t)+8*t (nextafter(a,b)-a)*0x1p24f pow(p,a) pown(a,n) powr(p,a) remainder(a,p) rint(a)
    remquo(a,p,&n)+FLOAT(n%8) rootn(p,n|1) rootn(a,n|1) round(a) rsqrt(p) sin(a) sincos(a,&t)+8*t
    sinh(a) sinpi(a) sqrt(p) tan(u) tanh(a) tanpi(u/4) tgamma(p) trunc(a) clamp(a,-p,p)
    clamp(a,-s,s) degrees(a) max(a,s) min(a,b) mix(a,b,u) mix(a,b,s) radians(a) step(a,b) step(s,a)
    sign(a) smoothstep(-p,p,a) smoothstep(-s,s,a) select(a,b,WIDE(n)) bitselect(a,b,(T)(-0.0f))
    FLOAT(isequal(floor(a),floor(b))) FLOAT(isnotequal(a,b)) FLOAT(isgreater(a,b))
    FLOAT(isless(a,b)) FLOAT(isgreaterequal(a,b)) FLOAT(islessequal(a,b)) FLOAT(islessgreater(a,b))
    FLOAT(signbit(a)) FLOAT(isfinite(1/trunc(a))) FLOAT(isinf(1/trunc(a))) FLOAT(isnan(sqrt(a)))
    (T)any(n) (T)all(n) FLOAT(isnormal(trunc(a))) FLOAT(isordered(sqrt(a),b))
    FLOAT(isunordered(a,sqrt(b))) (a<b?a:p)
"""
SINGLE = """
    native_cos(a) native_divide(a,p) native_exp(a) native_exp2(a) native_exp10(a) native_log(p)
    native_log2(p) native_log10(p) native_powr(p,a) native_recip(p) native_rsqrt(p) native_sin(a)
    native_sqrt(p) native_tan(u) half_exp(a) half_recip(p) half_sqrt(p) half_divide(a,p)
"""
GEOMETRY = "(T)dot(a,b) (T)length(a) (T)distance(a,b) normalize(a) normalize(a*0)"
WHOLE = """
    abs(a) abs_diff(a,b) add_sat(a,b) sub_sat(a,b) hadd(a,b) rhadd(a,b) clamp(a,min(b,c),max(b,c))
    clz(a) mad_hi(a,b,c) mad_sat(a,b,c) max(a,b) min(a,s) mul_hi(a,b) rotate(a,b) popcount(a)
    select(a,b,c) bitselect(a,b,c)
"""


def types(usual, scalars):
    if os.environ.get("KERNGRAD_TEST_ALL_TYPES"):
        usual = [(scalar, lanes) for scalar in scalars for lanes in (1, 2, 3, 4, 8, 16)]
    return pytest.mark.parametrize(("scalar", "lanes"), usual)


@pytest.fixture(scope="module")
def queue():
    try:
        return cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
    except cl.Error as error:
        pytest.skip(f"no OpenCL driver: {error}")


def run_on_driver(queue, source, x, y):
    flags = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=array) for array in (x, y)]
    cl.Program(queue.context, source).build("-w -cl-opt-disable").k(
        queue, (THREADS,), None, *buffers
    )
    result = np.empty_like(y)
    cl.enqueue_copy(queue, result, buffers[1])
    return result


@pytest.fixture
def both(launch, queue, tmp_path):
    """Evaluates expressions of a, b and c, which are x[0], x[1] and x[2], here and there."""

    def evaluate(scalar, lanes, x, result, expressions, more=""):
        n = lanes if lanes > 1 else ""
        wide = "long" if scalar == "double" else "int"
        load = f"vload{n}(i + {THREADS} * j, x)" if n else f"x[i + {THREADS} * j]"
        store = f"vstore{n}(v, i + {THREADS} * j, y)" if n else f"y[i + {THREADS} * j] = v"
        lines = "\n".join(
            f"{{ {more} {result}{n} v = convert_{result}{n}({text}); int j = {j}; {store}; }}"
            for j, text in enumerate(expressions)
        )
        source = f"""typedef {scalar}{n} T;
            #define FLOAT convert_{scalar}{n}
            #define INT convert_int{n}
            #define WIDE convert_{wide}{n}
            T get(global const {scalar} *x, int j) {{ int i = get_global_id(0); return {load}; }}
            kernel void k(global const {scalar} *x, global {result} *y) {{
                int i = get_global_id(0);
                T a = get(x, 0), b = get(x, 1), c = get(x, 2);
                {scalar} s = x[i] > 0 ? x[i] : 1;
                {lines}
            }}""".replace("intN", f"int{n}")
        path = tmp_path / "builtins.cl"
        path.write_text(source)
        y = np.zeros((len(expressions), THREADS * lanes), DTYPES[result])
        ours = launch(path, 2, THREADS // 2, x=x, y=y).run()["y"]
        return zip(expressions, ours, run_on_driver(queue, source, x, y), strict=True)

    return evaluate


@types([("float", 3)], FLOATS)
def test_floating_point_functions(both, scalar, lanes):
    x = uneven((3, THREADS * lanes), low=-3, high=3, dtype=DTYPES[scalar])
    expressions = (MATHS + SINGLE * (scalar == "float") + GEOMETRY * (lanes <= 4)).split()
    expressions += ["cross(a,b)"] * (lanes in (3, 4))
    more = "T p = fabs(c) + 0.25f, u = c / 3.25f, t; intN n = INT(2 * b);"
    for text, ours, theirs in both(scalar, lanes, x, scalar, expressions, more):
        loose = text.startswith(("native", "half"))
        tolerance = 2e-3 if loose else 1e-5 if scalar == "float" else 1e-12
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=text)


def extreme_integers(scalar, lanes):
    """Numbers of every size, with many at the ends of the range."""
    limits, random = np.iinfo(DTYPES[scalar]), np.random.default_rng(0)
    shape = 3, THREADS * lanes
    x = random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
    x >>= random.integers(0, limits.bits, shape, limits.dtype) * (random.random(shape) < 0.6)
    ends = random.choice(np.array([limits.min, limits.max, 0], limits.dtype), shape)
    return np.where(random.random(shape) < 0.15, ends, x)


@types([("uchar", 2), ("long", 1)], INTEGERS)
def test_integer_functions_and_conversions(both, scalar, lanes):
    n = lanes if lanes > 1 else ""
    expressions = WHOLE.split() + [f"convert_{to}{n}_sat(a)" for to in INTEGERS]
    expressions += [
        f"as_int{n}(convert_float{n}_{mode}(a))" for mode in ("rte", "rtz", "rtp", "rtn")
    ]
    if "long" not in scalar:
        expressions.append(f"upsample(a, as_u{scalar.removeprefix('u')}{n}(b))")
    for text, ours, theirs in both(
        scalar, lanes, extreme_integers(scalar, lanes), "long", expressions
    ):
        assert_equal(ours, theirs, text)


@types([("float", 2)], FLOATS)
def test_conversions_of_floats(both, scalar, lanes):
    n = lanes if lanes > 1 else ""
    shape = 3, THREADS * lanes
    x = (uneven(shape, 1, dtype=np.float64) * 2 ** uneven(shape, 2, -3, 40)).astype(DTYPES[scalar])
    x[0, :4] = 0.5, 1.5, -2.5, 255.5
    modes = "", "_rte", "_rtz", "_rtp", "_rtn"
    targets = "char", "uchar", "ushort", "long"
    expressions = [f"convert_{to}{n}_sat{mode}(a)" for to in targets for mode in modes]
    expressions += [f"as_int{n}(convert_float{n}{mode}(a))" for mode in modes]
    store = f"vstore_half{n}{{}}(a / 0x1p20f, 0, (half *)h)"
    expressions += [f"({store.format(m)}, as_int{n}(vload_half{n}(0, (half *)h)))" for m in modes]
    for text, ours, theirs in both(scalar, lanes, x, "long", expressions, "short h[16];"):
        assert_equal(ours, theirs, text)
