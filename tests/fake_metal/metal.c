/* The classes of Foundation and Metal, with their documented rules and limits. */
#include "objects.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5 };
enum { MOST_COMMITTED = 64, LONGEST_BUFFER = 1 << 28, STORAGE_PRIVATE = 32 };

typedef struct {
    size_t location, length;
} NSRange;

typedef struct {
    size_t sizes[3];
} MTLSize;

#define METHOD(name)                                                                               \
    static uintptr_t name(__attribute__((unused)) object *self,                                    \
                          __attribute__((unused)) va_list *arguments)
#define GIVES(name, value)                                                                         \
    METHOD(name)                                                                                   \
    {                                                                                              \
        return (uintptr_t)(value);                                                                 \
    }
#define NEXT(type) va_arg(*arguments, type)

static object *oldest_committed;

/* ---- Foundation ---- */

GIVES(make_string, autorelease(create_text("NSString", NEXT(const char *))))
GIVES(data, self->data)
GIVES(description, autorelease(create_text("NSString", self->data)))
GIVES(held_count, self->held_count)

METHOD(item)
{
    size_t index = NEXT(size_t);
    require(index < self->held_count, "index %zu is beyond the array", index);
    return (uintptr_t)self->held[index];
}

static uintptr_t fail(va_list *arguments, const char *message)
{
    *NEXT(object **) = autorelease(create_text("NSError", message));
    return 0;
}

/* ---- The device and its buffers ---- */

object *MTLCopyAllDevices(void)
{
    object *all = create("NSArray");
    release(hold(all, create_text("MTLDevice", "Stand-in GPU")));
    return all;
}

GIVES(is_unified, !is_set("old"))
GIVES(most_shared_bytes, SHARED_BYTES)
GIVES(longest_buffer, LONGEST_BUFFER)
GIVES(new_queue, create("MTLCommandQueue"))

METHOD(supports_family)
{
    long family = NEXT(long);
    return !is_set("old") && ((family > 1000 && family <= 1007) || family == 5001);
}

static object *create_buffer(size_t length)
{
    object *buffer = create("MTLBuffer");
    buffer->length = length;
    buffer->data = aligned_alloc(256, (length + 255) / 256 * 256);
    require(buffer->data, "out of memory");
    memset(buffer->data, 0xf7, length);
    return buffer;
}

METHOD(new_buffer)
{
    size_t length = NEXT(size_t), options = NEXT(size_t);
    require(length > 0 && length <= LONGEST_BUFFER, "a buffer cannot have %zu bytes", length);
    require(options == 0 || options == STORAGE_PRIVATE, "unknown resource options %zu", options);
    object *buffer = create_buffer(length);
    buffer->is_private = options == STORAGE_PRIVATE;
    return (uintptr_t)buffer;
}

METHOD(contents)
{
    require(!self->is_private, "a private buffer has no contents");
    return (uintptr_t)self->data;
}

/* ---- Libraries and pipelines ---- */

METHOD(new_options)
{
    object *options = create("MTLCompileOptions");
    options->is_fast = options->has_fast_library = true;
    return (uintptr_t)options;
}

GIVES(set_fast_math, self->is_fast = self->has_fast_library = (NEXT(int) & 0xff) != 0)
GIVES(set_math_mode, self->is_fast = NEXT(long) != 0)
GIVES(set_math_functions, self->has_fast_library = NEXT(long) != 1)

METHOD(set_language)
{
    self->length = NEXT(size_t);
    require(!is_set("old") && self->length >> 16 == 3 && self->length % 65536 <= 2,
            "there is no language version %#zx", self->length);
    return 0;
}

METHOD(new_library)
{
    const char *source = take_object(arguments, "NSString")->data;
    const object *options = take_object(arguments, "MTLCompileOptions");
    require(!options->is_fast && !options->has_fast_library, "fast maths is on");
    if (is_set("slow") && !is_set("late"))
        sleep(2);
    if (is_set("refusing"))
        return fail(arguments, "program_source:1:1: error: refused");
    if (options->length == 0 && (strstr(source, "atomic_float") || strstr(source, "simd_")))
        return fail(arguments, "this needs Metal 3");
    return (uintptr_t)create_text("MTLLibrary", source);
}

METHOD(new_function)
{
    object *function = create_text("MTLFunction", take_object(arguments, "NSString")->data);
    hold(function, self);
    return (uintptr_t)function;
}

METHOD(new_pipeline)
{
    const object *function = take_object(arguments, "MTLFunction");
    if (is_set("slow") && is_set("late"))
        sleep(2);
    object *pipeline = create("MTLComputePipelineState");
    const char *message = read_kernel(pipeline, function->held[0]->data, function->data);
    if (!message && pipeline->shared_bytes > SHARED_BYTES)
        message = "Threadgroup memory size exceeds the maximum threadgroup memory allowed";
    if (is_set("narrow"))
        pipeline->most_threads = 64;
    if (!message)
        return (uintptr_t)pipeline;
    release(pipeline);
    return fail(arguments, message);
}

GIVES(most_threads, self->most_threads)
GIVES(shared_bytes, self->shared_bytes)
GIVES(width, is_set("wide") || is_set("old") ? 64 : 32)

/* ---- Command buffers ---- */

GIVES(command_buffer, autorelease(create("MTLCommandBuffer")))
GIVES(status, self->state)
GIVES(failure, self->data ? autorelease(create_text("NSError", self->data)) : NULL)

static uintptr_t start_encoder(object *commands, const char *class)
{
    require(commands->state == NOT_ENQUEUED && !commands->encoder,
            "the stand-in takes one encoder, before the commit");
    return (uintptr_t)(commands->encoder = hold(commands, autorelease(create(class))));
}

GIVES(compute_encoder, start_encoder(self, "MTLComputeCommandEncoder"))
GIVES(blit_encoder, start_encoder(self, "MTLBlitCommandEncoder"))
GIVES(end_encoding, self->state = 1)

METHOD(commit)
{
    require(self->state == NOT_ENQUEUED, "a command buffer is committed twice");
    require(self->encoder && self->encoder->state, "a commit comes before endEncoding");
    object **link = &oldest_committed;
    for (int count = 1; *link; link = &(*link)->next, count++)
        require(count < MOST_COMMITTED, "the queue is full, and would block for ever");
    *link = self;
    self->references++;
    self->state = COMMITTED;
    return 0;
}

static void execute(object *commands)
{
    const object *encoder = commands->encoder;
    const range *to = &encoder->to, *from = &encoder->from;
    const char *message = NULL;
    if (encoder->grid[0])
        message = is_set("failing") ? "Caused GPU Address Fault Error" : run_kernel(encoder);
    else if (from->buffer)
        memcpy(to->buffer->data + to->offset, from->buffer->data + from->offset, to->bytes);
    else if (to->buffer)
        memset(to->buffer->data + to->offset, (int)encoder->length, to->bytes);
    commands->data = message ? strdup(message) : NULL;
    commands->state = message ? FAILED : COMPLETED;
}

METHOD(wait)
{
    require(self->state != NOT_ENQUEUED, "waiting for what is not committed never ends");
    while (self->state == COMMITTED) {
        object *commands = oldest_committed;
        oldest_committed = commands->next;
        execute(commands);
        release(commands);
    }
    return 0;
}

/* ---- Encoders ---- */

static range blit_range(object *encoder, object *buffer, size_t offset, size_t bytes)
{
    require(bytes > 0 && offset + bytes <= buffer->length, "a blit is empty or leaves its buffer");
    require((offset | bytes) % 4 == 0, "on macOS a blit's range is a multiple of 4");
    return (range){hold(encoder, buffer), offset, bytes};
}

METHOD(fill)
{
    object *buffer = take_object(arguments, "MTLBuffer");
    NSRange part = NEXT(NSRange);
    self->to = blit_range(self, buffer, part.location, part.length);
    self->length = NEXT(int) & 0xff;
    return 0;
}

METHOD(copy)
{
    object *from = take_object(arguments, "MTLBuffer");
    size_t start = NEXT(size_t);
    object *to = take_object(arguments, "MTLBuffer");
    size_t place = NEXT(size_t), bytes = NEXT(size_t);
    require(from != to || start + bytes <= place || place + bytes <= start, "a copy overlaps");
    self->from = blit_range(self, from, start, bytes);
    self->to = blit_range(self, to, place, bytes);
    return 0;
}

GIVES(set_pipeline, self->pipeline = hold(self, take_object(arguments, "MTLComputePipelineState")))

static uintptr_t bind_buffer(object *encoder, object *buffer, size_t offset, size_t slot)
{
    require(slot < SLOTS, "there is no buffer slot %zu", slot);
    require(offset <= buffer->length, "an offset lies beyond its buffer");
    encoder->slots[slot] = (range){hold(encoder, buffer), offset, buffer->length - offset};
    return 0;
}

METHOD(set_buffer)
{
    object *buffer = take_object(arguments, "MTLBuffer");
    size_t offset = NEXT(size_t);
    return bind_buffer(self, buffer, offset, NEXT(size_t));
}

METHOD(set_bytes)
{
    const void *bytes = NEXT(const void *);
    size_t length = NEXT(size_t);
    require(length > 0 && length <= 4096, "setBytes cannot take %zu bytes", length);
    object *buffer = create_buffer(length);
    memcpy(buffer->data, bytes, length);
    bind_buffer(self, buffer, 0, NEXT(size_t));
    release(buffer);
    return 0;
}

METHOD(dispatch)
{
    MTLSize grid = NEXT(MTLSize), block = NEXT(MTLSize);
    require(self->pipeline, "a dispatch has no pipeline");
    for (int axis = 0; axis < 3; axis++) {
        require(grid.sizes[axis] > 0 && block.sizes[axis] > 0, "a dispatch is empty");
        self->grid[axis] = (uint32_t)grid.sizes[axis];
        self->block[axis] = (uint32_t)block.sizes[axis];
    }
    require(block.sizes[0] * block.sizes[1] * block.sizes[2] <= self->pipeline->most_threads,
            "a threadgroup is larger than its pipeline allows");
    return 0;
}

static const method methods[] = {
    {"+NSString", "stringWithUTF8String:", make_string},
    {"NSString", "UTF8String", data},
    {"NSError", "localizedDescription", description},
    {"NSArray", "count", held_count},
    {"NSArray", "objectAtIndex:", item},
    {"MTLDevice", "name", description},
    {"MTLDevice", "hasUnifiedMemory", is_unified},
    {"MTLDevice", "supportsFamily:", supports_family},
    {"MTLDevice", "maxThreadgroupMemoryLength", most_shared_bytes},
    {"MTLDevice", "maxBufferLength", longest_buffer},
    {"MTLDevice", "recommendedMaxWorkingSetSize", longest_buffer},
    {"MTLDevice", "newCommandQueue", new_queue},
    {"MTLDevice", "newBufferWithLength:options:", new_buffer},
    {"MTLDevice", "newLibraryWithSource:options:error:", new_library},
    {"MTLDevice", "newComputePipelineStateWithFunction:error:", new_pipeline},
    {"MTLBuffer", "contents", contents},
    {"+MTLCompileOptions", "new", new_options},
    {"MTLCompileOptions", "setFastMathEnabled:", set_fast_math},
    {"MTLCompileOptions", "setMathMode:", set_math_mode},
    {"MTLCompileOptions", "setMathFloatingPointFunctions:", set_math_functions},
    {"MTLCompileOptions", "setLanguageVersion:", set_language},
    {"MTLLibrary", "newFunctionWithName:", new_function},
    {"MTLComputePipelineState", "maxTotalThreadsPerThreadgroup", most_threads},
    {"MTLComputePipelineState", "staticThreadgroupMemoryLength", shared_bytes},
    {"MTLComputePipelineState", "threadExecutionWidth", width},
    {"MTLCommandQueue", "commandBuffer", command_buffer},
    {"MTLCommandBuffer", "computeCommandEncoder", compute_encoder},
    {"MTLCommandBuffer", "blitCommandEncoder", blit_encoder},
    {"MTLCommandBuffer", "commit", commit},
    {"MTLCommandBuffer", "waitUntilCompleted", wait},
    {"MTLCommandBuffer", "status", status},
    {"MTLCommandBuffer", "error", failure},
    {"MTLBlitCommandEncoder", "fillBuffer:range:value:", fill},
    {"MTLBlitCommandEncoder", "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", copy},
    {"MTLBlitCommandEncoder", "endEncoding", end_encoding},
    {"MTLComputeCommandEncoder", "setComputePipelineState:", set_pipeline},
    {"MTLComputeCommandEncoder", "setBuffer:offset:atIndex:", set_buffer},
    {"MTLComputeCommandEncoder", "setBytes:length:atIndex:", set_bytes},
    {"MTLComputeCommandEncoder", "dispatchThreadgroups:threadsPerThreadgroup:", dispatch},
    {"MTLComputeCommandEncoder", "endEncoding", end_encoding},
};

const method *find_method(const char *class, const char *selector)
{
    if (is_set("old") && strncmp(selector, "setMath", strlen("setMath")) == 0)
        return NULL;
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++)
        if (strcmp(methods[i].class, class) == 0 && strcmp(methods[i].selector, selector) == 0)
            return &methods[i];
    return NULL;
}
