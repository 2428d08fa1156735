"""A running maximum, and the sums that are rescaled by it, need no tape in any spelling.

Each thread reduces one column of `x`. The references take the plain two-pass form where they can.
"""

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven, zeros
from tests.support.gradients import check_gradient

THREADS, TRIPS = 4, 12
PARAMETERS = "const float *x, const float *v, float *y, int n, float c"
BODY = """
float m = {start}, s = 0, o = 0;
for (int k = 0; k < n; k += {step}) {{
    float a = x[k * 4 + t], b = v[k * 4 + t];
    {update}
}}
y[t] = m; y[4 + t] = s; y[8 + t] = o;"""
PLAIN = """float top = fmaxf(m, a), keep = expf(m - top), p = expf(a - top);
    s = s * keep + p; o = o * keep + p * b; m = top;"""
BRANCHY = """if (a > m) { float keep = expf(m - a); s = s * keep + 1; o = o * keep + b; m = a; }
    else { float p = expf(a - m); s += p; o += p * b; }"""
RESCALE_FIRST = """if (a >= m) { s *= __expf(m - a); o *= __expf(m - a); m = a; }
    s += __expf(a - m); o += b * __expf(a - m);"""
ORDERED_PAIR = """bool old = m > a;
    float high = old ? m : a, low = old ? a : m, shrink = expf(low - high);
    s = (old ? s : 1) + (old ? 1 : s) * shrink; o = (old ? o : b) + (old ? b : o) * shrink;
    m = high;"""
SELF_DIFFERENCE = """float before = m;
    if (a > m) { m = a; s = s * expf(before - m) + expf(a - m); o = o * expf(before - m) + b; }
    else { s += expf(a - m); o += b * expf(a - m); }"""
TWO_AT_ONCE = """float a2 = x[k * 4 + 4 + t], top = fmaxf(fmaxf(m, a), a2);
    s = s * expf(m - top) + expf(a - top) + expf(a2 - top);
    o = o * expf(m - top) + b * expf(a - top) + v[k * 4 + 4 + t] * expf(a2 - top); m = top;"""
UNROLLED = f"""for (int j = 0; j < 4; j++) {{
    a = x[(k + j) * 4 + t], b = v[(k + j) * 4 + t]; {BRANCHY} }}"""
GUARDED_START = PLAIN.replace("keep = expf", "keep = m == -INFINITY ? 0.0f : expf")


def make(launch, update, start="-INFINITY", step=1, x=None, c=0.7, n=TRIPS, body=BODY):
    source = kernel(PARAMETERS, body.format(start=start, step=step, update=update))
    x = 3 * uneven((TRIPS, THREADS), seed=1) if x is None else x
    v = uneven((TRIPS, THREADS), seed=2)
    return launch(source, 1, THREADS, x=x, v=v, y=zeros((3, THREADS)), n=n, c=c)


def largest(x):
    return np.take_along_axis(x, x.real.argmax(0)[None], 0)[0]


def two_passes(x, v, rate=1, taken=True, sign=1):
    m = sign * largest(np.where(taken, sign * x, -np.inf))
    p = np.where(taken, np.exp(rate * (np.where(taken, x, m) - m)), 0)
    return {"y": np.stack([m, p.sum(0), (p * v).sum(0)])}


def saves(case, wrt=("x", "v")):
    return [line for line in case.explain(["y"], wrt) if "on the tape" in line]


@pytest.mark.parametrize(
    ("update", "start", "step"),
    [
        (PLAIN, "-INFINITY", 1),
        (BRANCHY, "-INFINITY", 1),
        (RESCALE_FIRST, "-1e30f", 1),
        (ORDERED_PAIR, "-INFINITY", 1),
        (SELF_DIFFERENCE, "-INFINITY", 1),
        (TWO_AT_ONCE, "-INFINITY", 2),
        (GUARDED_START, "-INFINITY", 1),
        (UNROLLED, "-INFINITY", 4),
    ],
    ids=["plain", "branchy", "first", "pair", "self", "two", "guarded", "unrolled"],
)
def test_every_spelling_needs_no_tape(launch, update, start, step):
    case = make(launch, update, start, step)
    check_gradient(case, lambda x, v, **_: two_passes(x, v), ["x", "v"])
    assert not saves(case)


@pytest.mark.parametrize(
    ("power", "rate"),
    [
        ("expf(c * ((p) - (q)))", lambda c: c),
        ("expf(((p) - (q)) / c)", lambda c: 1 / c),
        ("exp2f((p) * c - (q) * c)", lambda c: c * np.log(2)),
        ("exp10f(0.25f * ((p) - (q)))", lambda _: 0.25 * np.log(10)),
    ],
)
def test_the_rate_may_be_any_fixed_factor(launch, power, rate):
    update = f"""\n#define POWER(p, q) {power}
    float top = fmaxf(m, a), keep = POWER(m, top), p = POWER(a, top);
    s = s * keep + p; o = o * keep + p * b; m = top;"""
    case = make(launch, update, "-100.0f")
    check_gradient(case, lambda x, v, c, **_: two_passes(x, v, rate(c)), ["x", "v", "c"])
    assert not saves(case, ["x", "v", "c"])


def test_a_running_minimum_with_sums_in_double(launch):
    update = (
        PLAIN.replace("fmaxf", "fminf").replace("m - top", "top - m").replace("a - top", "top - a")
    )
    case = make(launch, update, "INFINITY", body=BODY.replace(", s = 0", "; double s = 0"))
    check_gradient(case, lambda x, v, **_: two_passes(x, v, -1, sign=-1), ["x", "v"])
    assert not saves(case)


def test_skipped_trips_and_an_early_end(launch):
    case = make(launch, f"if (b < -0.3f) continue; if (k > 7 + t) break; {PLAIN}")
    rows = np.arange(TRIPS)[:, None] <= 7 + np.arange(THREADS)
    check_gradient(
        case, lambda x, v, **_: two_passes(x, v, taken=(v.real >= -0.3) & rows), ["x", "v"]
    )
    assert not [line for line in saves(case) if "`m`" in line or "`s`" in line]


def test_only_the_values_are_differentiated(launch):
    case = make(launch, BRANCHY)
    check_gradient(case, lambda x, v, **_: two_passes(x, v), ["v"])
    assert not saves(case, ["v"])


@pytest.mark.parametrize("n", [0, TRIPS])
def test_the_state_may_come_from_an_earlier_pass(launch, n):
    body = BODY.replace("s = 0, o = 0", "s = v[t], o = v[4 + t]")
    case = make(launch, PLAIN, "4 * v[8 + t]", n=n, body=body)

    def reference(x, v, **_):
        m = largest(np.vstack([4 * v[2], x[:n]]))
        old, p = np.exp(4 * v[2] - m), np.exp(x[:n] - m)
        return {"y": np.stack([m, v[0] * old + p.sum(0), v[1] * old + (p * v[:n]).sum(0)])}

    check_gradient(case, reference, ["x", "v"])
    assert not saves(case)


def test_a_loop_over_tiles_around_it(launch):
    inner = "for (int j = k; j < k + n / 3; j++) { a = x[j * 4 + t], b = v[j * 4 + t];"
    case = make(launch, f"{inner} {BRANCHY} }}", step="n / 3")
    check_gradient(case, lambda x, v, **_: two_passes(x, v), ["x", "v"])


@pytest.mark.parametrize(
    ("update", "shares"),
    [(PLAIN, [0.25, 0.25, 0.5]), (BRANCHY, [1, 0, 0]), (RESCALE_FIRST, [0, 0, 1])],
    ids=["halved", "first", "last"],
)
def test_ties_and_masked_elements(launch, update, shares):
    x = uneven((TRIPS, THREADS), seed=3) + np.float32(1e4)
    x[[2, 5, 9]], x[[0, 6]] = 1e4 + 2, -np.inf
    case = make(launch, update, "-3.402823466e38f", x=x)
    seed, v = uneven((3, THREADS), seed=4), case.arguments["v"]
    p = np.exp(x.astype(float) - (1e4 + 2))
    expected = p * (seed[1] + seed[2] * v)
    expected[[2, 5, 9]] += np.outer(shares, seed[0] - expected.sum(0))
    gradients = case.grad({"y": seed}, ["x", "v"]).gradients
    assert_close(gradients["x"], expected)
    assert_close(gradients["v"], p * seed[2])


def test_an_infinite_winner_takes_all(launch):
    x = uneven((TRIPS, THREADS), seed=3)
    x[4] = np.inf
    seed, case = uneven((3, THREADS), seed=4), make(launch, BRANCHY, x=x)
    gradients = case.grad({"y": seed}, ["x", "v"]).gradients
    assert_close(gradients["x"], np.isinf(x) * seed[0])
    assert_close(gradients["v"], np.isinf(x) * seed[2])


@pytest.mark.parametrize(
    "update",
    [
        f"if (m == -INFINITY) {{ m = a; s = 1; o = b; }} else {{ {PLAIN} }}",
        BRANCHY.replace("a > m", "a >= m").replace("= expf(m", "= m == -INFINITY ? 0 : expf(m"),
    ],
    ids=["restart", "guarded"],
)
def test_a_row_that_is_wholly_masked_may_keep_its_last_value(launch, update):
    case = make(launch, update, x=np.full((TRIPS, THREADS), -np.inf, np.float32))
    seed = uneven((3, THREADS), seed=4)
    assert_close(case.grad({"y": seed}, ["v"]).gradients["v"], np.outer(np.eye(TRIPS)[-1], seed[2]))


def step_by_step(update):
    def reference(x, v, **_):
        m, s, o = np.full(THREADS, -9.0), 0, 0
        for a, b in zip(x, v, strict=True):
            top = np.where(a.real > m.real, a, m)
            s, o = update(m, top, s, o, a, b)
            m = top
        return {"y": np.stack(np.broadcast_arrays(m, s, o))}

    return reference


@pytest.mark.parametrize(
    "update",
    [
        "s * exp(m - top) + exp(a - m), o",
        "s * exp(m - top) + exp(2 * (a - top)), o",
        "s * exp(m - top) * b + exp(a - top), o",
        "s * exp(m - top) + exp(a - top) * top, o",
        "s * exp(m - top) + exp(a - top), o + exp(a - top)",
        "s * exp(m - top) + exp(a - top), o * exp(m - top) + s",
        "s * exp(b * (m - top)) + exp(b * (a - top)), o",
    ],
)
def test_what_only_looks_like_it_keeps_its_tape(launch, update):
    s, o = update.split(", ")
    case = make(launch, f"float top = fmaxf(m, a), next = {s}; o = {o}; s = next; m = top;", "-9")
    names = {"exp": np.exp, "exp2": np.exp2}
    check_gradient(
        case, step_by_step(eval(f"lambda m, top, s, o, a, b: ({update})", names)), ["x", "v"]
    )
    assert saves(case)


def test_arms_that_add_different_terms(launch):
    case = make(launch, BRANCHY.replace("keep + b", "keep + 2 * b"), "-9")

    def update(m, top, s, o, a, b):
        keep, p = np.exp(m - top), np.exp(a - top)
        return s * keep + p, o * keep + p * b * np.where(a.real > m.real, 2, 1)

    check_gradient(case, step_by_step(update), ["x", "v"])


def test_a_running_sum_that_is_also_stored(launch):
    body = BODY.replace("y[8 + t] = o;", "")
    case = make(launch, PLAIN + "if (k == 5) y[8 + t] = s;", body=body)

    def reference(x, v, **_):
        return {"y": np.vstack([two_passes(x, v)["y"][:2], two_passes(x[:6], v[:6])["y"][1]])}

    check_gradient(case, reference, ["x", "v"])


def test_a_maximum_with_its_index_needs_no_tape(launch):
    body = BODY.replace("o = 0;", "o = 0; int at = 0;").replace("= o;", "= v[at * 4 + t];")
    case = make(launch, "if (a > m) { m = a; at = k; }", body=body)

    def reference(x, v, **_):
        picked = np.take_along_axis(v, x.real.argmax(0)[None], 0)[0]
        return {"y": np.stack([largest(x), 0 * picked, picked])}

    check_gradient(case, reference, ["x", "v"])
    assert not saves(case)


def test_a_value_that_follows_the_maximum(launch):
    case = make(launch, "if (a > m) { m = a; o = b * b; }", "-9")
    check_gradient(
        case,
        step_by_step(lambda m, top, s, o, a, b: (s, np.where(a.real > m.real, b * b, o))),
        ["x", "v"],
    )


def test_a_score_that_a_warp_sums_is_summed_again(launch, monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")
    body = f"""float m = -INFINITY, s = 0, o = 0;
    for (int k = 0; k < n; k++) {{
        float a = x[k * 32 + t], b = v[k * 32 + t];
        for (int d = 16; d; d /= 2) a += __shfl_xor_sync(~0u, a, d);
        {PLAIN}
    }}
    y[t] = o / s;"""
    x, v = uneven((5, 32), seed=1) / 4, uneven((5, 32), seed=2)
    case = launch(kernel(PARAMETERS, body), 1, 32, x=x, v=v, y=zeros(32), n=5, c=0.0)
    check_gradient(
        case, lambda x, v, **_: {"y": np.exp(x.sum(1)) @ v / np.exp(x.sum(1)).sum()}, ["x", "v"]
    )
    assert not saves(case)
