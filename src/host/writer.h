/* What the parts of the host code's printer share. */
#ifndef KG_HOST_WRITER_H
#define KG_HOST_WRITER_H

#include "emit/names.h"
#include "host/conditions.h"
#include "host/host.h"

/* A parameter of the kernel, as the host functions call it. */
typedef struct kg_host_argument {
    const kg_host_parameter *parameter;
    size_t index;
    const char *name, *type;
    const char *count; /* the parameter for a buffer's length, or NULL if that is fixed */
    const char *given,
        *wanted; /* its derivatives, or NULL; one name if a tangent changes in place */
} kg_host_argument;

typedef struct kg_writer {
    const kg_host_request *request;
    kg_arena *arena;
    bool is_cuda, is_portable; /* the second for OpenCL and Metal, whose buffers are handles */
    const char *name;          /* that the public functions start with */
    KG_VECTOR(kg_host_argument) arguments;
    kg_names names;
    kg_text *out;
    int depth;
    kg_strings kept_fields, kept_memory; /* declarations; what is freed with the launch */
    bool has_faults, needs_128_bits;
} kg_writer;

/* ---- lines.c ---- */

void kg_write_line(kg_writer *w, const char *format, ...) KG_PRINTF(2);
/* `head`, the items with `joint` between them, and `tail`, wrapped to lie under the first item. */
void kg_write_list(kg_writer *w, const char *head, kg_strings items, const char *joint,
                   const char *tail);
/* `text` as wrapped lines that each start with `margin`. */
void kg_write_paragraph(kg_writer *w, const char *margin, const char *text);
void kg_add_string(const kg_writer *w, kg_strings *list, const char *format, ...) KG_PRINTF(3);
const char *kg_join_strings(const kg_writer *w, kg_strings list, const char *joint,
                            const char *last_joint);

/* ---- interface.c ---- */

typedef enum kg_entry {
    KG_ENTRY_FORWARD,
    KG_ENTRY_BACKWARD,
    KG_ENTRY_RELEASE,
    KG_ENTRY_WAIT
} kg_entry;

void kg_name_arguments(kg_writer *w);
const char *kg_phase_name(const kg_writer *w, kg_phase phase); /* "forward", "backward" or "jvp" */
bool kg_takes_derivatives(const kg_writer *w, kg_phase phase);
/* The seeds and gradients, or the tangents: their declarations, or their names alone. */
void kg_list_derivatives(const kg_writer *w, kg_strings *list, bool with_types);
/* The alignment that derivatives must have, beyond that of their elements; or 0. */
unsigned kg_derivative_alignment(const kg_writer *w);
void kg_write_declarations(kg_writer *w);
void kg_write_launch_type(kg_writer *w);
void kg_write_entries(kg_writer *w);

/* ---- manual.c ---- */

void kg_write_manual(kg_writer *w);

/* ---- version.c ---- */

/* Whether the first version takes the launches that a later tuned one is for. */
bool kg_version_is_needless(kg_writer *w, const kg_host_version *version,
                            const kg_host_version *first);
/* NAME_fits_LABEL unless it is the last version, and NAME_PHASE_LABEL for each phase. */
void kg_write_version(kg_writer *w, const kg_host_version *version);

/* ---- portable.c ---- */

/* What the functions take where CUDA's take a stream: its type's definition, with what that needs.
 */
void kg_write_queue_type(kg_writer *w);
/* The paragraph of the manual on building and running the file. */
const char *kg_describe_portable_build(const kg_writer *w);

/* ---- support.c ---- */

/* The pieces of src/host/support that `code` needs. */
const char *kg_gather_support(const kg_writer *w, const char *code);

#endif
