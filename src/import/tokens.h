/* Preprocessed C++ as tokens, and as the declarations that they form. Nothing is parsed in full:
 * brackets and a few keywords are enough to tell where a declaration ends and what it names. */
#ifndef KG_IMPORT_TOKENS_H
#define KG_IMPORT_TOKENS_H

#include "import/request.h"

/* A word, a literal, "::", or one character of punctuation. */
typedef struct kg_token {
    const char *text;
    size_t length; /* 0 for the one that ends the list */
    bool is_word, starts_line;
    const char *file; /* as the user spells it; NULL in the prelude, and in others of ours */
    unsigned line, column;
} kg_token;

const kg_token *kg_tokenise(const kg_request *request, const char *text);

/* Whether the token is one of `words`, which are separated by blanks. */
bool kg_token_is(const kg_token *token, const char *words);
/* The last token from `at` on that starts on the position's line and not after its column; else the
 * line's first, or NULL. */
const kg_token *kg_token_at(const kg_token *at, kg_position position);
/* The token after the bracket that closes `open`, or the end of the list. */
const kg_token *kg_skip_brackets(const kg_token *open);
/* The brace of `namespace a::b {` or of `extern "C" {` that starts at `first`, or NULL. */
const kg_token *kg_scope_brace(const kg_token *first);

/* Blanks the tokens of `source` from `first` up to `end` in `copy`. All else keeps its place. */
void kg_blank_tokens(char *copy, const char *source, const kg_token *first, const kg_token *end);

typedef struct kg_declaration {
    const kg_token *first, *end;
    const kg_token *body;              /* the brace that opens a function or a class, or NULL */
    KG_VECTOR(const kg_token *) names; /* what it declares; for a function, its own name first */
    bool is_function, is_operator, is_type, is_const, is_constexpr, is_virtual;
    bool is_device, is_kernel;
} kg_declaration;

/* Reads the declaration, or the member of a class, that starts at `first`. */
kg_declaration kg_read_declaration(kg_arena *arena, const kg_token *first);

/* Goes through the user's declarations at namespace scope. Start with `arena` and `at`. */
typedef struct kg_scope_walk {
    kg_arena *arena;
    const kg_token *at;
    const char *scope; /* of the latest declaration, such as "outer::inner::" */
    kg_strings outer;
} kg_scope_walk;

bool kg_next_declaration(kg_scope_walk *walk, kg_declaration *found); /* false at the end */

#endif
