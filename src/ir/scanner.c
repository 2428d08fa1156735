/* Reads the smallest parts of the text form, from text that need not end in a NUL. */
#include "ir/scanner.h"
#include "ir/spelling.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_QUOTED = 40, MAX_DIGITS = 64, MAX_EXPONENT = 9999 };

void kg_scan_fail(const kg_scanner *s, const char *problem)
{
    kg_raise(s->arena, KG_BAD_SOURCE, KG_NOWHERE, "line %u of the IR text: %s", s->line, problem);
}

void kg_scan_fail_word(const kg_scanner *s, const char *problem, kg_word word)
{
    int length = word.length < MAX_QUOTED ? (int)word.length : MAX_QUOTED;
    kg_scan_fail(s, kg_format(s->arena, "%s '%.*s'", problem, length, word.start));
}

static char current(const kg_scanner *s)
{
    return (char)(s->at < s->end ? *s->at : '\n');
}

char kg_scan_peek(kg_scanner *s)
{
    while (current(s) == ' ' || current(s) == '\t' || current(s) == '\r')
        s->at++;
    if (current(s) == '#')
        while (current(s) != '\n')
            s->at++;
    return current(s);
}

bool kg_scan_find_line(kg_scanner *s)
{
    while (kg_scan_peek(s) == '\n' && s->at < s->end) {
        s->at++;
        s->line++;
    }
    return s->at < s->end;
}

void kg_scan_end_line(kg_scanner *s)
{
    if (kg_scan_peek(s) != '\n')
        kg_scan_fail(s, "expected the end of the line");
}

bool kg_scan_take(kg_scanner *s, char c)
{
    if (kg_scan_peek(s) != c)
        return false;
    s->at++;
    return true;
}

void kg_scan_expect(kg_scanner *s, char c)
{
    if (!kg_scan_take(s, c))
        kg_scan_fail_word(s, "expected", (kg_word){&c, 1});
}

kg_word kg_scan_peek_word(kg_scanner *s)
{
    kg_scan_peek(s);
    const char *after = s->at;
    while (after < s->end && kg_is_word_character(*after))
        after++;
    return (kg_word){s->at, (size_t)(after - s->at)};
}

kg_word kg_scan_word(kg_scanner *s)
{
    kg_word word = kg_scan_peek_word(s);
    if (!word.length)
        kg_scan_fail(s, "expected a word");
    s->at += word.length;
    return word;
}

bool kg_word_is(kg_word word, const char *text)
{
    return word.length && *word.start == *text && strncmp(text, word.start, word.length) == 0 &&
           !text[word.length];
}

int kg_scan_take_any(kg_scanner *s, const char *const *words, size_t count)
{
    kg_word word = kg_scan_peek_word(s);
    for (size_t i = 0; i < count; i++)
        if (kg_word_is(word, words[i])) {
            s->at += word.length;
            return (int)i;
        }
    return -1;
}

bool kg_scan_take_word(kg_scanner *s, const char *word)
{
    return kg_scan_take_any(s, &word, 1) == 0;
}

/* 16 for what is no digit. */
static unsigned digit_value(char c)
{
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    c |= 'a' - 'A';
    return c >= 'a' && c <= 'f' ? (unsigned)(c - 'a' + 10) : 16;
}

static bool is_hexadecimal(kg_word word)
{
    return word.length >= 2 && word.start[0] == '0' && word.start[1] == 'x';
}

uint64_t kg_scan_number(kg_scanner *s, uint64_t largest)
{
    kg_word word = kg_scan_word(s);
    unsigned base = is_hexadecimal(word) ? 16 : 10;
    uint64_t number = 0;
    for (size_t i = base == 16 ? 2 : 0; i < word.length; i++) {
        unsigned digit = digit_value(word.start[i]);
        if (digit >= base)
            kg_scan_fail_word(s, "expected a number, not", word);
        if (digit > largest || number > (largest - digit) / base)
            kg_scan_fail_word(s, "too large a number:", word);
        number = number * base + digit;
    }
    return number;
}

static int scan_exponent(kg_scanner *s)
{
    if (current(s) != 'e')
        return 0;
    s->at++;
    int sign = kg_scan_take(s, '-') ? -1 : 1;
    kg_scan_take(s, '+');
    return sign * (int)kg_scan_number(s, MAX_EXPONENT);
}

/* strtod gets the digits without their point, whose spelling depends on the locale. */
static double scan_magnitude(kg_scanner *s)
{
    if (kg_scan_take_word(s, "inf"))
        return INFINITY;
    char digits[MAX_DIGITS + 16];
    int count = 0, whole = -1;
    for (; count < MAX_DIGITS; s->at++) {
        if (digit_value(current(s)) < 10)
            digits[count++] = current(s);
        else if (current(s) == '.' && whole < 0)
            whole = count;
        else
            break;
    }
    if (!count)
        kg_scan_fail(s, "expected a number");
    int exponent = scan_exponent(s) - (whole < 0 ? 0 : count - whole);
    snprintf(digits + count, sizeof digits - (size_t)count, "e%d", exponent);
    return strtod(digits, NULL);
}

uint64_t kg_scan_constant(kg_scanner *s, kg_type type)
{
    uint64_t mask = kg_type_mask(type);
    if (is_hexadecimal(kg_scan_peek_word(s)))
        return kg_scan_number(s, mask);
    bool is_negative = kg_scan_take(s, '-');
    if (kg_type_is_float(type))
        return kg_float_to_bits(type, copysign(scan_magnitude(s), is_negative ? -1 : 1));
    return is_negative ? -kg_scan_number(s, mask / 2 + 1) & mask : kg_scan_number(s, mask);
}

static uint8_t scan_byte(kg_scanner *s)
{
    if (s->end - s->at < 2 || digit_value(s->at[0]) > 15 || digit_value(s->at[1]) > 15)
        kg_scan_fail(s, "expected two hexadecimal digits");
    s->at += 2;
    return (uint8_t)(digit_value(s->at[-2]) << 4 | digit_value(s->at[-1]));
}

const char *kg_scan_string(kg_scanner *s)
{
    kg_scan_expect(s, '"');
    const char *close = memchr(s->at, '"', (size_t)(s->end - s->at));
    if (!close || memchr(s->at, '\n', (size_t)(close - s->at)))
        kg_scan_fail(s, "the string does not end");
    char *text = KG_NEW_ARRAY(s->arena, char, (size_t)(close - s->at) + 1);
    for (char *out = text; s->at < close; out++) {
        *out = *s->at++;
        if (*out == '\\')
            *out = (char)scan_byte(s);
        if (!*out)
            kg_scan_fail(s, "a string cannot hold a NUL");
    }
    s->at++;
    return text;
}

const uint8_t *kg_scan_bytes(kg_scanner *s, uint64_t count)
{
    kg_word word = kg_scan_peek_word(s);
    if (!is_hexadecimal(word) || word.length % 2 || word.length / 2 - 1 != count)
        kg_scan_fail(s, "expected 0x and two digits for each byte of the size");
    s->at += 2;
    uint8_t *bytes = KG_NEW_ARRAY(s->arena, uint8_t, count);
    for (uint64_t i = 0; i < count; i++)
        bytes[i] = scan_byte(s);
    return bytes;
}

bool kg_scan_take_position(kg_scanner *s, kg_position *position)
{
    if (!kg_scan_take(s, '@'))
        return false;
    *position = KG_NOWHERE;
    if (current(s) == '"') {
        s->file = kg_scan_string(s);
        kg_scan_expect(s, ':');
    } else if (digit_value(current(s)) >= 10) {
        return true;
    }
    position->file = s->file;
    position->line = (unsigned)kg_scan_number(s, UINT_MAX);
    kg_scan_expect(s, ':');
    position->column = (unsigned)kg_scan_number(s, UINT_MAX);
    return true;
}
