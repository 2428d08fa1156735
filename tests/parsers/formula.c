/* Formulas. An input of one line is read as index notation and as a map; one of two lines is an
 * operator and an expression, for a reduction and a scan. What parses gets operands and a shape. */
#include "formula/formula.h"
#include "target.h"

enum { LENGTH = 6 };

/* As many axes as the first use of the name has subscripts; a matrix where none has any. */
static size_t guess_rank(const char *text, const char *name)
{
    const char *at = strstr(text, name);
    while (at && at[strlen(name)] != '[')
        at = strstr(at + 1, name);
    if (!at)
        return strchr(text, '[') ? 0 : 2;
    size_t rank = 1, depth = 1;
    for (at += strlen(name) + 1; *at && depth > 0; at++) {
        depth += (*at == '[') - (*at == ']');
        rank += depth == 1 && *at == ',';
    }
    return rank < KG_MAX_RANK ? rank : KG_MAX_RANK;
}

/* Names that start with n hold integers. */
static kg_array *make_operand(const char *text, const char *name)
{
    static kg_context *context;
    kg_device *device = NULL;
    require(context || (kg_device_open("cpu", &device, NULL) == KG_OK &&
                        kg_context_create(device, &context, NULL) == KG_OK),
            "there is a cpu device");
    kg_device_destroy(device);
    kg_layout layout = {*name == 'n' ? KG_DTYPE_INT32 : KG_DTYPE_FLOAT32,
                        .rank = guess_rank(text, name)};
    int64_t stride = 1;
    for (size_t axis = layout.rank; axis-- > 0; stride *= LENGTH) {
        layout.shape[axis] = LENGTH;
        layout.strides[axis] = stride;
    }
    kg_array *array;
    require(kg_array_wrap(context, NULL, &layout, &array, NULL) == KG_OK, "an array may wrap NULL");
    return array;
}

static void describe(kg_formula *formula, const char *text)
{
    kg_operand operands[KG_MOST_OPERANDS];
    size_t count = 0;
    for (const char *name; (name = kg_formula_operand(formula, count)); count++) {
        require(count < KG_MOST_OPERANDS, "operands are limited");
        operands[count] = (kg_operand){name, .array = make_operand(text, name)};
    }
    require(!kg_formula_result(formula, KG_MOST_RESULTS), "results are limited");
    kg_layout results[KG_MOST_RESULTS];
    kg_error *error = NULL;
    kg_status status = kg_formula_describe(formula, operands, count, results, &error);
    require_clear_outcome(status, error);
    while (count > 0)
        kg_array_destroy(operands[--count].array);
}

static void try_form(const char *first, const char *second, bool is_other_form)
{
    kg_formula *formula = NULL;
    kg_error *error = NULL;
    kg_status status;
    if (second)
        status = is_other_form ? kg_formula_scan(first, second, -1, 0, &formula, &error)
                               : kg_formula_reduce(first, second, NULL, 0, &formula, &error);
    else
        status = (is_other_form ? kg_formula_map : kg_formula_parse)(first, &formula, &error);
    require_clear_outcome(status, error);
    if (formula)
        describe(formula, second ? second : first);
    kg_formula_destroy(formula);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    char *first = strndup((const char *)data, length);
    require(first, "there is memory");
    char *second = strchr(first, '\n');
    if (second)
        *second++ = '\0';
    try_form(first, second, false);
    try_form(first, second, true);
    free(first);
    return 0;
}
