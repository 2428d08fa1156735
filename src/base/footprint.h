/* How much memory other processes hold. */
#ifndef KG_BASE_FOOTPRINT_H
#define KG_BASE_FOOTPRINT_H

#include <stdint.h>
#include <sys/types.h>

/* The resident bytes of all processes in a group, as far as the system tells. */
uint64_t kg_group_footprint(pid_t group);

#endif
