// The kernels of the tests of arrays and tapes.
#include <kerngrad.cuh>

#define FOR_EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

__global__ void stir(double *x, const double *y, double a, int n)
{
    FOR_EACH(i, n) x[i] = sin(x[i]) * y[i] + a * x[i];
}

__global__ void multiply(const double *x, const double *y, double *out, int n)
{
    FOR_EACH(i, n) out[i] = x[i] * y[i];
}

// Its backward pass can read its own results.
__global__ void recur(const double *x, double *out, int n)
{
    double state = 0;
    for (int i = 0; i < n && blockIdx.x + threadIdx.x == 0; i++)
        out[i] = state = tanh(state + x[i]);
}

__global__ void diffuse(const double *u, const double *rate, double *next, int n)
{
    FOR_EACH(i, n) next[i] = u[i] + rate[i] * sin(u[(i + 1) % n] - u[i]);
}

// Touches only as many elements as it has threads.
__global__ void mirror(double *x)
{
    extern __shared__ double tile[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    tile[threadIdx.x] = x[i];
    __syncthreads();
    x[i] = tile[threadIdx.x] * tile[blockDim.x - 1 - threadIdx.x];
}

// The rule halves the true derivative, so that a test can tell that it ran.
__device__ double product(double x, double y) { return x * y; }
__device__ void product_reverse(double x, double y, double, double d_out, double &d_x, double &d_y)
{
    d_x = d_out * y / 2;
    d_y = d_out * x / 2;
}
KG_REVERSE_RULE(product, product_reverse);

__global__ void with_rule(const double *x, const double *y, double *out, int n)
{
    FOR_EACH(i, n) out[i] = product(x[i], y[i]);
}

__global__ void with_backward(const double *x, const double *y, double *out, int n)
{
    FOR_EACH(i, n) out[i] = x[i] * y[i];
}

__global__ void own_backward(const double *x, const double *y, double *d_x, double *d_y,
                             double *d_out, int n)
{
    FOR_EACH(i, n) {
        d_x[i] = d_out[i] * y[i] / 2;
        d_y[i] = d_out[i] * x[i] / 2;
        d_out[i] = 0;
    }
}
KG_BACKWARD_KERNEL(with_backward, own_backward);

struct particle {
    double position;
    long long tag;
};

__global__ void push(particle *particles, const double *x, int n)
{
    FOR_EACH(i, n) particles[i].position *= x[i];
}

__global__ void mark_last(unsigned char *flags, long long n)
{
    flags[n - 1] = 7;
}

// Reads one element before its pointer.
__global__ void difference(const double *x, double *out, int n)
{
    FOR_EACH(i, n) out[i] = x[i] * x[i - 1];
}

// The order of the results is that in which the threads arrive.
__global__ void shuffle(const double *x, double *out, int *count, int n)
{
    FOR_EACH(i, n) out[atomicAdd(count, 1) % n] = x[i] * x[i];
}
