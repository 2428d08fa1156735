// Runs a kernel one block at a time, with a fibre for each thread. A warp runs as far as it can
// before the next one starts, in either order, so that a race tends to change the results.
#include "shim.h"

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

// reference.py has the same struct.
struct Launch {
    void (*kernel)(void **arguments);
    void **arguments;
    Index grid, block;
    bool is_reversed;   // blocks and threads run from last to first
    double noise;       // the largest relative error that is added to a result
    uint64_t random;    // the state of the noise
    const double *path; // null, or the margins of a run whose decisions are to be repeated
    double *margins;    // receives each decision's margin: positive where it held
    size_t capacity, decisions;
    const char *fault;
};

Index threadIdx, blockIdx, blockDim, gridDim;

namespace
{

constexpr int max_threads = 128;
constexpr double tie = 1e-12;

enum class State { ready, at_warp, at_block, done };

struct Thread {
    ucontext_t context;
    State state;
    unsigned site; // a barrier's line, or a warp operation's mask
    bool vote;
    unsigned tally; // of the votes: a count for the block, a bit for each lane for the warp
    int source;
    double offered, received;
    alignas(16) char stack[64 << 10];
};

Launch *launch;
Thread threads[max_threads];
int thread_count, current;
ucontext_t scheduler;

int in_order(int position, int count)
{
    return launch->is_reversed ? count - 1 - position : position;
}

Thread &wait(State state, unsigned site, bool vote)
{
    Thread &self = threads[current];
    self.state = state;
    self.site = site;
    self.vote = vote;
    swapcontext(&self.context, &scheduler);
    return self;
}

Thread &meet_warp(unsigned mask, bool vote, double offered, int source)
{
    threads[current].offered = offered;
    threads[current].source = source;
    return wait(State::at_warp, mask, vote);
}

void thread_main()
{
    launch->kernel(launch->arguments);
    threads[current].state = State::done;
}

void start(Thread &thread)
{
    if (!thread.context.uc_link)
        getcontext(&thread.context);
    thread.context.uc_stack.ss_sp = thread.stack;
    thread.context.uc_stack.ss_size = sizeof thread.stack;
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, thread_main, 0);
    thread.state = State::ready;
}

void resume(int index)
{
    current = index;
    threadIdx = {index % blockDim.x, index / blockDim.x};
    swapcontext(&scheduler, &threads[index].context);
}

// Lets the live lanes of `mask` go on, if all of them wait with that mask.
bool release_lanes(Thread *warp, int lanes, unsigned mask)
{
    unsigned members = 0, tally = 0;
    for (int lane = 0; lane < lanes; lane++) {
        if (!(mask >> lane & 1) || warp[lane].state == State::done)
            continue;
        if (warp[lane].state != State::at_warp || warp[lane].site != mask)
            return false;
        members |= 1u << lane;
        tally |= unsigned(warp[lane].vote) << lane;
    }
    for (int lane = 0; lane < lanes; lane++) {
        if (!(members >> lane & 1))
            continue;
        if (!(members >> warp[lane].source & 1))
            launch->fault = "a shuffle reads a lane that takes no part";
        warp[lane].received = warp[warp[lane].source].offered;
        warp[lane].tally = tally;
        warp[lane].state = State::ready;
    }
    return members != 0;
}

void run_warp(int first)
{
    Thread *warp = threads + first;
    int lanes = min(32, thread_count - first);
    for (bool moved = true; moved;) {
        for (int position = 0; position < lanes; position++)
            if (warp[in_order(position, lanes)].state == State::ready)
                resume(first + in_order(position, lanes));
        moved = false;
        for (int lane = 0; lane < lanes; lane++)
            if (warp[lane].state == State::at_warp)
                moved |= release_lanes(warp, lanes, warp[lane].site);
    }
}

// Lets the threads at a barrier go on. False once all have ended.
bool release_block()
{
    const Thread *leader = nullptr;
    unsigned tally = 0;
    for (const Thread *thread = threads; thread < threads + thread_count; thread++) {
        if (thread->state == State::done)
            continue;
        leader = leader ? leader : thread;
        tally += thread->vote;
        if (thread->state != State::at_block || thread->site != leader->site)
            launch->fault = "live threads wait in different places";
    }
    for (Thread *thread = threads; thread < threads + thread_count; thread++) {
        thread->tally = tally;
        if (thread->state == State::at_block)
            thread->state = State::ready;
    }
    return leader && !launch->fault;
}

void run_block()
{
    int warps = (thread_count + 31) / 32;
    for (int index = 0; index < thread_count; index++)
        start(threads[index]);
    do {
        for (int position = 0; position < warps; position++)
            run_warp(32 * in_order(position, warps));
    } while (release_block());
}

int source_lane(Shuffle kind, int lane, int operand, int width)
{
    int first = lane / width * width, end = first + width;
    switch (kind) {
    case Shuffle::index: return first + operand % width;
    case Shuffle::up: return lane - operand >= first ? lane - operand : lane;
    case Shuffle::down: return lane + operand < end ? lane + operand : lane;
    default: return (lane ^ operand) < end ? lane ^ operand : lane;
    }
}

Probe rounded(double exact)
{
    launch->random = launch->random * 6364136223846793005u + 1442695040888963407u;
    return exact + exact * launch->noise * (double(int64_t(launch->random)) / 0x1p63);
}

// Whether `margin` is positive, or was in the run that this one repeats.
bool decide(double margin)
{
    if (launch->decisions == launch->capacity) {
        launch->fault = "too many comparisons";
        return false;
    }
    size_t index = launch->decisions++;
    launch->margins[index] = margin;
    return (launch->path ? launch->path[index] : margin) > 0;
}

// With random inputs, two sides of a kink tie only by being one function. Either will do.
bool decide_kink(double margin)
{
    return decide(fabs(margin) < tie ? __builtin_inf() : margin);
}

} // namespace

extern "C" void run_launch(Launch *given)
{
    launch = given;
    gridDim = launch->grid;
    blockDim = launch->block;
    thread_count = int(blockDim.x * blockDim.y);
    int blocks = int(gridDim.x * gridDim.y);
    if (thread_count > max_threads)
        launch->fault = "the block is too large";
    for (int position = 0; position < blocks && !launch->fault; position++) {
        unsigned index = in_order(position, blocks);
        blockIdx = {index % gridDim.x, index / gridDim.x};
        run_block();
    }
}

int meet_block(int line, bool vote)
{
    return int(wait(State::at_block, line, vote).tally);
}

unsigned __ballot_sync(unsigned mask, bool vote)
{
    return meet_warp(mask, vote, 0, current % 32).tally;
}

double shuffle(Shuffle kind, unsigned mask, double value, int operand, int width)
{
    return meet_warp(mask, false, value, source_lane(kind, current % 32, operand, width)).received;
}

float shuffle(Shuffle kind, unsigned mask, float value, int operand, int width)
{
    return float(shuffle(kind, mask, double(value), operand, width));
}

Probe shuffle(Shuffle kind, unsigned mask, Probe value, int operand, int width)
{
    return shuffle(kind, mask, value.value, operand, width);
}

// clang-format off
#define DEFINE_OPERATOR(op)                                                                        \
    Probe operator op(Probe a, Probe b) { return rounded(a.value op b.value); }                    \
    void operator op##=(Probe &a, Probe b) { a = a op b; }
#define DEFINE_UNARY(name) Probe name(Probe x) { return rounded(name(x.value)); }

FOR_EACH_OPERATOR(DEFINE_OPERATOR)
FOR_EACH_SMOOTH_UNARY(DEFINE_UNARY)

Probe pow(Probe a, Probe b) { return rounded(pow(a.value, b.value)); }
Probe fma(Probe a, Probe b, Probe c) { return a * b + c; }
Probe fabs(Probe x) { return decide_kink(x.value) ? x.value : -x.value; }
Probe fmax(Probe a, Probe b) { return decide_kink(a.value - b.value) ? a : b; }
Probe fmin(Probe a, Probe b) { return decide_kink(a.value - b.value) ? b : a; }
Probe floor(Probe x) { return int(x); }
bool operator<(Probe a, Probe b) { return decide(b.value - a.value); }
bool operator>(Probe a, Probe b) { return b < a; }

int min(int a, int b) { return a < b ? a : b; }
int max(int a, int b) { return a > b ? a : b; }
unsigned long long __double_as_longlong(Probe x) { return __builtin_bit_cast(uint64_t, x.value); }
double __longlong_as_double(unsigned long long bits) { return __builtin_bit_cast(double, bits); }
// clang-format on

Probe::operator int() const
{
    int whole = 0;
    while (*this > whole + 1)
        whole++;
    return whole;
}
