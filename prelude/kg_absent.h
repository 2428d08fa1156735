/* Types of features that kerngrad lacks. A file may mention them, so that only a use is refused. */
#pragma once

typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t, CUtexObject, CUsurfObject;
typedef struct CUstream_st *cudaStream_t;
