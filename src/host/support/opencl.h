/* Host code for the opencl target. src/host/support.c explains the form. */

//== kg_expect
static void kg_expect(kg_call *call, cl_int result, const char *action)
{
    if (result != CL_SUCCESS)
        kg_fail(call, "OpenCL cannot %s (error %d)", action, result);
}

//== kg_size
static size_t kg_size(kg_call *call, const void *memory)
{
    size_t bytes = 0;
    kg_expect(call, clGetMemObjectInfo((cl_mem)memory, CL_MEM_SIZE, sizeof bytes, &bytes, NULL),
              "measure a buffer");
    return bytes;
}

//== kg_allocate
/* In whole words, since a narrow atomic takes the word around it. */
static void *kg_allocate(kg_call *call, long long bytes)
{
    cl_context context = NULL;
    if (call->error || bytes <= 0)
        return NULL;
    cl_int result = clGetCommandQueueInfo(call->queue->commands, CL_QUEUE_CONTEXT, sizeof context,
                                          &context, NULL);
    cl_mem memory =
        clCreateBuffer(context, CL_MEM_READ_WRITE, ((size_t)bytes + 3) / 4 * 4, NULL, &result);
    kg_expect(call, result, "allocate workspace");
    return memory;
}

//== kg_free
static void kg_free(kg_call *call, void *memory)
{
    if (memory)
        kg_expect(call, clReleaseMemObject((cl_mem)memory), "free workspace");
}

//== kg_zero
static void kg_zero(kg_call *call, void *memory, long long bytes)
{
    const cl_int zero = 0;
    if (kg_goes_on(call) && bytes > 0)
        kg_expect(call,
                  clEnqueueFillBuffer(call->queue->commands, (cl_mem)memory, &zero,
                                      bytes % 4 ? 1 : 4, 0, (size_t)bytes, 0, NULL, NULL),
                  "clear a buffer");
}

//== kg_copy
static void kg_copy(kg_call *call, void *to, const void *from, long long bytes)
{
    if (kg_goes_on(call) && to && from && bytes > 0)
        kg_expect(call,
                  clEnqueueCopyBuffer(call->queue->commands, (cl_mem)from, (cl_mem)to, 0, 0,
                                      (size_t)bytes, 0, NULL, NULL),
                  "copy a buffer");
}

//== kg_write
static void kg_write(kg_call *call, void *memory, const void *host, long long bytes)
{
    if (kg_goes_on(call))
        kg_expect(call,
                  clEnqueueWriteBuffer(call->queue->commands, (cl_mem)memory, CL_TRUE, 0,
                                       (size_t)bytes, host, 0, NULL, NULL),
                  "write a buffer");
}

//== kg_read
static void kg_read(kg_call *call, void *host, const void *memory, long long bytes)
{
    if (kg_goes_on(call))
        kg_expect(call,
                  clEnqueueReadBuffer(call->queue->commands, (cl_mem)memory, CL_TRUE, 0,
                                      (size_t)bytes, host, 0, NULL, NULL),
                  "read a buffer");
}

//== kg_launch
/* Each launch makes its own kernel object, since threads cannot share one. */
static void kg_launch(kg_call *call, const char *name, dim3 grid, dim3 block, size_t count,
                      const kg_argument *arguments)
{
    if (!kg_goes_on(call) || kg_volume(grid) == 0)
        return;
    const size_t sizes[] = {block.x, block.y, block.z};
    const size_t threads[] = {sizes[0] * grid.x, sizes[1] * grid.y, sizes[2] * grid.z};
    cl_int result = CL_SUCCESS;
    cl_kernel kernel = clCreateKernel(call->queue->program, name, &result);
    for (cl_uint i = 0; result == CL_SUCCESS && i < count; i++)
        result = arguments[i].bytes
                     ? clSetKernelArg(kernel, i, arguments[i].bytes, &arguments[i].bits)
                     : clSetKernelArg(kernel, i, sizeof(cl_mem), &arguments[i].buffer);
    if (result == CL_SUCCESS)
        result = clEnqueueNDRangeKernel(call->queue->commands, kernel, 3, NULL, threads, sizes, 0,
                                        NULL, NULL);
    if (result != CL_SUCCESS)
        kg_fail(call, "OpenCL cannot launch %s (error %d)", name, result);
    if (kernel)
        clReleaseKernel(kernel);
}
