/* Host code that printed files of every target draw on. src/host/support.c explains the form. */

//== kg_fault_record
/* What the first thread to fail leaves behind. */
typedef struct kg_fault_record {
    unsigned site, thread;
    unsigned long long block;
    long long values[2];
} kg_fault_record;

//== kg_call
/* One call of a host function. After an error or an overflow, its other steps do nothing. */
typedef struct kg_call {
    const char *error;
    bool overflowed;
    long long array_bytes;
#ifdef __CUDACC__
    cudaStream_t stream;
#elif defined KG_QUEUE
    const kg_queue *queue;
#endif
} kg_call;

//== KG_WORKSPACE_BYTES
#ifndef KG_WORKSPACE_BYTES
#define KG_WORKSPACE_BYTES (2LL << 30) /* what the running blocks may borrow between them */
#endif

//== kg_fail
/* Keeps the first error. Its text lasts until this thread's next error. */
__attribute__((format(printf, 2, 3))) static void kg_fail(kg_call *call, const char *format, ...)
{
    static __thread char text[1024];
    if (call->error)
        return;
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    call->error = text;
}

//== kg_goes_on
static bool kg_goes_on(const kg_call *call)
{
    return !call->error && !call->overflowed;
}

//== kg_min
static kg_wide kg_min(kg_wide x, kg_wide y)
{
    return x < y ? x : y;
}

//== kg_max
static kg_wide kg_max(kg_wide x, kg_wide y)
{
    return x > y ? x : y;
}

//== kg_floor_div
static kg_wide kg_floor_div(kg_wide x, kg_wide y)
{
    return y > 0 ? x / y - (x % y < 0) : 0;
}

//== kg_times
/* A product of sizes, which stops at a number that no allocation reaches. */
static long long kg_times(long long x, long long y)
{
    return y > 0 && x > LLONG_MAX / 2 / y ? LLONG_MAX / 2 : x * y;
}

//== kg_volume
static long long kg_volume(dim3 shape)
{
    return kg_times(kg_times(shape.x, shape.y), shape.z);
}

//== kg_has_shape
static bool kg_has_shape(dim3 shape, unsigned x, unsigned y, unsigned z)
{
    return shape.x == x && shape.y == y && shape.z == z;
}

//== kg_is_aligned
static bool kg_is_aligned(const void *memory)
{
    return memory && (uintptr_t)memory % 16 == 0;
}

//== kg_float_bits
static uint64_t kg_float_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

//== kg_double_bits
static uint64_t kg_double_bits(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

//== kg_duplicate
static void *kg_duplicate(kg_call *call, const void *memory, size_t bytes)
{
    void *copy = call->error ? NULL : malloc(bytes);
    if (!copy)
        kg_fail(call, "the host is out of memory");
    return copy ? memcpy(copy, memory, bytes) : NULL;
}

//== kg_check_shape
static void kg_check_shape(kg_call *call, dim3 grid, dim3 block)
{
    if (kg_volume(block) < 1 || kg_volume(block) > 1024 || block.z > 64)
        kg_fail(call, "a block must have 1 to 1024 threads, at most 64 of them along z");
    if (grid.x > INT_MAX || grid.y > 65535 || grid.z > 65535)
        kg_fail(call, "a grid may have 2147483647 blocks along x, and 65535 along y and z");
}

//== kg_argument_array
enum kg_access { KG_READ, KG_WRITTEN };

typedef struct kg_argument_array {
    const char *name;
    const void *memory;
    size_t count, element_bytes, alignment;
    enum kg_access access;
} kg_argument_array;

//== kg_check_arrays
static void kg_check_arrays(kg_call *call, const kg_argument_array *arrays, int count)
{
    for (const kg_argument_array *x = arrays; x < arrays + count; x++) {
        uintptr_t start = (uintptr_t)x->memory, end = start + x->count * x->element_bytes;
        if (x->count > (x->memory ? (size_t)1 << 44 : 0))
            kg_fail(call, "%s cannot have %zu elements at %p", x->name, x->count, x->memory);
        if (start % x->alignment != 0)
            kg_fail(call, "%s must be aligned to %zu bytes", x->name, x->alignment);
        for (const kg_argument_array *y = arrays; y < x && start < end; y++) {
            uintptr_t other = (uintptr_t)y->memory;
            if ((x->access == KG_WRITTEN || y->access == KG_WRITTEN) && y->count > 0 &&
                other < end && start < other + y->count * y->element_bytes)
                kg_fail(call,
                        "%s and %s overlap, and one is written; `kerngrad diff` takes y=@x for a "
                        "pair that is one array",
                        y->name, x->name);
        }
        call->array_bytes += (long long)(end - start);
    }
}

//== kg_report_fault
static void kg_report_fault(kg_call *call, const kg_fault_record *fault)
{
    if (fault->site == 0)
        return;
    const struct kg_site *site = &kg_sites[fault->site - 1];
    char text[512];
    snprintf(text, sizeof text, site->format, fault->values[site->first],
             fault->values[!site->first]);
    kg_fail(call, "%s: thread (%u,%u,%u) of block (%u,%u,%u) %s", site->place,
            fault->thread & 0x7ff, fault->thread >> 11 & 0x7ff, fault->thread >> 22,
            (unsigned)fault->block, (unsigned)(fault->block >> 32 & 0xffff),
            (unsigned)(fault->block >> 48), text);
}

//== target

//== kg_count_slots
/* How many blocks run at once, if each needs `bytes` of its own and `resident` fill the device. */
static long long kg_count_slots(const kg_call *call, dim3 grid, long long resident, int waves,
                                long long bytes)
{
    if (bytes == 0)
        return kg_min(kg_volume(grid), waves * resident);
    /* An even load is not worth more memory than the kernel's own arrays take. */
    long long even = kg_min(waves, 1 + call->array_bytes / 4 / kg_times(resident, bytes));
    return kg_min(kg_min(kg_volume(grid), even * resident), kg_max(KG_WORKSPACE_BYTES / bytes, 1));
}

//== kg_stack
#define KG_FIRST_CAPACITY 63

/* Room for each thread's saved values, in words of 4 bytes. Where the arguments do not say how
 * many there are, the kernel counts them, and runs again if they did not fit. */
typedef struct kg_stack {
    long long threads, capacity, reserve;
    long long *last_enough; /* the capacity for the next call to start with */
    bool must_fit;          /* nobody waits for the count, so an overflow is a fault */
    void *words, *need;
} kg_stack;

//== kg_stack_bytes
static long long kg_stack_bytes(const kg_stack *stack) /* for one block */
{
    return kg_times(kg_times(4, stack->threads),
                    kg_min(stack->capacity, LLONG_MAX / 2) + stack->reserve + 1);
}

//== kg_new_stack
/* `bound` words are always enough, unless that is negative. With `is_tight` they are also needed.
 */
static kg_stack kg_new_stack(kg_call *call, dim3 block, long long bound, bool is_tight,
                             long long *last_enough)
{
    kg_stack stack = {kg_volume(block), bound, 0, last_enough, true, NULL, NULL};
    long long guess = __atomic_load_n(last_enough, __ATOMIC_RELAXED);
    bool is_affordable = bound <= 255 || (is_tight && kg_stack_bytes(&stack) <= KG_WORKSPACE_BYTES);
    if (bound >= 0 && (bound <= guess || is_affordable))
        return stack;
    stack.must_fit = kg_is_capturing(call);
    stack.capacity = stack.must_fit ? kg_max(guess, KG_FIRST_CAPACITY) : guess;
    return stack;
}

//== kg_open_stack
static void kg_open_stack(kg_call *call, kg_stack *stack, long long blocks)
{
    kg_free(call, stack->words);
    stack->words = kg_allocate(call, kg_times(kg_stack_bytes(stack), blocks));
    if (stack->must_fit)
        return;
    stack->need = kg_allocate(call, sizeof(long long));
    kg_zero(call, stack->need, sizeof(long long));
}

//== kg_check_stack
/* Waits for the kernel, unless the room was sure to be enough. */
static void kg_check_stack(kg_call *call, kg_stack *stack)
{
    long long need = 0;
    if (stack->need)
        kg_read(call, &need, stack->need, sizeof need);
    kg_free(call, stack->need);
    stack->need = NULL;
    if (need == 0)
        return;
    stack->capacity = need + need / 4; /* atomics may come in another order next time */
    if (kg_stack_bytes(stack) > KG_WORKSPACE_BYTES)
        stack->capacity = need;
    __atomic_store_n(stack->last_enough, stack->capacity, __ATOMIC_RELAXED);
    call->overflowed = true;
}

//== kg_must_repeat
static bool kg_must_repeat(kg_call *call)
{
    bool overflowed = call->overflowed;
    call->overflowed = false;
    return overflowed && !call->error;
}

//== kg_back_up
/* A copy of an output for the kernel to start from again; NULL if it will not have to. */
static void *kg_back_up(kg_call *call, bool may_repeat, const void *memory, long long bytes)
{
    void *backup = may_repeat ? kg_allocate(call, bytes) : NULL;
    if (backup)
        kg_copy(call, backup, memory, bytes);
    return backup;
}

//== kg_choose_depth
/* How many trips to save at once between checkpoints, each for `unit` words; 0 for no checkpoints.
 * They cost two more runs of the loop, which pays if `plain` would idle half of the device. */
static long long kg_choose_depth(const kg_stack *plain, long long bound, const kg_stack *lean,
                                 long long unit, long long blocks)
{
    long long words = kg_max(plain->capacity, bound), base = lean->capacity + 1;
    long long share = KG_WORKSPACE_BYTES / 4 / plain->threads / kg_max(blocks, 1);
    long long depth = kg_max(8, kg_min((share - base) / kg_max(unit, 1), 512));
    return words >= 2 * share && words > base && (words - base) / depth >= unit ? depth : 0;
}
