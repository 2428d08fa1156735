/* What nvcc declares in every file. The importer reads this ahead of the user's source.
 *
 * A function named __kg_OP stays undefined, and a call of it becomes the op OP of ir/ops.def.
 * Everything else is inlined, and has no debug information, so that positions are the user's.
 * Names start with two underscores because a user's -D comes first.
 */
#pragma once

#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 4
#define CUDA_VERSION 12040
#define CUDART_VERSION 12040

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __align__(__bytes) __attribute__((aligned(__bytes)))
#define __builtin_align__(__bytes) __align__(__bytes)
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __grid_constant__
#define __inline_hint__

#define __KG_INLINE inline __attribute__((always_inline, nodebug)) __host__ __device__
#define __KG_FUNCTION static __KG_INLINE
#define __KG_PRIMITIVE extern "C" __attribute__((nothrow)) __host__ __device__
#define __KG_UNAVAILABLE(__why) __attribute__((unavailable(__why))) __host__ __device__

#include "kg_absent.h"
#include "kg_c.h"
#include "kg_vectors.h"

#include "kg_math.h"

#include "kg_integers.h"
#include "kg_memory.h"
#include "kg_packed.h"
#include "kg_threads.h"
