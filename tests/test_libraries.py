"""Stand-ins for asynchronous copies, parts of tiles, tuples, complex numbers, c10 and cuRAND."""

import numpy as np
import pytest

from tests.support import Status, assert_close, assert_equal, kernel, uneven, zeros

GROUPS = """#include <cooperative_groups/memcpy_async.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_pipeline.h>
namespace cg = cooperative_groups;"""
BUFFERS = "const float *x, float *y"


def test_asynchronous_copies_arrive_by_the_wait(launch):
    body = """
    __shared__ float a[64], b[64], c[64], d[128];
    __shared__ cuda::barrier<cuda::thread_scope_block> ready;
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    if (t == 0) init(&ready, block.size());
    block.sync();
    cuda::memcpy_async(a + t, x + t, sizeof(float), ready);
    ready.wait(ready.arrive());
    float product = a[63 - t];

    auto pipe = cuda::make_pipeline(block, &state);
    pipe.producer_acquire();
    cuda::memcpy_async(block, b, x + 64, cuda::aligned_size_t<4>(sizeof b), pipe);
    pipe.producer_commit();
    pipe.consumer_wait();
    product *= b[t ^ 32];
    pipe.consumer_release();

    cg::memcpy_async(block, (char *)c, (const char *)x, sizeof c);
    cg::wait(block);
    __pipeline_memcpy_async((void *)(d + 2 * t), (const void *)(x + 2 * t), 8, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    y[t] = product + c[t ^ 33] * d[2 * t] + d[2 * t + 1];"""

    def reference(x, y):
        t = np.arange(64)
        return {"y": x[63 - t] * x[64 + (t ^ 32)] + x[t ^ 33] * x[2 * t]}

    launch(kernel(BUFFERS, body, GROUPS), 1, 64, x=uneven(128), y=zeros(64)).check(reference)


def test_a_barrier_for_part_of_the_block_is_reported(launch):
    body = "__shared__ cuda::barrier<cuda::thread_scope_block> b;\ninit(&b, 32);"
    case = launch(kernel("float *y", body, GROUPS), 1, 64, y=zeros(64))
    with case.refuses(Status.KERNEL_FAULT, "part of the block", at="init"):
        case.run()


def test_wide_tiles_and_labelled_parts(launch):
    body = """
    __shared__ cg::block_tile_memory<128> memory;
    auto block = cg::this_thread_block(memory);
    float wide = cg::reduce(cg::tiled_partition<64>(block), x[t], cg::plus<float>());
    auto part = cg::labeled_partition(cg::tiled_partition<32>(block), t % 3);
    y[t] = wide * cg::reduce(part, x[t], cg::plus<float>()) + cg::exclusive_scan(part, x[t]) +
           part.shfl(x[t], 1) * part.thread_rank() / part.size();"""

    def reference(x, y):
        def one(t):
            part = [k for k in range(t // 32 * 32, t // 32 * 32 + 32) if k % 3 == t % 3]
            rank, wide = part.index(t), x.reshape(2, 64)[t // 64].sum()
            return wide * x[part].sum() + x[part][:rank].sum() + x[part[1]] * rank / len(part)

        return {"y": np.array([one(t) for t in range(128)])}

    launch(kernel(BUFFERS, body, GROUPS), 1, 128, x=uneven(128), y=zeros(128)).check(
        reference, ["x"]
    )


def test_wide_tiles_that_fall_out_of_step_are_reported(launch):
    body = """
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    if (tile.meta_group_rank() == 0) tile.sync();
    y[t] = 1;
    __syncthreads();"""
    case = launch(kernel("float *y", body, GROUPS), 1, 128, y=zeros(128))
    with case.refuses(Status.KERNEL_FAULT, "same barriers"):
        case.run()


def test_cub_moves_items_and_scans_without_a_start(launch):
    before = """#include <cub/warp/warp_load.cuh>
    struct Start { __device__ float operator()(float) { return 0.5f; } };"""
    body = """
    float items[2], before[2], lone;
    cub::WarpLoad<float, 2, cub::WARP_LOAD_STRIPED, 32>().Load(x + t / 32 * 64, items, 60, 1.f);
    Start start;
    cub::BlockScan<float, 64>().ExclusiveScan(items, before, cuda::std::plus<>(), start);
    __shared__ cub::WarpScan<float>::TempStorage room;
    cub::WarpScan<float>(room).ExclusiveScan(items[0], lone, cub::Sum());
    float above = cub::ShuffleDown<32>(items[1], 2, 31, ~0u);
    before[0] += cub::LaneId() ? lone : above;
    cub::StoreDirectStriped<64>(t, y, before);"""

    def reference(x, y):
        items = np.where(np.arange(64) < 60, x.reshape(2, 64), 1).reshape(2, 2, 32).swapaxes(1, 2)
        before = (0.5 + items.cumsum() - items.ravel()).reshape(2, 32, 2)
        before[:, 1:, 0] += items[:, :-1, 0].cumsum(1)
        before[:, 0, 0] += items[:, 2, 1]
        return {"y": before.reshape(64, 2).T.ravel()}

    launch(kernel(BUFFERS, body, before), 1, 64, x=uneven(128), y=zeros(128)).check(
        reference, ["x"]
    )


def test_tuples_and_algorithms(launch):
    before = """#include <thrust/device_vector.h>
    __device__ std::tuple<float, int> split(float v) { return {v * v, 3}; }"""
    body = """
    auto [square, three] = split(x[t]);
    float a, b, all[3];
    thrust::tie(a, b) = thrust::make_tuple(square, 2);
    std::tie(a, b) = std::make_pair(b, a);
    std::pair<float, int> zeros;
    a += zeros.first;
    std::fill(std::begin(all), std::end(all), std::exchange(b, a));
    const auto [first, second] = std::array<float, 2>{b, std::get<0>(split(a))};
    const auto [u, v] = make_float2(first, second);
    std::optional<float> none, some = u;
    y[t] = std::accumulate(all, all + three, some.value() * none.value_or(v),
                           cuda::std::multiplies<float>());"""
    case = launch(kernel(BUFFERS, body, before), 1, 32, x=uneven(32), y=zeros(32))
    case.check(lambda x, y: {"y": 8 * x**6})


def test_complex_numbers(launch):
    body = """
    cuComplex w = cuCdivf(cuCmulf(x[t], x[t]), cuConjf(make_cuComplex(3, 4)));
    __shared__ thrust::complex<float> staged[32];
    staged[t] = {w.x, w.y};
    std::complex<float> z;
    z += staged[t];
    z *= 2.f;
    y[t] = thrust::exp(z) / (1.f + z * z) + std::sqrt(z) - std::log(z);"""
    before = "#include <cufft.h>\n#include <thrust/complex.h>"
    source = kernel("const cufftComplex *x, thrust::complex<float> *y", body, before)

    def function(x):
        z = 2 * x * x / (3 - 4j)
        return np.exp(z) / (1 + z * z) + np.sqrt(z) - np.log(z)

    def pairs(z):
        return np.stack([z.real, z.imag], axis=1)

    x = uneven((32, 2), low=0.2, high=0.6) * np.float32([1, 0.3])
    z, step = x.astype(np.float64) @ [1, 1j], 1e-6
    slope = (function(z + step) - function(z - step)) / (2 * step)
    launch(source, 1, 32, x=x, y=np.zeros_like(x)).check_linear(
        {"y": pairs(function(z))}, lambda t: {"y": pairs(slope * (t["x"] @ [1, 1j]))}, ["x"]
    )


def test_pytorch_halves_are_types_of_their_own(launch):
    before = """#include <ATen/Dispatch.h>
    template <class T> struct Gain;
    template <> struct Gain<__half> { static constexpr int value = 2; };
    template <> struct Gain<at::Half> { static constexpr int value = 3; };"""
    body = """
    at::Half scaled = x[t] * Gain<decltype(x[t] * 1)>::value, copy(x[t].x, at::Half::from_bits());
    __half plain = WARP_SHFL_XOR(scaled, 1);
    scaled = plain;
    scaled += std::exp(copy);
    gpuAtomicAdd(y + t, scaled);"""
    x, seed = uneven(32, dtype=np.float16), np.ones(32, np.float16)
    source = kernel("const at::Half *x, at::Half *y", body, before)
    result = launch(source, 1, 32, x=x, y=np.zeros_like(x)).grad({"y": seed}, ["x"])
    assert_close(result["y"], 3 * x[np.arange(32) ^ 1] + np.exp(np.float32(x)))
    assert_close(result.gradients["x"], 3 + np.exp(np.float32(x)))


def test_pytorchs_tests_of_numbers_and_votes(launch):
    body = """bool is_odd = at::_isnan(x[t]) || at::_isinf(at::Half(x[t]));
    WARP_SYNC();
    y[t] = WARP_BALLOT(is_odd, ACTIVE_MASK());"""
    source = kernel("const float *x, int *y", body, "#include <ATen/NumericUtils.h>")
    x = np.array([1, np.nan, 0, -np.inf], np.float32)
    assert_equal(launch(source, 1, 4, x=x, y=np.zeros(4, np.int32)).run()["y"], 0b1010)


def test_searches_and_small_algorithms(launch):
    before = """#include <algorithm>
    #include <array>
    #include <cub/cub.cuh>
    #include <thrust/binary_search.h>
    #include <thrust/execution_policy.h>"""
    body = """cudaGridDependencySynchronize();
    int above = thrust::upper_bound(thrust::seq, knots, knots + 5, x[t]) - knots;
    std::array<float, 3> steps, terms;
    std::iota(std::begin(steps), std::end(steps), -1.0f);
    std::transform(steps.begin(), steps.end(), terms.begin(), [&](float k) { return k * x[t]; });
    std::fill_n(steps.begin(), 1, *std::max_element(terms.begin(), terms.end()));
    y[t] = std::inner_product(steps.begin(), steps.end(), terms.begin(), 0.0f) + 10 * above +
           100 * cub::LowerBound(knots, 5, x[t]) + *std::min_element(terms.begin(), terms.end());"""
    source = kernel("const float *knots, const float *x, float *y", body, before)
    knots, x = np.float32([-1, 0.5, 0.5, 1, 2]), np.float32([-2, -1, 0.25, 0.5, 2, 3])
    places = 10 * knots.searchsorted(x, "right") + 100 * knots.searchsorted(x)
    case = launch(source, 1, 6, knots=knots, x=x, y=np.zeros_like(x))
    case.check_slopes(x - x * abs(x) - abs(x) + places, x=1 - 2 * abs(x) - np.sign(x))


def test_pytorchs_sum_of_a_block(launch):
    body = """__shared__ float sums[32];
    float sum = at::native::cuda_utils::BlockReduceSum(x[i] * x[i], sums);
    if (t == 0) y[blockIdx.x] = sum;"""
    source = kernel(
        "const float *x, float *y", body, "#include <ATen/native/cuda/block_reduce.cuh>"
    )
    case = launch(source, 2, 96, x=uneven((2, 96)), y=uneven(2))
    case.check(lambda x, y: {"y": (x * x).sum(1)})


def test_sixteen_bit_gradients_are_summed_in_float(launch):
    """A sum in bfloat16 or half would stop growing long before 4,096 ones."""
    body = """
    int4 packed = ((const int4 *)w)[0];
    const half2 *pairs = (const half2 *)&packed;
    y[i] = __high2float(pairs[t % 2]) + __low2float(*(const half2 *)&packed.w);"""
    source = kernel("const half *w, float *y", body, "#include <cuda_fp16.h>")
    case = launch(source, 16, 256, w=uneven(8, dtype=np.float16), y=zeros(4096))
    assert_equal(case.grad({"y": 1.0}, ["w"]).gradients["w"], [0, 2048, 0, 2048, 0, 0, 4096, 0])


# What cuRAND 13.0 itself draws for the calls in the test.
DRAWS = {
    "curandState": [
        [622695659, 0.55812049, -0.50678992, 1.2012541, 0.130577598, 1.45337043],
        [4258034316, 0.85157281, 0.94717956, -0.65269238, 0.629187616, 1.52094174],
        [2251015483, 0.98903155, 0.31525698, 1.4900233, 0.690317973, -0.512043106],
    ],
    "curandStatePhilox4_32_10_t": [
        [1520556594, 0.71119696, -1.2948009, -1.706882, 0.264981914, -1.20674806],
        [4265674547, 0.68490469, -1.0447931, 0.46164653, 0.111851816, -0.213719902],
        [3383884921, 0.49546278, -0.78330547, 0.024529647, 0.344913872, -0.952695667],
    ],
}


@pytest.mark.parametrize("state", DRAWS)
def test_random_numbers_are_those_of_curand(launch, state):
    body = f"""
    {state} s;
    curand_init(0x123456789, t * 1000003, t * t * 5, &s);
    words[t] = curand(&s);
    double draws[] = {{curand_uniform(&s), curand_normal(&s), curand_normal(&s),
                      curand_uniform_double(&s), curand_normal_double(&s)}};
    for (int k = 0; k < 5; k++)
        y[5 * t + k] *= draws[k];"""
    source = kernel("unsigned *words, float *y", body, "#include <curand_kernel.h>")
    case = launch(source, 1, 3, words=np.zeros(3, np.uint32), y=np.ones((3, 5), np.float32))
    result, draws = case.grad({"y": 1.0}, ["y"]), np.array(DRAWS[state])
    assert_equal(result["words"], draws[:, 0])
    assert_close(result["y"], draws[:, 1:])
    assert_close(result.gradients["y"], draws[:, 1:])


REFUSED = {
    "a name that a stand-in lacks": ("cub::BlockRadixSort<int, 32, 1> s;", "common parts"),
    "producers and consumers": (
        "cuda::pipeline_shared_state<cuda::thread_scope_block, 2> s; "
        "cuda::make_pipeline(cg::this_thread_block(), &s, cuda::pipeline_role::producer);",
        "let every thread do both",
    ),
    "random numbers": ("curandStateSobol32 s;", "pass them as a buffer"),
    "8-bit floats": ("y[t] = float(__nv_fp8_e4m3(y[t]));", "use half"),
    "a launch": ("kernel<<<1, 1>>>(y);", "from the host"),
    "new": ("y = new float[2]; y[t] = 1;", "local array"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_lacking_has_a_way_forward(launch, name):
    body, advice = REFUSED[name]
    source = kernel("float *y", f"{body} // here", f"{GROUPS}\n#include <cub/cub.cuh>")
    case = launch(source, 1, 32, y=zeros(32))
    with case.refuses(Status.UNSUPPORTED, advice, at="// here"):
        case.run()
