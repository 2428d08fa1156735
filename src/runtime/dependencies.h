/* The files that an import read or looked for, and whether they are still as it found them. */
#ifndef KG_RUNTIME_DEPENDENCIES_H
#define KG_RUNTIME_DEPENDENCIES_H

#include <stdbool.h>
#include <stdio.h>
#include <time.h>

/* Returns a moment that is after every earlier change to a file, and not after any later one. */
struct timespec kg_dependencies_start(void);

/* Appends the present state of the files in `list`, which has lines "+PATH" for one that was read
 * and "-PATH" for one that was absent. Returns false if one may have changed since `start`, since
 * it is then unknown what the importer saw. */
bool kg_dependencies_record(FILE *record, const char *list, struct timespec start);

/* Whether every line of a record, up to its zero byte, is still true. */
bool kg_dependencies_hold(const char *record);

#endif
