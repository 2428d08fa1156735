/* Prints a derivative as a file of its own: the kernels of one or more plans, and host code that
 * does for them what the runtime does for a program. docs/diff.md describes the result. */
#ifndef KG_HOST_HOST_H
#define KG_HOST_HOST_H

#include "plan/plan.h"

typedef struct kg_host_parameter {
    const char *name;
    kg_dtype dtype;
    uint32_t place;       /* its buffer's id or its scalar's index, in every plan */
    size_t same_as;       /* the first parameter that is this very buffer; that one has the flags */
    uint64_t fixed_bytes; /* of a variable, whose size is declared */
    bool is_buffer, is_written;
    bool is_built_in;        /* a variable that keeps its initialiser */
    bool is_null;            /* in the launches that the tuned versions serve */
    bool is_source, is_sink; /* the derivative is by it; is of it */
} kg_host_parameter;

/* A finished plan. All but the last are tuned: they have a block shape, and may have guards. */
typedef struct kg_host_version {
    const char *label; /* part of its functions' names */
    kg_plan *plan;
    uint64_t shared_bytes; /* the most dynamic shared memory that a launch may ask for */
    /* Unless its sizes are NULL, the version is left out if the first one serves this launch. */
    kg_launch_facts sample;
} kg_host_version;

typedef struct kg_host_request {
    const char *name; /* of the host functions, once it is made an identifier */
    const char *kernel;
    kg_position position;
    const kg_target *target;
    bool is_reverse, has_dynamic_shared;
    uint64_t workspace; /* the budget, if it is not the default */
    /* For OpenCL: a copy of a kernel that PoCL compiles rightly, or NULL if it needs none. */
    kg_function *(*copy_for_pocl)(const kg_function *kernel);
    KG_VECTOR(kg_host_parameter) parameters;
    KG_VECTOR(kg_host_version) versions; /* in the order in which a launch tries them */
} kg_host_request;

/* Under the guard of `out`'s arena, which must be that of the plans. It renames their functions
 * and renumbers their faults, and may drop versions. */
void kg_print_host_file(kg_text *out, kg_host_request *request);

#endif
