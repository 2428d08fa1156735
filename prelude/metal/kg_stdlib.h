/* Metal's built-in types and its standard library, as C++. The importer reads this ahead of the
 * user's source, which it then rewrites to fit; see import/metal.h. */
#pragma once

#define __METAL__ 1
#define __METAL_VERSION__ 310
#define __METAL_MACOS__ 1
#define __HAVE_BFLOAT__ 1
#define METAL_FUNC inline

#include "kg_types.h"

#include "kg_atomic.h"
#include "kg_functions.h"
#include "kg_kernel.h"
#include "kg_matrix.h"
#include "kg_simd.h"
#include "kg_simd_matrix.h"
#include "kg_traits.h"
