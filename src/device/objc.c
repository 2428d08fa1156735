/* Opens Apple's Objective-C runtime and Metal. Tests name a stand-in for both in
 * KERNGRAD_METAL_LIBRARY. */
#include "device/objc.h"

#include "base/file.h"

#include "device/symbols.h"

#include <dlfcn.h>

static const char framework[] = "/System/Library/Frameworks/Metal.framework/Metal";

kg_status kg_objc_open(kg_objc *objc, kg_error **error)
{
    /* Never closed, as classes cannot be. It brings the runtime and Foundation with it. */
    const char *path = kg_environment("KERNGRAD_METAL_LIBRARY"), *missing = NULL;
    void *library = dlopen(path ? path : framework, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return kg_fail(error, KG_UNAVAILABLE,
                       "there is no Metal framework, which only macOS has; use another device. The "
                       "metal device has not yet run on Apple hardware");
#define FIND(field, name)                                                                          \
    objc->field = (__typeof__(objc->field))kg_find_symbol(library, name, &missing)
    FIND(send, "objc_msgSend");
    FIND(selector, "sel_registerName");
    FIND(find_class, "objc_getClass");
    FIND(push_pool, "objc_autoreleasePoolPush");
    FIND(pop_pool, "objc_autoreleasePoolPop");
    FIND(copy_metal_devices, "MTLCopyAllDevices");
#undef FIND
    if (missing)
        return kg_fail(error, KG_UNAVAILABLE, "Metal lacks %s; use macOS 11 or later", missing);
    return KG_OK;
}

#define ASK(result) ((result(*)(void *, void *))objc->send)(receiver, objc->selector(name))

void kg_objc_tell(const kg_objc *objc, void *receiver, const char *name)
{
    ASK(void);
}

void *kg_objc_pointer(const kg_objc *objc, void *receiver, const char *name)
{
    return ASK(void *);
}

size_t kg_objc_number(const kg_objc *objc, void *receiver, const char *name)
{
    return ASK(size_t);
}

bool kg_objc_flag(const kg_objc *objc, void *receiver, const char *name)
{
    return ASK(bool);
}

void *kg_objc_string(const kg_objc *objc, const char *text)
{
    return KG_SEND(objc, void *, objc->find_class("NSString"),
                   "stringWithUTF8String:", (const char *), text);
}

const char *kg_objc_describe(const kg_objc *objc, void *failure)
{
    void *description = kg_objc_pointer(objc, failure, "localizedDescription");
    const char *text = kg_objc_pointer(objc, description, "UTF8String");
    return text ? text : "Metal gives no reason";
}
