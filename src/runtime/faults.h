/* The text of a fault, which device.c and the checker both report. */
#ifndef KG_RUNTIME_FAULTS_H
#define KG_RUNTIME_FAULTS_H

#include <stdint.h>

enum { KG_LONGEST_FAULT = 1024 };

/* Copies `text` with the two values in the place of {0} and {1}. */
void kg_fill_in_fault(char out[KG_LONGEST_FAULT], const char *text, const int64_t values[2]);

#endif
