// Enough of CUDA to compile a generated kernel as plain C++. It includes nothing, to compile fast,
// and shares nothing with kerngrad. Each thread is a fibre; see shim.cpp.
#pragma once

#define __global__ static
#define __device__ static
#define __shared__ thread_local // unlike `static`, this may follow `extern`

struct Index {
    unsigned x, y;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

// Stands in for `double` in a second copy of the kernel. It reports how narrowly each comparison
// was decided, can be made to decide as an earlier run did, and can add noise to each result.
struct Probe {
    double value;
    Probe() = default;
    Probe(double value) : value(value)
    {
    }
    explicit operator int() const; // of a value that is not negative
};

#define DECLARE_OPERATOR(op)                                                                       \
    Probe operator op(Probe, Probe);                                                               \
    void operator op##=(Probe &, Probe);
#define DECLARE_UNARY(name)                                                                        \
    extern "C" double name(double) noexcept;                                                       \
    extern "C" float name##f(float) noexcept;                                                      \
    Probe name(Probe);
#define DECLARE_BINARY(name)                                                                       \
    extern "C" double name(double, double) noexcept;                                               \
    extern "C" float name##f(float, float) noexcept;                                               \
    Probe name(Probe, Probe);

#define FOR_EACH_OPERATOR(X) X(+) X(-) X(*) X(/)
#define FOR_EACH_SMOOTH_UNARY(X) X(sin) X(cos) X(tanh) X(atan) X(erf) X(exp) X(log) X(sqrt)

FOR_EACH_OPERATOR(DECLARE_OPERATOR)
FOR_EACH_SMOOTH_UNARY(DECLARE_UNARY)
DECLARE_UNARY(fabs)
DECLARE_UNARY(floor)
DECLARE_BINARY(fmax)
DECLARE_BINARY(fmin)
DECLARE_BINARY(pow)
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
Probe fma(Probe, Probe, Probe);
bool operator<(Probe, Probe);
bool operator>(Probe, Probe);

#define rsqrt(x) (1.0 / sqrt(x))
#define rsqrtf(x) (1.0f / sqrtf(x))

int min(int, int);
int max(int, int);
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __clz __builtin_clz
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __uint_as_float(x) __builtin_bit_cast(float, x)
unsigned long long __double_as_longlong(Probe);
double __longlong_as_double(unsigned long long);

// Fibres give way only at collectives, so a plain update is atomic.
template <typename T, typename Operand> T atomicAdd(T *cell, Operand operand)
{
    T old = *cell;
    *cell += operand;
    return old;
}

template <typename T> T atomicCAS(T *cell, T expected, T desired)
{
    T old = *cell;
    if (old == expected)
        *cell = desired;
    return old;
}

// Waits for the block's live threads, and counts those whose `vote` holds.
int meet_block(int line, bool vote);
#define __syncthreads() meet_block(__LINE__, false)
#define __syncthreads_count(vote) meet_block(__LINE__, vote)
#define __syncthreads_or(vote) (meet_block(__LINE__, vote) != 0)
#define __syncthreads_and(vote) (meet_block(__LINE__, !(vote)) == 0)

unsigned __ballot_sync(unsigned mask, bool vote);
#define __syncwarp(mask) __ballot_sync(mask, false)
#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) (__ballot_sync(mask, !(vote)) == 0)

enum class Shuffle { index, up, down, butterfly };
double shuffle(Shuffle kind, unsigned mask, double value, int operand, int width = 32);
float shuffle(Shuffle kind, unsigned mask, float value, int operand, int width = 32);
Probe shuffle(Shuffle kind, unsigned mask, Probe value, int operand, int width = 32);
#define __shfl_sync(...) shuffle(Shuffle::index, __VA_ARGS__)
#define __shfl_up_sync(...) shuffle(Shuffle::up, __VA_ARGS__)
#define __shfl_down_sync(...) shuffle(Shuffle::down, __VA_ARGS__)
#define __shfl_xor_sync(...) shuffle(Shuffle::butterfly, __VA_ARGS__)
