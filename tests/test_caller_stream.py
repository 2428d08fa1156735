"""kerngrad on another library's device pointers and stream. Needs PyTorch and a GPU."""

import pytest

from kerngrad import Kernel, Launch, Tangent

SOURCE = """
__global__ void scaled_sine(const float *x, float a, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = a * sinf(x[i]);
}
"""
BLOCKS, THREADS = 64, 256
DELAY_CYCLES = 200_000_000


@pytest.fixture
def torch(device):
    if device.kind != "cuda":
        pytest.skip("only the cuda device has streams")
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return module


def test_work_is_ordered_on_the_callers_stream(torch, device, tmp_path):
    (path := tmp_path / "kernel.cu").write_text(SOURCE)
    stream = torch.cuda.Stream(device.name)

    def fill_late(*tensors):
        """Work that ran on any other stream would still see the old contents."""
        torch.cuda._sleep(DELAY_CYCLES)
        for tensor in tensors:
            tensor.normal_()

    with torch.cuda.stream(stream), Launch(Kernel(path), device) as launch:
        x, y, seed, d_x, direction, tangent = torch.zeros(6, BLOCKS * THREADS, device=device.name)
        d_a = torch.zeros((), device=device.name)
        launch.set_stream(stream.cuda_stream)
        launch.set_shape(BLOCKS, THREADS)
        launch.set_buffer("x", x.data_ptr(), "float32", x.numel())
        launch.set_buffer("y", y.data_ptr(), "float32", y.numel())
        launch.set_scalar("a", 1.5)

        # The first round compiles, which outlasts the delay.
        for _ in range(2):
            fill_late(x)
            with launch.record(["y"], ["x", "a"]) as record:
                fill_late(seed)
                gradients = [d_x.data_ptr(), d_a.data_ptr()]
                record.backward([seed.data_ptr()], gradients, stream.cuda_stream)
            torch.testing.assert_close(y, 1.5 * x.sin())
            torch.testing.assert_close(d_x, 1.5 * x.cos() * seed)
            torch.testing.assert_close(d_a, x.sin() @ seed, rtol=0, atol=2e-3)

            fill_late(direction)
            launch.jvp([Tangent("x", direction.data_ptr()), Tangent("y", final=tangent.data_ptr())])
            torch.testing.assert_close(tangent, 1.5 * x.cos() * direction)
        device.wait(stream.cuda_stream)
