/* Host code for the metal target. src/host/support.c explains the form. */

//== kg_expect
static void kg_expect(kg_call *call, int result, const char *action)
{
    if (result != 0)
        kg_fail(call, "the queue cannot %s (error %d)", action, result);
}

//== kg_size
static size_t kg_size(kg_call *call, const void *memory)
{
    return memory ? call->queue->size(call->queue->self, (kg_buffer)memory) : 0;
}

//== kg_allocate
/* In whole words, since a narrow atomic takes the word around it. */
static void *kg_allocate(kg_call *call, long long bytes)
{
    if (call->error || bytes <= 0)
        return NULL;
    void *memory = call->queue->allocate(call->queue->self, ((size_t)bytes + 3) / 4 * 4);
    if (!memory)
        kg_fail(call, "out of memory: %lld more bytes are needed", bytes);
    return memory;
}

//== kg_free
static void kg_free(kg_call *call, void *memory)
{
    if (memory)
        call->queue->release(call->queue->self, memory);
}

//== kg_zero
static void kg_zero(kg_call *call, void *memory, long long bytes)
{
    if (kg_goes_on(call) && bytes > 0)
        kg_expect(call, call->queue->zero(call->queue->self, memory, (size_t)bytes),
                  "clear a buffer");
}

//== kg_copy_at
static void kg_copy_at(kg_call *call, const void *to, size_t to_offset, const void *from,
                       size_t from_offset, size_t bytes)
{
    if (kg_goes_on(call) && to && from && bytes > 0)
        kg_expect(call,
                  call->queue->copy(call->queue->self, (kg_buffer)to, to_offset, (kg_buffer)from,
                                    from_offset, bytes),
                  "copy a buffer");
}

//== kg_copy
static void kg_copy(kg_call *call, void *to, const void *from, long long bytes)
{
    kg_copy_at(call, to, 0, from, 0, (size_t)bytes);
}

//== kg_write
static void kg_write(kg_call *call, void *memory, const void *host, long long bytes)
{
    if (kg_goes_on(call))
        kg_expect(call, call->queue->write(call->queue->self, memory, host, (size_t)bytes),
                  "write a buffer");
}

//== kg_read
static void kg_read(kg_call *call, void *host, const void *memory, long long bytes)
{
    if (kg_goes_on(call))
        kg_expect(call,
                  call->queue->read(call->queue->self, host, (kg_buffer)memory, (size_t)bytes),
                  "read a buffer");
}

//== kg_numbers
/* A kernel's struct of numbers, each at a multiple of its size. */
typedef struct kg_numbers {
    unsigned char bytes[4096];
    size_t length;
} kg_numbers;

static void kg_add_number(kg_call *call, kg_numbers *numbers, uint64_t bits, size_t bytes)
{
    size_t place = (numbers->length + bytes - 1) / bytes * bytes;
    if (place + bytes > sizeof numbers->bytes) {
        kg_fail(call, "the kernel has more scalars than Metal passes; put some in a buffer");
        return;
    }
    memcpy(numbers->bytes + place, &bits, bytes);
    numbers->length = place + bytes;
}

//== kg_move_pooled
static size_t kg_room_in_pool(kg_call *call, const kg_argument *argument)
{
    return kg_size(call, argument->buffer) / 16 * 16 + 16;
}

static void kg_move_pooled(kg_call *call, void *pool, const kg_argument *first,
                           const kg_argument *end, bool inwards)
{
    for (size_t place = 0; first < end; place += kg_room_in_pool(call, first++)) {
        if (inwards)
            kg_copy_at(call, pool, place, first->buffer, 0, kg_size(call, first->buffer));
        else
            kg_copy_at(call, first->buffer, 0, pool, place, kg_size(call, first->buffer));
    }
}

//== kg_launch
/* There are slots for 30 buffers. With more, those from the last slot on are copied to one pool. */
static void kg_launch(kg_call *call, const char *name, dim3 grid, dim3 block, size_t count,
                      const kg_argument *arguments)
{
    enum { SLOTS = 30 };
    kg_buffer slots[SLOTS] = {NULL};
    kg_numbers numbers = {{0}, 0};
    size_t buffers = 0, pool_bytes = 0;
    if (!kg_goes_on(call) || kg_volume(grid) == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        if (arguments[i].bytes > 0)
            kg_add_number(call, &numbers, arguments[i].bits, arguments[i].bytes);
        else if (buffers++ < SLOTS)
            slots[i] = (kg_buffer)arguments[i].buffer;
    }
    size_t direct = buffers > SLOTS ? SLOTS - 1 : buffers;
    for (size_t i = direct; i < buffers; pool_bytes += kg_room_in_pool(call, &arguments[i++]))
        kg_add_number(call, &numbers, pool_bytes, sizeof(uint64_t));
    void *pool = kg_allocate(call, (long long)pool_bytes);
    if (pool) {
        slots[direct] = pool;
        kg_move_pooled(call, pool, arguments + direct, arguments + buffers, true);
    }
    if (kg_goes_on(call))
        kg_expect(call,
                  call->queue->launch(call->queue->self, name, &grid, &block, slots,
                                      direct + !!pool, numbers.bytes, (numbers.length + 7) / 8 * 8),
                  "launch a kernel");
    if (pool)
        kg_move_pooled(call, pool, arguments + direct, arguments + buffers, false);
    kg_free(call, pool);
}
