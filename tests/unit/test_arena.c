/* The budget that stops the passes, rewinding, and printing into an arena. */
#include "base/arena.h"

#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

enum { PIECE_BYTES = 1000, SECONDS = 1, MEGABYTES = 8 };

static void allocate_for_ever(void *arena)
{
    for (;;)
        kg_allocate(kg_arena_scratch(arena), 1, PIECE_BYTES);
}

static void exceed_memory(void *arena)
{
    kg_arena_limit(arena, 1000 * SECONDS, MEGABYTES, (kg_position){"large.cu", 3, 1});
    assert_int_equal(kg_arena_guard(arena, allocate_for_ever, arena, NULL), KG_UNSUPPORTED);
    allocate_for_ever(arena);
}

static void exceed_time(void *arena)
{
    kg_arena_limit(arena, SECONDS, MEGABYTES, (kg_position){"large.cu", 3, 1});
    for (;; kg_arena_clear(kg_arena_scratch(arena)))
        kg_allocate(kg_arena_scratch(arena), 1, PIECE_BYTES);
}

static void allocate_plenty(void *arena)
{
    kg_allocate(arena, (size_t)2 * MEGABYTES, 1 << 20);
}

static void assert_stopped(void (*work)(void *), const char *words)
{
    kg_arena *arena = kg_arena_create();
    kg_error *error = NULL;
    assert_int_equal(kg_arena_guard(arena, work, arena, &error), KG_UNSUPPORTED);
    assert_non_null(strstr(kg_error_message(error), words));
    assert_int_equal(kg_error_line(error), 3);
    assert_int_equal(kg_arena_guard(arena, allocate_plenty, arena, NULL), KG_OK);
    kg_error_destroy(error);
    kg_arena_destroy(arena);
}

static void a_budget_of_memory_ends_with_its_guard(void **state)
{
    (void)state;
    assert_stopped(exceed_memory, "more than 8 MB");
}

static void a_budget_of_time_ends_with_its_guard(void **state)
{
    (void)state;
    assert_stopped(exceed_time, "more than 1 seconds");
}

static void rewind_often(void *arena)
{
    const char zeros[PIECE_BYTES] = {0};
    const char *kept = kg_format(arena, "%s", "kept");
    kg_arena_limit(arena, 1000 * SECONDS, MEGABYTES, KG_NOWHERE);
    for (int round = 0; round < 100; round++) {
        kg_arena_mark mark = kg_arena_here(arena);
        for (int i = 0; i < 200; i++) {
            char *piece = kg_allocate(arena, 1, PIECE_BYTES);
            assert_int_equal(memcmp(piece, zeros, PIECE_BYTES), 0);
            memset(piece, 1, PIECE_BYTES);
        }
        kg_arena_rewind(arena, mark);
    }
    assert_string_equal(kept, "kept");
}

static void print_every_length(void *arena)
{
    char piece[PIECE_BYTES] = {0}, expected[3 * PIECE_BYTES];
    for (unsigned length = 0; length < PIECE_BYTES; length++) {
        memset(piece, 'x', length);
        snprintf(expected, sizeof expected, "<%s%u %u>%s", piece, length, UINT_MAX, "");
        assert_string_equal(kg_format(arena, "<%s%u %u>%s", piece, length, UINT_MAX, ""), expected);
        snprintf(expected, sizeof expected, "%s %d%%", piece, -1);
        assert_string_equal(kg_format(arena, "%s %d%%", piece, -1), expected);
    }
}

static void assert_completes(void (*work)(void *))
{
    kg_arena *arena = kg_arena_create();
    assert_int_equal(kg_arena_guard(arena, work, arena, NULL), KG_OK);
    kg_arena_destroy(arena);
}

static void rewinding_gives_back_zeroed_memory(void **state)
{
    (void)state;
    assert_completes(rewind_often);
}

static void text_is_printed_as_printf_would(void **state)
{
    (void)state;
    assert_completes(print_every_length);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_budget_of_memory_ends_with_its_guard),
        cmocka_unit_test(a_budget_of_time_ends_with_its_guard),
        cmocka_unit_test(rewinding_gives_back_zeroed_memory),
        cmocka_unit_test(text_is_printed_as_printf_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
