// Compiles only if kerngrad's own declarations of the driver agree with NVIDIA's cuda.h: each
// function's exported name, and the number, size and kind of its parameters.
#include <cuda.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

extern "C" {
#include "device/cuda_driver.h"
}

template <class Ours, class Theirs> constexpr bool passed_alike()
{
    using OurTarget = std::remove_pointer_t<Ours>;
    using TheirTarget = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<OurTarget>)
        return std::is_pointer_v<Theirs> && sizeof(OurTarget) == sizeof(TheirTarget);
    else
        return sizeof(Ours) == sizeof(Theirs);
}

template <class... Ours, class... Theirs>
constexpr bool called_alike(int (*)(Ours...), CUresult (*)(Theirs...))
{
    return (passed_alike<Ours, Theirs>() && ...);
}

#define EXPANDED_NAME(name) #name
#define CHECK(name, suffix, ...)                                                                   \
    static_assert(std::string_view(#name suffix) == EXPANDED_NAME(name));                          \
    static_assert(called_alike((int (*)(__VA_ARGS__)) nullptr, &name));
KG_CUDA_FUNCTIONS(CHECK)

static_assert(offsetof(kg_cuda_pool_properties, device) == offsetof(CUmemPoolProps, location.id));
