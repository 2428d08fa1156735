/* Inline PTX, as LLVM holds it. */
#include "import/ptx.h"
#include "target.h"

enum { OPERAND_COUNT = 4 };

static void translate(void *data)
{
    const fuzz_input *input = data;
    const char *text = kg_copy_string(input->arena, input->data, input->length);
    require(kg_translate_ptx(input->arena, text, OPERAND_COUNT, KG_NOWHERE),
            "what is not refused is translated");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    return run_guarded(translate, data, length);
}
