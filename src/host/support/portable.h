/* Host code for the opencl and metal targets. src/host/support.c explains the form. */

//== kg_argument
/* A buffer, or a number of so many bytes. The buffers come first. */
typedef struct kg_argument {
    const void *buffer;
    size_t bytes;
    uint64_t bits;
} kg_argument;

//== driver

//== kg_is_capturing
static bool kg_is_capturing(kg_call *call)
{
    (void)call;
    return false;
}

//== kg_count_resident
#ifndef KG_RESIDENT_THREADS
#define KG_RESIDENT_THREADS 65536 /* that fill the device; no result depends on it */
#endif

static long long kg_count_resident(dim3 block)
{
    return kg_max(1, KG_RESIDENT_THREADS / kg_volume(block));
}

//== kg_check_buffers
static void kg_check_buffers(kg_call *call, const kg_argument_array *arrays, int count)
{
    for (const kg_argument_array *x = arrays; x < arrays + count; x++) {
        size_t room = x->memory ? kg_size(call, x->memory) / x->element_bytes : 0;
        if (x->count > room)
            kg_fail(call, "%s has room for %zu elements, not %zu", x->name, room, x->count);
        for (const kg_argument_array *y = arrays; y < x && x->count > 0; y++)
            if ((x->access == KG_WRITTEN || y->access == KG_WRITTEN) && y->memory == x->memory)
                kg_fail(call,
                        "%s and %s overlap, and one is written; `kerngrad diff` takes y=@x for a "
                        "pair that is one array",
                        y->name, x->name);
        call->array_bytes += (long long)(x->count * x->element_bytes);
    }
}

//== kg_new_fault_record
static void *kg_new_fault_record(kg_call *call)
{
    void *record = kg_allocate(call, sizeof(kg_fault_record));
    kg_zero(call, record, sizeof(kg_fault_record));
    return record;
}

//== kg_collect_fault
/* Waits for the kernel. */
static void kg_collect_fault(kg_call *call, const void *record)
{
    kg_fault_record fault = {0};
    kg_read(call, &fault, record, sizeof fault);
    kg_report_fault(call, &fault);
}
