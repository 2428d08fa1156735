"""Kernels at the edge of what a planner may assume: each would be wrong if it assumed more."""

import numpy as np
import pytest

from tests.support import assert_close, kernel, uneven, zeros


@pytest.fixture(autouse=True)
def gpu_passes(monkeypatch):
    monkeypatch.setenv("KERNGRAD_GPU_PASSES", "1")


def doubles(shape, seed):
    return uneven(shape, seed, dtype=np.float64)


def test_the_parts_of_a_split_loop_add_at_their_own_addresses(launch):
    source = kernel(
        "const double *x, const double *w, int n, double *y",
        """double sum = 0;
        for (int k = 0; k < n; k++)
            sum += sin(x[i] * w[k]);
        y[i] = sum;""",
    )
    x, w, seed = doubles(32, 1), doubles(1000, 2), doubles(32, 3)
    case = launch(source, 1, 32, x=x, w=w, n=len(w), y=np.zeros(32))
    slopes = np.cos(np.outer(x, w))
    gradients = case.grad({"y": seed}, ["x", "w"]).gradients
    assert_close(gradients["x"], seed * (slopes @ w))
    assert_close(gradients["w"], (seed * x) @ slopes)


def test_a_search_is_not_split_like_a_sum(launch):
    source = kernel(
        "const double *x, const int *keys, int n, double *y",
        """int found = 0;
        for (int k = 0; k < n; k++)
            found |= keys[k] == i;
        y[i] = found ? x[i] * x[i] : x[i];""",
    )
    x, seed, keys = doubles(32, 1), doubles(32, 2), np.arange(2000, dtype=np.int32) - 1985
    case = launch(source, 1, 32, x=x, keys=keys, n=len(keys), y=np.zeros(32))
    slopes = np.where(np.isin(np.arange(32), keys), 2 * x, 1)
    assert_close(case.grad({"y": seed}, ["x"]).gradients["x"], seed * slopes)


def test_a_loop_is_not_split_from_a_read_of_what_it_added_up(launch):
    source = kernel(
        "const double *w, int n, double *sums, double *y",
        """for (int k = 0; k < n; k++)
            atomicAdd(&sums[i], sin(w[k]));
        y[i] = 3 * sums[i];""",
    )
    w, seed = doubles(1000, 1), doubles(32, 2)
    case = launch(source, 1, 32, w=w, n=len(w), sums=np.zeros(32), y=np.zeros(32))
    assert_close(case.grad({"y": seed}, ["w"]).gradients["w"], 3 * seed.sum() * np.cos(w))


def test_a_turned_loop_waits_for_the_scratch_of_other_threads(launch):
    source = kernel(
        "const double *x, const double *w, int n, double *y",
        """__shared__ double tile[8], own[8][32];
        if (t < 8)
            tile[t] = x[t];
        __syncthreads();
        for (int k = 0; k < 8; k++)
            own[k][t] = w[k * 32 + t];
        double sum = 0;
        for (int k = 0; k < 8; k++)
            sum += tile[k] * own[k][t];
        for (int k = 0; k < 8; k++)
            own[k][t] = w[k * 32 + t] + 1;
        y[t] = sum + own[n][t];""",
    )
    x, w, seed = doubles(8, 1), doubles((8, 32), 2), doubles(32, 3)
    case = launch(source, 1, 32, x=x, w=w, n=3, y=np.zeros(32))
    assert_close(case.grad({"y": seed}, ["x", "w"]).gradients["x"], w @ seed)


def test_lanes_that_skip_a_branch_do_not_add_at_the_address_that_it_computes(launch):
    source = kernel(
        "const float *x, const int *base, float *y",
        """if (t >= 8) {
            int at = base[blockIdx.x] + t % 4;
            y[t] = x[at] * x[at + 1];
        }""",
    )
    lanes = np.arange(32)

    def reference(x, base, y):
        at = base[0] + lanes % 4
        return {"y": np.where(lanes >= 8, x[at] * x[at + 1], y)}

    launch(source, 1, 32, x=uneven(12, 1), base=np.int32([5]), y=zeros(32)).check(reference)


def test_a_thread_takes_what_it_added_itself_without_a_barrier(launch):
    source = kernel(
        "const double *x, int leader, int at, double *y",
        """__shared__ double state[2];
        if (t * t == leader * leader)
            state[at] = x[0], state[1 - at] = x[1];
        double a = 0, b = 0;
        if ((t ^ leader) == 0)
            a = state[0], b = state[1];
        y[t] = a + 2 * b;""",
    )
    seed = doubles(32, 2)
    case = launch(source, 1, 32, x=doubles(2, 1), leader=0, at=0, y=np.zeros(32))
    case.launch_options["disable"] = "vectors"
    assert_close(case.grad({"y": seed}, ["x"]).gradients["x"], seed[0] * np.array([1, 2]))


def test_the_log_stays_in_step_when_one_of_its_values_turns_out_not_to_matter(launch):
    source = kernel(
        "const double *x, int *counts, double *y, double *z",
        """if (atomicAdd(&counts[i], 1) > 20)
            z[i] = 0;
        else
            z[32 + i] = 0;
        z[64 + i] = x[atomicAdd(&counts[32 + i], 1)];""",
    )
    counts = np.concatenate([np.arange(32), 31 - np.arange(32)]).astype(np.int32)
    seed = doubles(96, 2)
    case = launch(source, 1, 32, x=doubles(32, 1), counts=counts, y=np.zeros(32), z=np.zeros(96))
    assert_close(case.grad({"z": seed}, ["x"]).gradients["x"], seed[64:][::-1])


def test_a_store_is_not_widened_past_a_test_that_is_half_understood(launch):
    source = kernel(
        "const double *x, const unsigned char *room, double *y",
        """double v = 0;
        if ((unsigned)(2 * t - 2) < 3u * room[t])
            v = x[t - 1];
        y[t] = v * v;""",
    )
    room = np.full(32, 15, np.uint8)
    is_read = (np.arange(32) >= 1) & (2 * np.arange(32) - 2 < 45)
    case = launch(source, 1, 32, x=doubles(31, 1), room=room, y=np.zeros(32))
    case.launch_options["disable"] = "gather"
    case.check(lambda x, room, y: {"y": np.where(is_read, np.append(0, x) ** 2, 0)})


CLIP = """#include <kerngrad.cuh>
__device__ float clipped(float x) { return x; }
__device__ void clip(float, float, float d_y, float &d_x) { d_x = fminf(fmaxf(d_y, -1.f), 1.f); }
KG_REVERSE_RULE(clipped, clip);"""


def test_a_rule_sees_the_whole_sum_of_a_loop_that_could_be_split(launch):
    body = """float h = clipped(w[i]), sum = 0;
        for (int k = 0; k < n; k++) sum += sinf(h * x[k]);
        y[i] = sum;"""
    source = kernel("const float *x, const float *w, int n, float *y", body, before=CLIP)
    x, w = uneven(3000, 1, 0, 1), uneven(64, 2, 0, 1)
    case = launch(source, 1, 64, x=x, w=w, n=3000, y=zeros(64))
    assert_close(case.grad({"y": 1}, ["x", "w"]).gradients["w"], np.ones(64))
