/* The limits that a launch must keep: its device's, narrowed by a profile. */
#include "runtime/runtime.h"

#include <inttypes.h>

enum { APPLE_SHARED_BYTES = 32768, APPLE_BLOCK_THREADS = 1024 };

static void cap(uint32_t *limit, uint32_t most)
{
    if (*limit == 0 || *limit > most)
        *limit = most;
}

kg_target kg_launch_target(const kg_launch *launch)
{
    kg_target target = launch->device->backend->target;
    if (!launch->options.settings.is_apple)
        return target;
    cap(&target.max_shared_bytes, APPLE_SHARED_BYTES);
    cap(&target.max_static_shared_bytes, APPLE_SHARED_BYTES);
    cap(&target.max_block_threads, APPLE_BLOCK_THREADS);
    cap(&target.max_arguments, KG_METAL_BUFFERS);
    target.lacks_doubles = target.flushes_subnormals = true;
    return target;
}

static const char *limiter(const kg_launch *launch)
{
    return launch->options.settings.is_apple ? "the profile apple" : kg_device_name(launch->device);
}

kg_status kg_check_extents(const kg_launch *launch, const uint32_t grid[3], const uint32_t block[3],
                           kg_error **error)
{
    const kg_target narrowed = kg_launch_target(launch), *target = &narrowed;
    const char *device = limiter(launch);
    double threads = (double)block[0] * block[1] * block[2];
    if (threads == 0 || threads > target->max_block_threads)
        return kg_fail(
            error, KG_BAD_ARGUMENT,
            "a block of %u x %u x %u has %.0f threads, but %s allows 1 to %u; change the "
            "block's size, and the grid to match",
            block[0], block[1], block[2], threads, device, target->max_block_threads);
    for (int axis = 0; axis < 3; axis++) {
        bool is_block = block[axis] > target->max_block[axis];
        if (is_block || grid[axis] > target->max_grid[axis])
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "the %s has %u %s along %c, but %s allows %u; move some to another axis",
                           is_block ? "block" : "grid", is_block ? block[axis] : grid[axis],
                           is_block ? "threads" : "blocks", "xyz"[axis], device,
                           is_block ? target->max_block[axis] : target->max_grid[axis]);
    }
    return KG_OK;
}

kg_status kg_check_shared(const kg_launch *launch, uint64_t dynamic_bytes, kg_error **error)
{
    const kg_module *module = launch->kernel->module;
    uint64_t limit = kg_launch_target(launch).max_shared_bytes;
    uint64_t static_bytes = launch->kernel->static_shared_bytes;
    if (static_bytes <= limit && dynamic_bytes <= limit - static_bytes)
        return KG_OK;
    return kg_fail_at(error, KG_BAD_ARGUMENT, module->functions.items[0]->position,
                      "a block needs %" PRIu64 " bytes of static and %" PRIu64
                      " of dynamic shared memory, but %s allows %" PRIu64
                      " in all; use smaller tiles",
                      static_bytes, dynamic_bytes, limiter(launch), limit);
}
