/* The Metal rewriter. An input's first line names the kernel, or is empty; the rest is preprocessed
 * Metal. */
#include "import/metal.h"
#include "target.h"

static void rewrite(void *data)
{
    const fuzz_input *input = data;
    kg_arena *arena = input->arena;
    const char *whole = kg_copy_string(arena, input->data, input->length);
    size_t name_length = strcspn(whole, "\n");
    kg_request request = {arena, "kernel.metal", KG_METAL, .folder = "/request"};
    request.kernel = name_length ? kg_copy_string(arena, whole, name_length) : NULL;
    const char *text = kg_format(arena, "# 1 \"<prelude>\"\nint __kg_first;\n# 1 \"%s\"\n%s\n",
                                 request.file, whole + name_length);
    kg_slice slice = kg_rewrite_metal(&request, text);
    require(slice.text && slice.kernel, "what is not refused is rewritten");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    return run_guarded(rewrite, data, length);
}
