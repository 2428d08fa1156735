// As much of CUDA, in OpenCL C, as the kernels without shuffles use.

#define AXES(f) ((int3)(f(0), f(1), f(2)))
#define threadIdx AXES(get_local_id)
#define blockIdx AXES(get_group_id)
#define blockDim AXES(get_local_size)
#define gridDim AXES(get_num_groups)
#define __device__ static
#define __shared__ __local
#define __restrict__ restrict
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define __syncthreads_and(holds) all_hold(holds, &vote)
#define make_float3 (float3)
#define make_float4 (float4)
#define erff erf
#define expf exp
#define __expf exp
#define floorf floor
#define fminf fmin
#define rsqrtf rsqrt

static bool all_hold(bool holds, __local int *vote)
{
    __syncthreads();
    *vote = 1;
    __syncthreads();
    if (!holds)
        *vote = 0;
    __syncthreads();
    return *vote;
}
