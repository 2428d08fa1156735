/* A site: an access's offset as a linear form, with what the branches and loops around it say about
 * the form's variables. */
#ifndef KG_ANALYSIS_SITES_H
#define KG_ANALYSIS_SITES_H

#include "analysis/linear.h"

enum { KG_MOST_BOUNDS = 16 };

/* `index`, which has no constant, lies in `span` wherever the site is reached. */
typedef struct kg_bound {
    const kg_linear *index;
    kg_span span;
} kg_bound;

typedef struct kg_test {
    kg_value *value;
    bool holds;
} kg_test;

typedef struct kg_site {
    const kg_buffer *buffer;
    const kg_linear *offset;
    int64_t size;
    const kg_region *region;
    kg_bound bounds[KG_MOST_BOUNDS];
    size_t bound_count;
    bool is_exact;            /* it is reached wherever the bounds hold, not only there */
    KG_VECTOR(kg_test) tests; /* those given to kg_site_assume that the bounds stand for */
    KG_VECTOR(const kg_linear *) nonzero; /* what the bounds cannot say; see kg_site_trim */
} kg_site;

typedef KG_VECTOR(const kg_site *) kg_sites;

kg_site *kg_site_of(kg_indices *indices, const kg_value *access);
kg_site *kg_site_at(kg_indices *indices, const kg_region *region, const kg_buffer *buffer,
                    const kg_value *offset, kg_type type);

/* Narrows a site to where `condition` is `holds`. Returns false if the bounds say less than that.
 */
bool kg_site_assume(kg_indices *indices, kg_site *site, kg_value *condition, bool holds);

/* Cuts off the ends of bounds that not-equal tests exclude, as kg_site_at has done for its own. */
void kg_site_trim(kg_indices *x, kg_site *site);
/* Narrows a site to where `form` lies in `span`, as far as its bounds can say that. */
void kg_site_confine(kg_indices *x, kg_site *site, const kg_linear *form, kg_span span);
kg_site kg_site_copy(const kg_site *site);

/* Puts `form` in place of one of the offset's variables, unless that gives too many terms. */
bool kg_site_substitute(kg_indices *x, kg_site *site, const kg_variable *variable,
                        const kg_linear *form);

/* A form as a mixed-radix number: its constant, plus each digit times its stride. A digit is a
 * bounded index of the site, or else one variable. */
typedef struct kg_digit {
    const kg_linear *index;
    const kg_quantity *stride;
    kg_span span;
} kg_digit;

typedef struct kg_digits {
    kg_digit items[KG_MOST_TERMS];
    size_t count;
} kg_digits;

/* The multiple of `index` that `form` holds, or NULL if it holds none. */
const kg_quantity *kg_multiple_in(kg_indices *x, const kg_linear *form, const kg_linear *index);

/* No digit gets more than `most_terms` terms. */
kg_digits kg_site_digits(kg_indices *indices, const kg_site *site, const kg_linear *form,
                         size_t most_terms);
kg_span kg_site_span(kg_indices *indices, const kg_site *site, const kg_linear *form);

/* Whether `index` takes every value in its span, each for one choice of its variables. */
bool kg_index_is_dense(kg_indices *indices, const kg_site *site, const kg_linear *index);

/* Whether `offset` is always a multiple of `bytes`, a power of two. The first asks of this launch
 * only, so that a pass adds no guard until it knows that it needs one. */
bool kg_seems_aligned(kg_indices *indices, const kg_value *offset, int64_t bytes);
bool kg_is_aligned(kg_indices *indices, const kg_value *offset, int64_t bytes);

/* How often the whole launch reaches the site, or NULL if that is not known. */
const kg_quantity *kg_site_count(kg_indices *indices, const kg_site *site);

#endif
