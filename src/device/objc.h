/* Sending Objective-C messages from C. The runtime and the frameworks are opened at run time.
 *
 * The caller owns what a selector that starts with `new` returns, and releases it. Anything else
 * lasts until the thread's innermost pool is popped, unless it is retained.
 */
#ifndef KG_DEVICE_OBJC_H
#define KG_DEVICE_OBJC_H

#include "base/error.h"

typedef struct kg_objc {
    void (*send)(void); /* objc_msgSend, which is called as each method's own type */
    void *(*selector)(const char *name);
    void *(*find_class)(const char *name);
    void *(*push_pool)(void);
    void (*pop_pool)(void *pool);
    void *(*copy_metal_devices)(void); /* an NSArray that the caller owns */
} kg_objc;

kg_status kg_objc_open(kg_objc *objc, kg_error **error);

/* KG_SEND(objc, void *, array, "objectAtIndex:", (size_t), 0) is [array objectAtIndex:0]. */
#define KG_UNPACK(...) __VA_ARGS__
#define KG_SEND(objc, result, receiver, name, types, ...)                                          \
    ((result(*)(void *, void *, KG_UNPACK types))(objc)->send)(receiver, (objc)->selector(name),   \
                                                               __VA_ARGS__)

/* Messages without arguments. As in Objective-C, one to NULL does nothing and gives zero. */
void kg_objc_tell(const kg_objc *objc, void *receiver, const char *name);
void *kg_objc_pointer(const kg_objc *objc, void *receiver, const char *name);
size_t kg_objc_number(const kg_objc *objc, void *receiver, const char *name);
bool kg_objc_flag(const kg_objc *objc, void *receiver, const char *name);

/* These two need a pool, and last as long as it does. */
void *kg_objc_string(const kg_objc *objc, const char *text);
const char *kg_objc_describe(const kg_objc *objc, void *failure); /* an NSError, or NULL */

#endif
