/* IR text: whatever parses must print as text that parses, and that prints the same again. */
#include "ir/text.h"
#include "target.h"

static void reprint(void *data)
{
    kg_text *text = data;
    kg_text again = {.arena = text->arena};
    kg_print_module(&again, kg_parse_module(text->arena, text->data, text->length));
    require(again.length == text->length && !memcmp(again.data, text->data, text->length),
            "printed text prints the same again");
}

static void parse(void *data)
{
    const fuzz_input *input = data;
    kg_text text = {.arena = input->arena};
    kg_print_module(&text, kg_parse_module(input->arena, input->data, input->length));
    if (text.length > 0)
        require(kg_arena_guard(input->arena, reprint, &text, NULL) == KG_OK, "printed text parses");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    return run_guarded(parse, data, length);
}
