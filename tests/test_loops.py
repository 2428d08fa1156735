"""Loops and branches are reversed along the path that each thread took, with each trip's values."""

import re

import numpy as np
import pytest

from tests.support import Error, Status, assert_close, integers, kernel, uneven, zeros

GRID, BLOCK = 3, 32
N = GRID * BLOCK


def doubles(shape, seed, low=-1.0, high=1.0):
    return uneven(shape, seed, low, high, np.float64)


def test_each_trip_sees_its_own_values_and_the_code_after_sees_the_last(launch):
    source = kernel(
        "const float *x, const float *w, int n, float *y",
        """float sum = 1.5f + x[i];
        for (int k = 0; k < n; k++)
            sum += sinf(sum) * w[k];
        y[i] = sum * sum * expf(-sum);""",
    )

    def reference(x, w, n, y):
        total = 1.5 + x
        for k in range(n):
            total = total + np.sin(total) * w[k]
        return {"y": total * total * np.exp(-total)}

    case = launch(source, GRID, BLOCK, x=uneven(N, 1), w=uneven(9, 2, -0.5, 0.5), n=0, y=zeros(N))
    for n in 7, 0, 1, 9:
        case.arguments["n"] = n
        case.check(reference)


def test_a_plain_sum_is_final_in_a_nonlinear_use_after_the_loop(launch):
    source = kernel(
        "const float *x, float start, int n, float *y",
        """float sum = start;
        for (int k = 0; k < n; k++)
            sum += x[i * n + k] * x[i * n + k];
        y[i] = logf(sum) * sum;""",
    )

    def reference(x, start, n, y):
        total = start + (x * x).sum(axis=1)
        return {"y": np.log(total) * total}

    launch(source, GRID, BLOCK, x=uneven((N, 5), 1), start=2.25, n=5, y=zeros(N)).check(reference)


def test_variables_that_trade_places_each_trip(launch):
    source = kernel(
        "const double *x, const int *trips, double *y",
        """double a = x[i], b = 0.5, c = -x[i];
        for (int k = 0; k < trips[i]; k++) {
            double old = a;
            a = b;
            b = c;
            c = cos(old) * a + old;
        }
        y[i] = a * b + c;""",
    )

    def reference(x, trips, y):
        state = np.array([x, 0.5 + 0 * x, -x])
        for k in range(trips.max()):
            a, b, c = state
            state = np.where(k < trips, [b, c, np.cos(a) * b + a], state)
        return {"y": state[0] * state[1] + state[2]}

    arguments = {"x": doubles(N, 1), "trips": integers(N, 2, 8), "y": np.zeros(N)}
    launch(source, GRID, BLOCK, **arguments).check(reference)


def test_break_continue_and_return_in_one_loop(launch):
    source = kernel(
        "const double *x, const int *action, double *y",
        """double v = x[i];
        for (int k = 0; k < 6; k++) {
            int what = action[i * 6 + k];
            v = sin(v) + 0.3;
            if (what == 0) break;
            v *= x[i];
            if (what == 1 || what == 2) continue;
            if (what == 3) { y[i] = v * v; return; }
            v = exp(v);
        }
        y[i] += cos(v);""",
    )

    def thread(x, actions, y):
        v = x
        for what in actions:
            v = np.sin(v) + 0.3
            if what == 0:
                break
            v *= x
            if what in (1, 2):
                continue
            if what == 3:
                return v * v
            v = np.exp(v)
        return y + np.cos(v)

    case = launch(source, 2, 24, x=doubles(48, 1), action=integers((48, 6), 2, 9), y=doubles(48, 3))
    case.check(lambda x, action, y: {"y": list(map(thread, x, action.tolist(), y))})


def test_do_while_runs_once_and_ends_on_a_computed_value(launch):
    source = kernel(
        "const double *x, double limit, double *y",
        """double v = x[i];
        do v = v * 1.3 + 0.1 * sin(v); while (v < limit);
        y[i] = sqrt(v);""",
    )

    def reference(x, limit, y):
        v, going = x, np.ones(N, bool)
        while going.any():
            v = np.where(going, v * 1.3 + 0.1 * np.sin(v), v)
            going = v.real < limit.real
        return {"y": np.sqrt(v)}

    x = doubles(N, 1, 0.01, 3.0)
    launch(source, GRID, BLOCK, x=x, limit=2.0, y=np.zeros(N)).check(reference)


def test_nested_loops_whose_inner_one_may_make_no_trip_or_leave_both(launch):
    source = kernel(
        "const double *x, const int *inner, double *y",
        """double v = x[i];
        for (int a = 0; a < i % 5; a++) {
            for (int b = 0; b < inner[i * 4 + a]; b++) {
                v = tanh(v) + x[i] * b;
                if (a + b == 5) goto done;
            }
            v = sin(v * v);
        }
    done:
        y[i] = v * x[i];""",
    )

    def thread(i, x, inner):
        v = x
        for a in range(i % 5):
            for b in range(inner[a]):
                v = np.tanh(v) + x * b
                if a + b == 5:
                    return v * x
            v = np.sin(v * v)
        return v * x

    case = launch(source, 2, 24, x=doubles(48, 1), inner=integers((48, 4), 2, 6), y=np.zeros(48))
    case.check(lambda x, inner, y: {"y": list(map(thread, range(48), x, inner.tolist()))})


def test_switch_falls_through_inside_a_loop(launch):
    source = kernel(
        "const double *x, double *y",
        """double v = x[i];
        for (int k = 0; k < 3; k++) {
            switch ((i + k * k) % 5) {
            case 0: v = sin(v);
            case 1: v *= x[i]; break;
            case 2: continue;
            default: v = cos(v);
            }
            v += 0.5 * v * v;
        }
        y[i] = v;""",
    )

    def reference(x, y):
        v = x
        for k in range(3):
            arm = (np.arange(N) + k * k) % 5
            u = np.select([arm == 0, arm == 1], [np.sin(v) * x, v * x], np.cos(v))
            v = np.where(arm == 2, v, u + 0.5 * u * u)
        return {"y": v}

    launch(source, GRID, BLOCK, x=doubles(N, 1), y=np.zeros(N)).check(reference)


# Each trip's `v` is needed in reverse, and only running the loop tells how many there are.
DECAY = kernel(
    "const double *x, const double *limit, double *y",
    """double v = x[i];
    while (v > limit[i])
        v = v / (1 + v);
    y[i] = 1 / v;""",
)


def decay(launch, block, trips, **settings):
    """Each trip adds one to 1 / v, so y = 1 / x + trips."""
    x = doubles(trips.size, 1, 0.5, 1.0)
    limit, y = 1 / (1 / x + trips - 0.5), np.zeros(trips.size)
    case = launch(DECAY, trips.size // block, block, x=x, limit=limit, y=y, **settings)
    return case, 1 / x + trips, -1 / x**2


def test_one_thread_may_make_far_more_trips_than_the_others(launch):
    trips = integers(128, 2, 40)
    trips[77] = 150_000
    case, y, slope = decay(launch, 32, trips)
    case.check_slopes(y, tolerance=1e-10, x=slope)


def test_storage_follows_the_trips_from_one_launch_to_the_next(launch):
    for most in 3, 20_000, 50:
        case, y, slope = decay(launch, 32, integers(64, most, most))
        case.check_slopes(y, tolerance=1e-10, x=slope)


def test_a_tape_too_large_for_the_grid_is_shared_by_turns(launch):
    budget = 4 << 20  # 64 blocks of 32 threads with 2,000 doubles each would take 31 MiB
    case, y, slope = decay(launch, 32, np.full(2048, 2000), launch_options={"workspace": budget})
    seed = doubles(2048, 3)
    result = case.grad({"y": seed}, ["x"])
    assert_close(result["y"], y, 1e-10)
    assert_close(result.gradients["x"], slope * seed, 1e-10)
    assert result.workspace_bytes <= budget + 4 * seed.nbytes


def test_a_loop_that_cannot_fit_is_refused_with_its_line_and_size(launch):
    budget = 4096
    case, _, _ = decay(launch, 64, np.full(128, 50_000), launch_options={"workspace": budget})
    with pytest.raises(Error) as raised:
        case.grad({"y": 1.0}, ["x"])
    assert raised.value.status == Status.OUT_OF_MEMORY
    assert raised.value.line in case.lines_with("while")
    cause = raised.value.message.splitlines()[0].split("error: ")[1].replace(",", "")
    sizes = [int(size) for size in re.findall(r"\d+", cause)]
    assert budget in sizes and max(sizes) > budget, cause


def workspace_by_trips(launch, source, slope):
    """The workspace at two loop lengths, for y[i] made from x[i] and the first n of w."""
    x, w, seed = doubles(N, 1), doubles(5000, 2), doubles(N, 3)
    case = launch(source, GRID, BLOCK, x=x, w=w, n=0, y=np.zeros(N))
    sizes = []
    for n in 10, 5000:
        case.arguments["n"] = n
        result = case.grad({"y": seed}, ["x", "w"])
        assert_close(result.gradients["x"], seed * slope(x[:, None], w[:n]).sum(axis=1))
        sizes.append(result.workspace_bytes)
    return sizes


def test_a_loop_that_only_sums_saves_nothing(launch):
    source = kernel(
        "const double *x, const double *w, int n, double *y",
        """double sum = 0;
        for (int k = 0; k < n; k++)
            sum += sin(x[i] * w[k]);
        y[i] = sum;""",
    )
    short, long = workspace_by_trips(launch, source, lambda x, w: w * np.cos(x * w))
    assert long == short


def test_values_and_conditions_that_can_be_read_again_are_not_saved(launch):
    source = kernel(
        "const double *x, const double *w, int n, double *y",
        """double sum = 0;
        for (int k = 0; k < n; k++) {
            double weight = w[k];
            if (weight > 0) sum += weight * weight * x[i];
        }
        y[i] = sum;""",
    )
    short, long = workspace_by_trips(launch, source, lambda x, w: w * w * (w > 0) + 0 * x)
    assert long == short
