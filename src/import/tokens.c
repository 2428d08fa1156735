/* Splitting clang's preprocessed output into tokens. Lines that start with # yield none. */
#include "import/tokens.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || character == '_' || character == '$' ||
           (unsigned char)character >= 0x80;
}

static const char *skip_quoted(const char *at)
{
    char quote = *at++;
    while (*at && *at != quote && *at != '\n')
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return at + (*at == quote);
}

/* From the quote of R"delimiter(...)delimiter". */
static const char *skip_raw_string(kg_arena *arena, const char *quote)
{
    const char *closing = kg_format(arena, ")%.*s\"", (int)strcspn(quote + 1, "("), quote + 1);
    const char *end = strstr(quote, closing);
    return end ? end + strlen(closing) : quote + strlen(quote);
}

static const char *skip_token(kg_arena *arena, const char *at)
{
    if (*at == '"' || *at == '\'')
        return skip_quoted(at);
    if (!is_word_character(*at))
        return at + (at[0] == ':' && at[1] == ':' ? 2 : 1);
    bool is_number = isdigit((unsigned char)*at);
    while (is_word_character(*at) || (is_number && (*at == '.' || *at == '\'')))
        at++;
    return at[-1] == 'R' && *at == '"' ? skip_raw_string(arena, at) : at;
}

/* The contents of a string in which clang has written unusual bytes as octal escapes. */
static const char *unquote(kg_arena *arena, const char *quote)
{
    const char *end = skip_quoted(quote) - 1;
    char *text = KG_NEW_ARRAY(arena, char, end - quote + 1), *out = text;
    for (const char *at = quote + 1; at < end; at++) {
        bool is_octal = *at == '\\' && strspn(at + 1, "01234567") >= 3;
        bool is_escape = *at == '\\';
        at += is_escape;
        *out++ = is_octal ? (char)((at[0] - '0') * 64 + (at[1] - '0') * 8 + (at[2] - '0'))
                 : is_escape && *at == 'n' ? '\n'
                 : is_escape && *at == 't' ? '\t'
                                           : *at;
        at += is_octal ? 2 : 0;
    }
    return text;
}

/* A line marker is `# LINE "FILE" FLAGS`. Any other directive changes nothing. */
static void follow_marker(const kg_request *request, const char *line, kg_token *next)
{
    const char *quote = line + 1 + strspn(line + 1, " 0123456789");
    if (*quote != '"')
        return;
    next->file = kg_request_user_file(request, unquote(request->arena, quote));
    next->line = (unsigned)strtoul(line + 1, NULL, 10) - 1;
}

/* Moves the place of `next` on to `end`. */
static void advance(kg_token *next, const char *end)
{
    for (; next->text < end; next->text++) {
        next->line += *next->text == '\n';
        next->column = *next->text == '\n' ? 1 : next->column + 1;
    }
}

const kg_token *kg_tokenise(const kg_request *request, const char *text)
{
    KG_VECTOR(kg_token) tokens = {0};
    kg_token next = {.text = text, .starts_line = true};
    for (const char *at = text; *at; advance(&next, at)) {
        if (isspace((unsigned char)*at)) {
            next.starts_line |= *at++ == '\n';
        } else if (*at == '#' && next.starts_line) {
            follow_marker(request, at, &next);
            at += strcspn(at, "\n");
        } else {
            next.is_word = is_word_character(*at) && !isdigit((unsigned char)*at);
            at = skip_token(request->arena, at);
            next.length = at - next.text;
            KG_PUSH(request->arena, tokens, next);
            next.starts_line = false;
        }
    }
    for (int spare = 0; spare < 3; spare++) /* so that a reader may look ahead */
        KG_PUSH(request->arena, tokens, (kg_token){.text = text + strlen(text)});
    return tokens.items;
}

bool kg_token_is(const kg_token *token, const char *words)
{
    while (*words) {
        size_t length = 0;
        while (words[length] && words[length] != ' ')
            length++;
        if (length == token->length && memcmp(words, token->text, length) == 0)
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

const kg_token *kg_skip_brackets(const kg_token *open)
{
    /* Only its own kind is counted, so a missing parenthesis spoils no more than one body. */
    char opening = *open->text, closing = opening == '(' ? ')' : opening == '[' ? ']' : '}';
    const kg_token *at = open;
    for (size_t depth = 0; at->length > 0; at++) {
        depth += *at->text == opening;
        if (*at->text == closing && --depth == 0)
            return at + 1;
    }
    return at;
}

const kg_token *kg_scope_brace(const kg_token *first)
{
    if (kg_token_is(first, "extern"))
        return *first[1].text == '"' && kg_token_is(first + 2, "{") ? first + 2 : NULL;
    const kg_token *at = first + kg_token_is(first, "inline");
    if (!kg_token_is(at, "namespace"))
        return NULL;
    while (at->is_word || kg_token_is(at, "::"))
        at++;
    return kg_token_is(at, "{") ? at : NULL;
}

/* Line markers stay, but a pragma goes with the code that it is in. */
void kg_blank_tokens(char *copy, const char *source, const kg_token *first, const kg_token *end)
{
    char *stop = copy + (end[-1].text + end[-1].length - source);
    for (char *at = copy + (first->text - source); at < stop; at++) {
        if (at[0] == '#' && at[-1] == '\n' && at[1] == ' ')
            at += strcspn(at, "\n");
        else if (*at != '\n')
            *at = ' ';
    }
}

const kg_token *kg_token_at(const kg_token *at, kg_position position)
{
    const kg_token *last = NULL;
    for (; position.file && at->length > 0; at++)
        if (at->line == position.line && at->file && strcmp(at->file, position.file) == 0 &&
            (!last || at->column <= position.column))
            last = at;
    return last;
}
