/* Second derivatives, as reverse mode over forward mode.
 *
 * With its tangents, a kernel is a kernel like any other: it maps (x, t) to (y, J t). Seed J t with
 * s, and y with the tangent of s. Then the gradient by t is the ordinary gradient, and the gradient
 * by x is its tangent. So the tangents become parameters, in KG_LAYER_OF_TANGENTS, and reverse mode
 * runs unchanged. The caller's own tangents come and go through KG_LAYER_OF_DIRECTION.
 */
#ifndef KG_AD_SECOND_ORDER_H
#define KG_AD_SECOND_ORDER_H

#include "ad/shadows.h"

typedef struct kg_second_order {
    const kg_request *pull, *push; /* what the caller wants of each mode */
    kg_request both;               /* their union, for which the kernel is prepared */
    kg_request pull_pairs;         /* for reverse mode, of the kernel with its tangents */
    kg_shadows *tangents;
} kg_second_order;

kg_second_order kg_start_second_order(const kg_plan *plan, const kg_request *pull,
                                      const kg_request *push);

/* Gives the prepared kernel its tangents. It then needs clean-up, and reverse mode. */
void kg_pair_with_tangents(kg_plan *plan, kg_second_order *order);

/* After reverse mode: the steps that move the tangents and their derivatives in and out. */
void kg_finish_second_order(kg_plan *plan, const kg_second_order *order);

#endif
