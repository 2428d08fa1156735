/* Who can touch the same bytes: among the threads of a block for shared memory, and among all of
 * the launch for global memory. Answers hold for the launches that pass the guards. */
#ifndef KG_ANALYSIS_OWNERSHIP_H
#define KG_ANALYSIS_OWNERSHIP_H

#include "analysis/sites.h"

/* Whether a byte that both sites touch is touched by one thread. They may be one site. */
bool kg_meet_in_one_thread(kg_indices *indices, const kg_site *x, const kg_site *y);
bool kg_never_meet(kg_indices *indices, const kg_site *x, const kg_site *y);

/* Whether each byte belongs to one thread; and whether each is touched at most once in all. */
bool kg_sites_are_owned(kg_indices *indices, const kg_sites *sites);
bool kg_sites_touch_once(kg_indices *indices, const kg_sites *sites);

/* Given kg_sites_touch_once: whether they touch all of `bytes` bytes, and nothing beyond. */
bool kg_sites_cover(kg_indices *indices, const kg_sites *sites, const kg_quantity *bytes);
bool kg_site_is_within(kg_indices *indices, const kg_site *site, const kg_quantity *bytes);

#endif
