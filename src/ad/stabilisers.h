/* A stabiliser is what a softmax subtracts before `exp`, and on which its results do not depend. */
#ifndef KG_AD_STABILISERS_H
#define KG_AD_STABILISERS_H

#include "ad/ad.h"

/* Cuts each stabiliser off from both derivatives. Needs convergence. */
bool kg_detach_stabilisers(kg_function *function, const kg_request *request);

#endif
