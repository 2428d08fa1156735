/* The host's processor, as far as the cpu device needs to know it. */
#ifndef KG_DEVICE_PROCESSOR_H
#define KG_DEVICE_PROCESSOR_H

#include "base/hash.h"

typedef struct kg_processor {
    char name[64];
    kg_hash features; /* all that -march=native depends on */
    uint32_t vector_bytes;
    uint32_t threads; /* that this process may run on */
} kg_processor;

kg_processor kg_processor_query(void);

#endif
