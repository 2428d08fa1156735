/* Splitting clang's preprocessed output into tokens. Lines that start with # yield none. */
#include "import/tokens.h"

#include <ctype.h>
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
        at += *at == '\\';
        *out++ = is_octal ? (char)((at[0] - '0') * 64 + (at[1] - '0') * 8 + (at[2] - '0')) : *at;
        at += is_octal ? 2 : 0;
    }
    return text;
}

/* A line marker is `# LINE "FILE" FLAGS`. Any other directive changes nothing. */
static void follow_marker(const kg_request *request, const char *line, bool *is_ours)
{
    const char *quote = line + 1 + strspn(line + 1, " 0123456789");
    if (*quote == '"')
        *is_ours = !kg_request_user_file(request, unquote(request->arena, quote));
}

const kg_token *kg_tokenise(const kg_request *request, const char *text)
{
    KG_VECTOR(kg_token) tokens = {0};
    bool starts_line = true, is_ours = true;
    for (const char *at = text; *at;) {
        if (isspace((unsigned char)*at)) {
            starts_line |= *at++ == '\n';
        } else if (*at == '#' && starts_line) {
            follow_marker(request, at, &is_ours);
            at += strcspn(at, "\n");
        } else {
            const char *end = skip_token(request->arena, at);
            bool is_word = is_word_character(*at) && !isdigit((unsigned char)*at);
            KG_PUSH(request->arena, tokens,
                    (kg_token){at, (size_t)(end - at), is_word, starts_line, is_ours});
            starts_line = false;
            at = end;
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
