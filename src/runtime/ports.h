/* Ports: the caller's seeds, gradients and tangents, and how they reach a frame. */
#ifndef KG_RUNTIME_PORTS_H
#define KG_RUNTIME_PORTS_H

#include "runtime/runtime.h"

typedef struct kg_port {
    size_t parameter, layer;
    bool is_output;
    bool is_planar;   /* it holds one derivative for each direction, one behind the other */
    bool is_optional; /* without memory it is zero, or is not wanted */
    void *memory;
} kg_port;

/* Those of one call. */
typedef struct kg_ports {
    const kg_kernel *kernel;
    kg_phase phase;
    size_t directions, count;
    kg_port *items;
} kg_ports;

/* ---- ports.c ---- */

/* Finds a parameter that can have a derivative, and marks it in the variant. With `is_inner` the
 * mark is for the forward mode within a second derivative. */
kg_status kg_mark_parameter(kg_launch *launch, const char *name, bool is_source, bool is_inner,
                            size_t *index, kg_error **error);

/* Refuses memory that is missing, or that overlaps. */
kg_status kg_check_ports(const kg_frame *frame, const kg_ports *ports, kg_error **error);
/* Runs the ports' phase, along as many directions from `first` on as the frame's plan carries. */
kg_status kg_run_with_ports(kg_frame *frame, const kg_ports *ports, size_t first, kg_error **error);

bool kg_backward_reads(const kg_plan *plan, uint32_t buffer_id);

/* ---- tangents.c ---- */

/* Runs a launch whose variant is described, with the caller's tangents. In forward mode `frames` is
 * NULL. For a second derivative it receives a frame for each direction, which the caller destroys,
 * also on failure. */
kg_status kg_run_directions(kg_launch *launch, const kg_tangent *tangents, size_t count,
                            size_t directions, kg_frame **frames, kg_error **error);

#endif
