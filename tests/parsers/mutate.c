/* Stands in for libFuzzer in `make test`: it needs no clang, and a run is the same every time.
 *
 *     fuzz_NAME FILE...
 *
 * Gives the target each file, and then damaged copies of it. Before each call the input is written
 * to fuzz_NAME.last beside the program, so that it outlives a crash.
 */
#include "base/file.h"
#include "target.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { COPIES = 2000, MOST_EDITS = 4, LONGEST_RUN = 24, ROOM = MOST_EDITS * LONGEST_RUN };

static uint64_t state = 1;

static size_t random_below(size_t bound)
{
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return bound ? (size_t)(state >> 33) % bound : 0;
}

/* `data` has room to grow. Returns the new length. */
static size_t edit(char *data, size_t length)
{
    size_t at = random_below(length), from = random_below(length);
    size_t rest = length - (at > from ? at : from);
    size_t run = 1 + random_below(rest < LONGEST_RUN ? rest : LONGEST_RUN);
    char piece[LONGEST_RUN];
    switch (length ? random_below(5) : SIZE_MAX) {
    case 0: data[at] = (char)random_below(256); return length;
    case 1: data[at] = data[from]; return length;
    case 2: memmove(data + at, data + at + run, length - at - run); return length - run;
    case 3:
        memcpy(piece, data + from, run);
        memmove(data + at + run, data + at, length - at);
        memcpy(data + at, piece, run);
        return length + run;
    default: return at;
    }
}

/* The copy is exactly as long as the input, so that ASan sees a read past its end. */
static void try_input(int last, const char *data, size_t length)
{
    require(pwrite(last, data, length, 0) >= 0 && ftruncate(last, (off_t)length) == 0,
            "the input can be kept");
    uint8_t *exact = malloc(length ? length : 1);
    require(exact, "there is memory");
    LLVMFuzzerTestOneInput(memcpy(exact, data, length), length);
    free(exact);
}

static void try_file(int last, const char *path, size_t copies)
{
    char *seed;
    size_t length;
    require(kg_file_read(path, &seed, &length) == 0, "each seed can be read");
    try_input(last, seed, length);
    char *copy = malloc(length + ROOM);
    require(copy, "there is memory");
    for (size_t i = 0; i < copies; i++) {
        memcpy(copy, seed, length);
        size_t edited = length;
        for (size_t edits = 1 + random_below(MOST_EDITS); edits > 0; edits--)
            edited = edit(copy, edited);
        try_input(last, copy, edited);
    }
    free(copy);
    free(seed);
}

int main(int count, char **paths)
{
    require(count > 1, "there are seeds");
    kg_path kept;
    kg_path_print(&kept, "%s.last", paths[0]);
    int last = open(kept.text, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    for (int i = 1; i < count; i++)
        try_file(last, paths[i], COPIES / (size_t)(count - 1));
    close(last);
    return remove(kept.text);
}
