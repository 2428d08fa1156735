/* Running products: loop variables that a reverse sweep may divide back instead of saving. */
#ifndef KG_AD_RUNNING_PRODUCTS_H
#define KG_AD_RUNNING_PRODUCTS_H

#include "ad/sweep.h"

/* A bool that depends on a product, and ends the loop if it is `leaves_if`. */
typedef struct kg_exit_test {
    kg_value *test;
    bool leaves_if;
} kg_exit_test;

typedef struct kg_running_products {
    kg_values params;
    KG_VECTOR(kg_exit_test) exit_tests;
} kg_running_products;

/* Each trip multiplies each of `params` once at most, by a factor that depends on none of them.
 * Given the exit tests, a small relative error in them changes no path of the reverse sweep, and
 * makes no larger a relative error in a partial. */
kg_running_products kg_find_running_products(const kg_sweep *s, const kg_value *loop);

#endif
