/* Types of features that kerngrad lacks. A file may mention them, so that only a use is refused. */
#pragma once

typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t, CUtexObject, CUsurfObject;
typedef struct CUstream_st *cudaStream_t;
typedef struct curandStateXORWOW curandState, curandState_t, curandStateXORWOW_t;
typedef struct curandStatePhilox4_32_10 curandStatePhilox4_32_10_t;
