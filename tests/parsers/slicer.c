/* The slicer, and the rewrites that follow it. An input's first line names the kernel, or is empty;
 * the rest is preprocessed C++. No rewrite may move a line, since messages cite them. */
#include "import/ptx.h"
#include "import/shared_objects.h"
#include "import/slice.h"
#include "target.h"

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

/* As clang prints it: the prelude, the file, and the entry that instantiates a template. */
static const char *as_preprocessed(kg_arena *arena, const char *source, const char *kernel)
{
    bool is_template = kernel && strchr(kernel, '<');
    return kg_format(arena, "# 1 \"<prelude>\"\nint __kg_first;\n# 1 \"kernel.cu\"\n%s\n%s%s",
                     source, is_template ? "# 1 \"<entry>\"\n" : "",
                     is_template ? kg_entry_text(arena, kernel) : "");
}

static void slice(void *data)
{
    const fuzz_input *input = data;
    kg_arena *arena = input->arena;
    const char *whole = kg_copy_string(arena, input->data, input->length);
    size_t name_length = strcspn(whole, "\n");
    kg_request request = {.arena = arena, .file = "kernel.cu", .folder = "/request"};
    request.kernel = name_length ? kg_copy_string(arena, whole, name_length) : NULL;
    const char *text = as_preprocessed(arena, whole + name_length, request.kernel);

    kg_slice cut = kg_slice_source(&request, text);
    kg_slice_again(&request, text, cut.kernel);
    size_t lines = count_lines(cut.text);
    require(lines <= count_lines(text), "a slice gains no line");
    require(count_lines(kg_escape_ptx_registers(&request, cut.text)) == lines,
            "escaping registers moves no line");
    kg_unconstruct_shared(&request, cut.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    return run_guarded(slice, data, length);
}
