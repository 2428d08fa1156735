/* Files, hashes and child processes. */
#include "base/hash.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static kg_process run_script(const char *script, int seconds)
{
    kg_process process;
    assert_int_equal(kg_process_run((const char *[]){"sh", "-c", script, NULL}, seconds, &process),
                     0);
    return process;
}

static void files_come_back_whole_and_folders_go(void **state)
{
    (void)state;
    kg_path root, folder, file;
    assert_int_equal(kg_folder_make_temporary(NULL, &root), 0);
    kg_path_print(&folder, "%s/a//b/c/", root.text);
    kg_path_print(&file, "%s/file", folder.text);
    assert_int_equal(kg_file_write(file.text, "x", 1), ENOENT);
    assert_int_equal(kg_folder_make(folder.text), 0);
    assert_int_equal(kg_file_write(file.text, "a longer text", 13), 0);
    assert_int_equal(kg_file_write(file.text, "a\0b", 3), 0);
    assert_int_equal(kg_folder_make(file.text), ENOTDIR);

    char *data;
    size_t length;
    assert_int_equal(kg_file_read(file.text, &data, &length), 0);
    assert_int_equal(length, 3);
    assert_memory_equal(data, "a\0b", 4);
    free(data);
    assert_int_equal(kg_file_read(folder.text, &data, &length), EISDIR);
    assert_null(data);

    kg_folder_remove(root.text);
    assert_int_equal(access(root.text, F_OK), -1);
}

static void a_pipe_or_a_link_is_written_through(void **state)
{
    (void)state;
    kg_path root, pipe, link;
    assert_int_equal(kg_folder_make_temporary(NULL, &root), 0);
    kg_path_print(&pipe, "%s/pipe", root.text);
    kg_path_print(&link, "%s/link", root.text);
    assert_int_equal(mkfifo(pipe.text, S_IRWXU), 0);
    assert_int_equal(symlink(pipe.text, link.text), 0);
    int reader = open(pipe.text, O_RDONLY | O_NONBLOCK);
    assert_int_equal(kg_file_write(pipe.text, "a", 1), 0);
    assert_int_equal(kg_file_write(link.text, "b", 1), 0);
    char got[3] = {0};
    assert_int_equal(read(reader, got, sizeof got), 2);
    assert_string_equal(got, "ab");
    close(reader);
    kg_folder_remove(root.text);
}

static kg_hash_text hash_pair(const char *first, const char *second)
{
    kg_hash hash = {0};
    kg_hash_add_string(&hash, first);
    kg_hash_add_string(&hash, second);
    return kg_hash_print(hash);
}

static void hashed_items_keep_their_order_and_bounds(void **state)
{
    (void)state;
    kg_hash_text base = hash_pair("ab", "c"), same = hash_pair("ab", "c");
    kg_hash_text shifted = hash_pair("a", "bc"), swapped = hash_pair("c", "ab");
    kg_hash_text absent = hash_pair("a", NULL), empty = hash_pair("a", "");
    assert_string_equal(base.digits, same.digits);
    assert_string_not_equal(base.digits, shifted.digits);
    assert_string_not_equal(base.digits, swapped.digits);
    assert_string_not_equal(absent.digits, empty.digits);
}

static void both_streams_are_captured_past_a_full_pipe(void **state)
{
    (void)state;
    kg_process process = run_script("head -c 300000 /dev/zero >&2; cat; echo done; exit 3", 60);
    assert_int_equal(process.ending, KG_ENDED_BY_EXIT);
    assert_int_equal(process.code, 3);
    assert_int_equal(process.errors_length, 300000);
    assert_string_equal(process.output, "done\n");
    kg_process_free(&process);
}

static void a_signal_is_told_from_a_time_out(void **state)
{
    (void)state;
    char text[64];
    kg_process process = run_script("kill -TERM $$", 60);
    assert_int_equal(process.ending, KG_ENDED_BY_SIGNAL);
    assert_int_equal(process.code, SIGTERM);
    kg_process_free(&process);

    process = run_script("sleep 100 & wait", 1);
    assert_int_equal(process.ending, KG_ENDED_BY_TIME);
    assert_non_null(strstr(kg_process_describe(&process, text, sizeof text), "did not finish"));
    kg_process_free(&process);
}

static void a_missing_program_leaves_no_descriptor_open(void **state)
{
    (void)state;
    int before = dup(STDERR_FILENO);
    close(before);
    kg_process process;
    kg_path path;
    assert_int_equal(kg_process_run((const char *[]){"no-such-program", NULL}, 1, &process),
                     ENOENT);
    assert_false(kg_program_find("no-such-program", &path));
    assert_true(kg_program_find("sh", &path));
    int after = dup(STDERR_FILENO);
    close(after);
    assert_int_equal(after, before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_come_back_whole_and_folders_go),
        cmocka_unit_test(a_pipe_or_a_link_is_written_through),
        cmocka_unit_test(hashed_items_keep_their_order_and_bounds),
        cmocka_unit_test(both_streams_are_captured_past_a_full_pipe),
        cmocka_unit_test(a_signal_is_told_from_a_time_out),
        cmocka_unit_test(a_missing_program_leaves_no_descriptor_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
