/* What a printed file for OpenCL or Metal says of its driver. Such a file is two programs: the
 * kernels, and with KG_HOST defined the host functions in C. */
#include "host/writer.h"

static const char opencl_queue[] =
    "#ifndef CL_TARGET_OPENCL_VERSION\n#define CL_TARGET_OPENCL_VERSION 120\n#endif\n"
    "#ifdef __APPLE__\n#include <OpenCL/cl.h>\n#else\n#include <CL/cl.h>\n#endif\n\n"
    "typedef cl_mem kg_buffer;\n\n"
    "typedef struct kg_queue {\n"
    "    cl_command_queue commands; /* which run in order */\n"
    "    cl_program program;        /* built from this file */\n"
    "} kg_queue;\n";

static const char metal_queue[] =
    "typedef void *kg_buffer; /* whatever `allocate` gives, such as an MTLBuffer */\n\n"
    "/* The caller's way to the GPU. Work runs in the order of the calls, and a buffer may be\n"
    " * released while work on it is queued. Functions return 0, or a buffer, unless they fail. "
    "*/\n"
    "typedef struct kg_queue {\n"
    "    void *self; /* passed to each function */\n"
    "    kg_buffer (*allocate)(void *self, size_t bytes);\n"
    "    void (*release)(void *self, kg_buffer buffer);\n"
    "    size_t (*size)(void *self, kg_buffer buffer);\n"
    "    int (*zero)(void *self, kg_buffer buffer, size_t bytes);\n"
    "    int (*copy)(void *self, kg_buffer to, size_t to_offset, kg_buffer from, size_t "
    "from_offset,\n"
    "                size_t bytes);\n"
    "    int (*write)(void *self, kg_buffer buffer, const void *host, size_t bytes);\n"
    "    int (*read)(void *self, void *host, kg_buffer buffer, size_t bytes); /* which waits */\n"
    "    /* The grid counts threadgroups. The buffers, which may be NULL, take the first slots, "
    "and\n"
    "     * the numbers, if there are any, the next. */\n"
    "    int (*launch)(void *self, const char *kernel, const dim3 *grid, const dim3 *block,\n"
    "                  const kg_buffer *buffers, size_t count, const void *numbers, size_t "
    "bytes);\n"
    "} kg_queue;\n";

static bool is_metal(const kg_writer *w)
{
    return w->request->target->dialect == KG_DIALECT_METAL;
}

void kg_write_queue_type(kg_writer *w)
{
    kg_write_line(w, "#define KG_QUEUE\n%s", is_metal(w) ? metal_queue : opencl_queue);
}

const char *kg_describe_portable_build(const kg_writer *w)
{
    if (!is_metal(w))
        return "As it stands it is OpenCL C 1.2, for clBuildProgram; -cl-fast-relaxed-math is not "
               "safe. `cc -x c -DKG_HOST` builds the host functions, which link with -lOpenCL and "
               "queue their work on a kg_queue.";
    return "As it stands it is Metal 3 for an Apple GPU, to be compiled without fast maths. `cc -x "
           "c "
           "-DKG_HOST` builds the host functions, which reach the GPU through a kg_queue; "
           "kerngrad.metal has one for MLX and one for torch.mps. kerngrad's Metal has not yet "
           "been "
           "through Apple's compiler.";
}
