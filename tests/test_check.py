"""`kerngrad check`: each fault that it finds, beside the nearest kernel that has none."""

import re

import numpy as np
import pytest

from tests.support import QUICK_CC, Status, kernel
from tests.support.shell import Shell

XY = "const float *x, float *y"
HALVES = "#include <cuda_fp16.h>"
RULES = "#include <kerngrad.cuh>\n"


class Checked:
    def __init__(self, outcome, source):
        self.outcome, self.lines = outcome, source.splitlines()

    def line_of(self, text):
        (number,) = (n for n, line in enumerate(self.lines, 1) if text in line)
        return number

    def passes(self, *words):
        assert self.outcome.status == 0, self.outcome.stderr
        assert ("warning" in self.outcome.stdout) == ("warning" in words), self.outcome.stdout
        for word in words:
            assert word in self.outcome.stdout, self.outcome.stdout

    def fails(self, *words, at, note=None):
        """`at` and `note` are text on the lines that the message must point at."""
        self.outcome.assert_refused(1, *words)
        for kind, text in {"error": at, "note": note}.items():
            if text:
                place = rf"^kernel\.cu:{self.line_of(text)}:\d+: {kind}: "
                assert re.search(place, self.outcome.stderr, re.MULTILINE), self.outcome.stderr


@pytest.fixture
def check(command, tmp_path):
    """Checks two blocks of 64 threads on cpu, with x and y made up unless they are given."""

    def run(body, line="", parameters=XY, before="", after="", **arrays):
        source = kernel(parameters, body, before) + after
        (tmp_path / "kernel.cu").write_text(source)
        defaults = {"--grid ": "2", "--block ": "64", "--device ": "cpu", "x=": "128", "y=": "128"}
        words = [key + value for key, value in defaults.items() if key not in line]
        shell = Shell(command, tmp_path, tmp_path, KERNGRAD_CC=QUICK_CC)
        command_line = f"check kernel.cu --kernel kernel {' '.join(words)} {line}"
        return Checked(shell(command_line, **arrays), source)

    return run


@pytest.fixture
def watch(check):
    """The same without derivatives, so that nothing is compiled."""
    return lambda body, line="", **rest: check(body, f"--no-derivatives {line}", **rest)


class TestAccesses:
    def test_out_of_bounds(self, watch):
        watch("y[i] = x[i + 1];").fails(
            "thread (63,0,0) of block (1,0,0) reads x[128], out of bounds", at="x[i + 1]"
        )

    def test_local_array(self, watch):
        body = "float a[4] = {};\na[t % 5] = x[i];\ny[i] = a[t % 4];"
        watch(body).fails("thread (4,0,0)", "writes a[4]", at="a[t % 5]")

    def test_shared_array_that_is_never_read(self, watch):
        body = "__shared__ float s[63];\ns[t] = x[i];\ny[i] = s[t] + 1;"
        watch(body).fails("writes s[63]", at="s[t] = ")

    def test_misaligned_vector(self, watch):
        body = "float4 v = *(const float4 *)(x + STEP * t);\ny[i] = v.x + v.y;"
        watch(body, "-DSTEP=2 x=256").fails("16 bytes at byte 8 of x", "misaligned", at="float4 v")
        watch(body, "-DSTEP=4 x=256").passes()

    def test_failed_assertion(self, watch):
        watch("assert(i != 70);\ny[i] = x[i];").fails("thread (6,0,0) of block (1", at="assert")


class TestRaces:
    TILE = "__shared__ float s[64];\ns[t] = x[i];\n"

    def test_a_sum_by_all_threads_is_told_to_use_an_atomic(self, watch):
        watch("y[t / 2] += x[i];").fails("in a race", "use an atomic", at="+= x")

    def test_write_after_read(self, watch):
        body = (
            self.TILE + "__syncthreads();\nfloat v = s[63 - t];\nSYNC;\ns[t] = 2 * v; y[i] = s[t];"
        )
        watch(body, "-DSYNC=").fails(
            "writes s[0] in a race with thread (63", at="2 * v", note="63 -"
        )
        watch(body, "-DSYNC=__syncthreads()").passes()

    @pytest.mark.parametrize("writer", [0, 40, 63])
    def test_write_after_a_broadcast(self, watch, writer):
        body = (
            self.TILE + "__syncthreads();\ny[i] = s[5];\n__syncwarp();\nif (t == WRITER) s[5] = 7;"
        )
        body += "\n__syncthreads(); y[i] += s[t];"
        watch(body, f"-DWRITER={writer}").fails("writes s[5] in a race", at="= 7", note="= s[5]")

    @pytest.mark.parametrize("sync", ["", "__ballot_sync(~0u,t)"])
    def test_within_a_warp(self, watch, sync):
        body = self.TILE + f"{sync};\ny[i] = s[t ^ 1];"
        watch(body).fails("race", at="t ^ 1", note="s[t] =")

    def test_warp_barrier_orders_its_warp_alone(self, watch):
        body = self.TILE + "__syncwarp();\ny[i] = s[t ^ FAR];"
        watch(body, "-DFAR=31").passes()
        watch(body, "-DFAR=32").fails("race", "__syncthreads()", at="FAR", note="s[t] =")

    def test_volatile_warp(self, watch):
        body = """__shared__ volatile float s[64]; s[t] = x[i]; __syncthreads();
            for (int d = 32; d > 0; d /= 2) if (t < d) s[t] += s[t + d];
            if (t == 0) y[blockIdx.x] = s[0];"""
        watch(body).passes()

    def test_shuffle_completes_earlier_reads(self, watch):
        watch("float v = y[i ^ 1];\ny[i] = __shfl_xor_sync(~0u, v, 2);").passes()

    def test_between_blocks(self, watch):
        body = "float v = y[(i + 64) % 128];\n__syncthreads();\ny[i] = v;"
        watch(body).fails("of block (1,0,0)", "of block (0,0,0)", "race", at="float v", note="= v;")

    def test_many_writers_need_one_value(self, watch):
        watch("y[0] = x[0];").passes()
        watch("__shared__ float s; s = x[0]; y[i] = s;").passes()
        watch("y[0] = x[blockIdx.x];").fails("writes y[0] in a race", "atomic", at="y[0]")

    def test_lost_update(self, watch):
        watch("y[blockIdx.x] += 1;").fails("race", at="+= 1")

    def test_one_block_clears_what_all_add_to(self, watch):
        body = "if (i == 0) *y = 0;\n__syncthreads();\natomicAdd(y, x[i]);"
        watch(body).fails("updates y[0] in a race", at="atomicAdd", note="*y = 0")

    def test_read_that_spares_an_atomic(self, watch):
        body = """__shared__ int most; if (t == 0) most = 0; __syncthreads();
            if (t > most) atomicMax(&most, t);
            SYNC;
            y[i] = most;"""
        watch(body, "-DSYNC=__syncthreads()").passes()
        watch(body, "-DSYNC=").fails("reads `most` in a race", at="= most", note="atomicMax")

    def test_one_buffer_under_two_names(self, watch):
        watch("y[i] = x[127 - i];").passes()
        watch("y[i] = x[127 - i];", "y=@x").fails("race", at="127")

    def test_bytes_of_one_word(self, watch):
        body = "__shared__ int w[16];\n((char *)w)[t] = t;\nSYNC;\ny[i] = w[t / 4];"
        watch(body, "-DSYNC=__syncthreads()").passes()
        watch(body, "-DSYNC=").fails("race", at="t / 4", note="char")

    def test_loss_is_read_while_the_row_is_overwritten(self, watch):
        """A classifier that turns its logits into their gradient in place."""
        body = """float *row = y + 64 * blockIdx.x;
            if (t == 0) loss[blockIdx.x] = -logf(row[target[blockIdx.x]]);
            row[t] = row[t] - (t == target[blockIdx.x]);"""
        parameters = f"{XY}, float *loss, const int *target"
        watch(body, "loss=2 target=2:40..50", parameters=parameters).fails(
            "race", at="row[t] =", note="logf"
        )


class TestBarriersAndMasks:
    def test_two_skipped_barriers(self, watch):
        body = """if (t < 32) __syncthreads();
            if (t >= 32) { y[i] = x[i]; __syncthreads(); }"""
        watch(body).fails("waits at another", at="t < 32", note="t >= 32")

    def test_loop_with_uneven_trips(self, watch):
        body = "for (int k = 0; k <= t % 2; k++) { y[i] += x[k]; __syncthreads(); }\n"
        watch(body).passes()
        watch(body + "__syncthreads(); // after").fails("barrier", at="for (", note="after")

    def test_leavers_finish_before_the_barrier_opens(self, watch):
        body = """__shared__ float s[64];
            if (t < 32) { __syncthreads(); y[i] = s[t + 32]; } else s[t] = x[i];"""
        watch(body).passes()

    @pytest.mark.parametrize(("value", "line"), [("5", "--no-derivatives"), ("x[i] + 1e-5f", "")])
    def test_leaver_of_two_statements_with_barriers(self, check, value, line):
        """kerngrad runs the last line too late, which changes a result, or only a derivative."""
        body = f"""__shared__ float s[64]; s[t] = 1; __syncthreads();
            if (t < 32) {{ __syncthreads(); y[i] = s[t + 32]; }} // first
            if (t < 16) {{ __syncthreads(); y[i] += s[t + 16]; }}
            s[t] = {value}; // last"""
        x = np.ones(128, np.float32)
        check(body, line + " x={x}", x=x).fails("skips this barrier", at="first", note="last")

    def test_mask_names_lanes_that_wait_elsewhere(self, watch):
        body = "if (t % 32 < 16) y[i] = __shfl_xor_sync(MASK, x[i], 1);\n__syncthreads();"
        watch(body, "-DMASK=~0u").fails("0xffffffff", "thread (16,0,0)", at="MASK", note="__synct")
        watch(body, "-DMASK=0xffff").passes()
        watch(body, "-DMASK=__activemask()").passes()
        watch(body, "-DMASK=0xff").fails("thread (8,0,0)", "own lane", at="MASK")

    @pytest.mark.parametrize(
        "call", ["__shfl_xor_sync(MASK, v, 1)", "__ballot_sync(MASK, v > 0.5f)"]
    )
    def test_mask_names_lanes_that_skip_it(self, watch, call):
        body = f"float v = x[i];\nif (t % 32 < 16) v += {call};\ny[i] = v;"
        watch(body, "-DMASK=~0u").fails("names thread (16,0,0)", "skips", at="MASK", note="y[i]")
        watch(body, "-DMASK=0xffff").passes()

    @pytest.mark.parametrize(
        "body",
        [
            "if (t % 32 > 23 || t < 4) { y[i] = 0; return; }\ny[i] = PAIR;",
            "if (t % 32 < 16) y[i] = PAIR; else y[i] = 0;",
            "float v = 0;\nfor (int k = 0; k <= t / 2; k++) v += PAIR;\ny[i] = v;",
        ],
    )
    def test_mask_may_name_lanes_that_return(self, watch, body):
        watch(body, before="#define PAIR __shfl_xor_sync(~0u, x[i], 1)").passes()

    def test_source_that_has_returned(self, watch):
        body = """if (i >= COUNT) return;
            float v = x[i];
            for (int d = 16; d > 0; d /= 2) v = fmaxf(v, __shfl_down_sync(~0u, v, d));
            if (t % 32 == 0) y[i] = v;"""
        watch(body, "-DCOUNT=96").passes()
        watch(body, "-DCOUNT=100").fails(
            "block (1,0,0)", "does not come here", at="__shfl", note="y[i]"
        )

    def test_masks_differ(self, watch):
        watch("__syncwarp(t % 32 ? ~1u : ~0u);\ny[i] = 1;").fails("whose mask", at="__syncwarp")

    def test_source_outside_the_mask(self, watch):
        body = """if (t % 32 < 16) {
                float v = __shfl_down_sync(0xffff, x[i], 8);
                if (t % 32 < USED) y[i] = v;
            }
            __syncthreads();"""
        watch(body, "-DUSED=8").passes()
        watch(body, "-DUSED=9").fails("from lane 16", at="__shfl", note="USED")

    def test_width(self, watch):
        watch("y[i] = __shfl_sync(~0u, x[i], 0, 24);").fails("width 24", at="24")

    def test_warp_barriers_in_two_arms_pair(self, watch):
        body = """__shared__ float s[64];
            if (t % 2) { s[t] = x[i]; __syncwarp(); } else { __syncwarp(); y[i] = s[t + 1]; }"""
        watch(body).passes()

    def test_waiting_for_another_thread(self, watch):
        body = "if (i == 127) atomicExch(flag, 1);\nwhile (atomicAdd(flag, 0) == 0) {}"
        watch(body, "flag=1", parameters=f"{XY}, int *flag").fails("waits for", at="while")


class TestUninitialised:
    def test_read_and_dropped(self, watch):
        body = """__shared__ float s[65]; s[t] = x[i]; __syncthreads();
            float right = 2 * s[t + 1];
            y[i] = t < LAST ? right : 0;"""
        watch(body, "-DLAST=63").passes()
        watch(body, "-DLAST=64").fails("s[64], which is uninitialised", at="t + 1", note="LAST")

    def test_each_block_starts_afresh(self, watch):
        body = "__shared__ float s[64];\nif (i < 64) s[t] = 1;\nif (s[t] > 0) y[i] = 1;"
        watch(body).fails("block (1,0,0)", "decides this branch", at="> 0")

    def test_local_array(self, watch):
        body = "int a[4];\na[t % 3] = 1;\ny[i] = x[a[t % 4]];"
        watch(body).fails("thread (3,0,0)", "a[3]", "address", at="t % 4")

    def test_accumulator(self, watch):
        body = "float sum;\nfor (int k = 0; k <= t; k++) sum += x[k];\ny[i] = sum;"
        watch(body).fails("`sum`, which is uninitialised", at="for (", note="y[i]")

    @pytest.mark.parametrize(
        "body",
        [
            "float v;\nfloat used = v * x[i];\ny[i] = used;",
            "float3 v; v.x = x[i];\nfloat used = v.x + v.z;\ny[i] = used;",
            "float v;\nfloat used = expf(v);\ny[i] = used;",
            "int k;\nint used = k + t;\ny[i] = x[used];",
            "int k;\nbool used = k < t;\nif (used) y[i] = 1;",
        ],
    )
    def test_variable_that_is_never_set(self, watch, body):
        watch(body).fails("a variable that is uninitialised", at="used =", note="y[i]")

    def test_unset_field_that_is_dropped(self, watch):
        body = "float3 v; v.x = x[i]; v = make_float3(2 * v.x, 2 * v.y, 2 * v.z); y[i] = v.x;"
        watch(body).passes()

    def test_path_with_no_return(self, watch):
        before = "__device__ float f(float v) {\nif (v > LEAST) return v * v;\n}"
        watch("y[i] = f(x[i]);", "-DLEAST=0", before=before).passes()
        watch("y[i] = f(x[i]);", "-DLEAST=0.5f", before=before).fails("`return_value`", at="LEAST")

    @pytest.mark.parametrize("operator", ["/", "%"])
    def test_integer_division_by_zero(self, watch, operator):
        body = f"int k = i {operator} (t - 9);\ny[i] = GUARD ? x[abs(k) % 128] : 0;"
        watch(body, "-DGUARD=t!=9").passes()
        watch(body, "-DGUARD=1").fails("thread (9,0,0)", "by zero", at="int k", note="GUARD")

    def test_histogram_that_is_not_cleared(self, watch):
        body = "__shared__ float h[4];\natomicAdd(h + t % 4, x[i]); __syncthreads();\ny[i] = h[0];"
        watch(body).fails("h[0], which is uninitialised", at="atomicAdd")

    def test_padding_may_be_copied(self, watch):
        body = """__shared__ Cell s[64]; s[t].kind = t; s[t].mass = x[i]; __syncthreads();
            cells[i] = s[63 - t];"""
        before = "struct Cell { char kind; double mass; };"
        watch(body, "cells=128", parameters=f"{XY}, Cell *cells", before=before).passes()


class TestNumbers:
    def test_first_nan(self, watch):
        body = "float d = x[i] - 2;\nfloat l = logf(d);\ny[i] = 3 * l;"
        watch(body).fails("computes log(-1.", "a NaN and reaches y[0]", "made up", at="logf")

    def test_overflow_is_blamed_for_the_nan_that_follows(self, watch):
        body = "float e = expf(400 * x[i]);\ny[i] = e / (1 + e);"
        watch(body).fails("exp(", "infinite", at="expf")

    def test_harmless_extremes(self, check):
        body = """float nan = sqrtf(-x[i]), huge = expf(400 * x[i]);
            y[i] = t % 2 ? -INFINITY : 1 / (1 + huge) + fmaxf(nan, x[i]);"""
        check(body).passes("jvp on cpu agrees", "grad on cpu agrees")

    def test_an_infinity_may_stay_in_a_buffer_that_is_no_output(self, check):
        body = "table[i] = logf(t % 2 * x[i]);\ny[i] = expf(table[i]);\n"
        settings = {"parameters": XY + ", float *table"}
        check(body, "table=128", **settings).fails("log(0)", "out of --of", at="logf")
        check(body, "table=128 --of y", **settings).passes("grad on cpu agrees")
        check(body + "table[i] *= 0;", "table=128 --of y", **settings).fails("log(0)", at="logf")

    def test_nan_in_an_input_is_the_users(self, check):
        x = np.float32([np.nan, *range(127)])
        check("y[i] = x[i] * x[i];", "x={x}", x=x).passes("grad on cpu agrees")

    def test_half_overflows(self, watch):
        body = "y[i] = __half2float(__float2half(1e6f * x[i]));"
        watch(body, before=HALVES).fails("as a float16", at="1e6")

    def test_infinite_derivative(self, check):
        check("float r = sqrtf(x[i]);\ny[i] = 2 * r;", "x={x}", x=np.float32(range(128))).fails(
            "sqrt(0), whose derivative is not finite and reaches the tangent of y[0]", at="sqrtf"
        )

    def test_derivative_overflows(self, check):
        body = "float v = x[i];\nfor (int k = 0; k < 999; k++) v = 3.9f * v * (1 - v);\ny[i] = v;"
        check(body).fails("whose derivative overflows", at="3.9f")

    def test_a_tangent_that_overflows_only_on_the_way(self, check):
        body = "float e = expf(300 * x[i]);\ny[i] = 1 / (1 + e);"
        x = np.full(128, 0.29, np.float32)
        check(body, "x={x}", x=x).fails("exp(87", "the tangent of y[", at="expf")

    def test_subnormal(self, watch):
        watch("y[i] = x[i] * 1e-20f * 1e-20f;").passes("warning", "computes the subnormal")


class TestDerivatives:
    CUBE = """__device__ float cube(float v) { return v * v * v; }
        __device__ void back(float v, float, float d, float &dv) { dv = FACTOR * v * v * d; }
        KG_REVERSE_RULE(cube, back);"""
    BACKWARD = """__global__ void back(float *d_x, const float *x, const float *d_y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            %s
        }
        KG_BACKWARD_KERNEL(kernel, back);"""

    def test_kinks_and_ties(self, check):
        body = """float v = x[i];
            y[i] = fabsf(v) + fmaxf(v, x[i ^ 1]) + (v > 0 ? v : 0.1f * v)
                 + floorf(v) + fmodf(v, 1);"""
        x = np.float32(np.arange(128) // 2 % 5 - 2)
        check(body, "x={x}", x=x).passes("jvp on cpu agrees", "grad on cpu agrees")

    def test_derivative_that_cancels(self, check):
        body = "float v = x[i], s = sinf(v), c = cosf(v);\ny[i] = s * s + c * c;"
        check(body, "--wrt x").passes("jvp on cpu agrees", "grad on cpu agrees")

    def test_rounding_decides_a_branch(self, check):
        """The residual is zero with two roundings, and not with a fused multiply-add."""
        body = "float v = x[i];\ny[i] = v * v - squares[i] == 0 ? v : -v;"
        x = np.random.default_rng(0).uniform(1, 2, 128).astype(np.float32)
        check(body, "x={x} squares={s}", f"{XY}, float *squares", x=x, s=x * x).passes(
            "warning", "a comparison that rounding decides"
        )

    def test_many_writers_of_equal_inputs(self, check):
        x = np.ones(128, np.float32)
        check("y[t / 16] = x[i];", "x={x}", x=x).passes("jvp on cpu agrees", "grad on cpu agrees")

    def test_doubles_as_floats(self, check):
        body = (
            "__shared__ double s[64];\ns[t] = exp(0.5 * x[i]); __syncthreads();\ny[i] = s[t ^ 1];"
        )
        check(body, "--profile apple --double-as-float").passes("grad on cpu agrees")
        check(body, "--profile apple --no-derivatives").fails("64-bit floats", at="exp")

    def test_sign_bit(self, check):
        body = "y[i] = __int_as_float(__float_as_int(x[i]) & 0x7fffffff);"
        check(body, "x=128:-1..1").passes("jvp on cpu agrees", "grad on cpu agrees")

    def test_rule(self, check):
        arguments = {"body": "y[i] = cube(x[i]);", "before": RULES + self.CUBE}
        check(line="-DFACTOR=3", **arguments).passes("grad on cpu agrees")
        check(line="-DFACTOR=3.01f", **arguments).fails(
            "with the rule of `cube`", "tangent of y[", "finite differences give", at="y[i] ="
        )

    def test_stopped_gradient(self, check):
        check("y[i] = x[i] * kg_stop_gradient(x[i]);", before=RULES).passes("grad on cpu agrees")

    def test_rule_for_a_function_on_bits(self, check):
        before = """__device__ float half_of(float v)
            { return __int_as_float(__float_as_int(v) - 0x800000); }
            __device__ void back(float, float, float d, float &dv) { dv = d / 2; }
            KG_REVERSE_RULE(half_of, back);"""
        check("y[i] = half_of(x[i]);", before=RULES + before).passes("warning", "no derivative is")

    def backward(self, check, statement, line=""):
        return check("y[i] = x[i] * x[i];", line, before=RULES, after=self.BACKWARD % statement)

    def test_backward_kernel(self, check):
        self.backward(check, "d_x[i] = 2 * x[i] * d_y[i];").passes("grad on cpu agrees")

    def test_backward_kernel_with_one_element_a_little_wrong(self, check):
        statement = "d_x[i] = (i == 7777 ? 2.01f : 2) * x[i] * d_y[i];"
        self.backward(check, statement, "--grid 1024 x=65536 y=65536").fails(
            "with the backward kernel `back`", "gradient of x[7777]", at="void back"
        )

    def test_backward_kernel_is_watched(self, check):
        self.backward(check, "d_x[i / 2] += d_y[i];").fails("in `back`", "race", at="i / 2")
        self.backward(check, "d_x[i + 1] = d_y[i];").fails("writes d_x[128]", at="i + 1")

    def test_refusal_is_a_failure(self, check):
        check("y[i] = x[i];\n__threadfence();").fails("device-wide fence", at="__threadfence")

    def test_names(self, check):
        check("y[i] = x[i];", "--of x").fails("`x` is no floating-point output", at="__global__")


class TestLongLaunches:
    BODY = """float v = x[i];
        for (int k = 0; k < 2000; k++) v = 0.999f * v + 0.01f * x[k % 64];
        y[i == BAD ? 0 : i] = v;"""
    LINE = "--grid 128 x=8192 y=8192"

    def test_sample(self, check):
        check(self.BODY, f"{self.LINE} -DBAD=-1").passes("a sample of", "grad on cpu agrees")

    def test_all_blocks(self, watch):
        watch(self.BODY, f"{self.LINE} -DBAD=8000 --all-blocks").fails("race", at="BAD")

    def test_endless_loop(self, watch, monkeypatch):
        monkeypatch.setenv("KERNGRAD_TIME_LIMIT", "1")
        body = "int k = t;\nwhile (k != x[0]) k ^= 1;\ny[0] = k;"
        watch(body, "--block 1024").fails("is still in this loop", at="while")


class TestMadeUpInputs:
    def test_ranges_and_types(self, watch):
        body = """assert(x[i] >= -3 && x[i] <= -2 && y[i] >= 0.25f && y[i] <= 1 && order[i] == i);
            assert(kind[i] == 7 || kind[i] == 8); assert(((const __half *)raw)[i] > __half(0));"""
        parameters = f"{XY}, const long *order, const char *kind, const void *raw"
        line = "x=2x64:-3..-2 order=128 kind=128:7..8 raw=128:float16"
        watch(body, line, parameters=parameters, before=HALVES).passes()

    @pytest.mark.parametrize(
        ("word", "status", "message"),
        [
            ("x=8x", 2, "no shape"),
            ("x=8:0-1", 2, "no shape"),
            ("x=8:2..1", 1, "the lesser first"),
            ("x=99999999999x99999999999", 1, "larger than any memory"),
        ],
    )
    def test_bad_shape(self, watch, word, status, message):
        watch("y[i] = x[i];", word).outcome.assert_refused(status, message)


def test_from_python_on_raw_pointers(launch):
    body = "y[i] = sqrtf(x[i]) * a;"
    x, y = np.linspace(0, 1, 128, dtype=np.float32), np.zeros(128, np.float32)
    case = launch(kernel(f"{XY}, float a", body), 2, 64, x=x, y=y, a=2.0)
    assert case.examine(["a"]).count("agrees") == 2
    with case.refuses(Status.KERNEL_FAULT, "sqrt(0)", "not finite", at=body):
        case.examine()
