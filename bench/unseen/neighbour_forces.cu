// Lennard-Jones and Coulomb forces from a full neighbour list in a periodic box, one thread per
// atom. Atom i has the neighbours nlist[k * natoms + i] for k below numneigh[i].
// Sizes:          posq: [natoms] of (x, y, z, charge); force: [natoms, 3]; nlist: [56, natoms];
//                 natoms = 100^3, 40 to 56 neighbours each, box = 100, cutsq = 4.5
// Launch:         grid ceil(natoms / 128), block 128
// Differentiated: posq (positions and charges), from a seed on force

#define LJ12 12.0f
#define LJ6 6.0f

__device__ inline float minimum_image(float d, float box, float box_inv) {
    return d - box * rintf(d * box_inv);
}

extern "C" __global__ void neighbour_forces(int natoms, const float4 *posq, const int *numneigh,
                                            const int *nlist, float box, float cutsq,
                                            float *force) {
    unsigned int i = blockDim.x * blockIdx.x + threadIdx.x;
    if (i < natoms) {
        float4 pi = posq[i];
        float3 f = {0.0f, 0.0f, 0.0f};
        float box_inv = 1.0f / box;
        int jnum = numneigh[i];

        for (int jj = 0; jj < jnum; jj++) {
            int j = nlist[jj * natoms + i];
            float4 pj = posq[j];
            float delx = minimum_image(pi.x - pj.x, box, box_inv);
            float dely = minimum_image(pi.y - pj.y, box, box_inv);
            float delz = minimum_image(pi.z - pj.z, box, box_inv);
            float rsq = delx * delx + dely * dely + delz * delz;
            if (rsq >= cutsq) continue;

            float rinv = rsqrtf(rsq);
            float r2inv = rinv * rinv;
            float r6inv = r2inv * r2inv * r2inv;
            float fpair = (r6inv * (LJ12 * r6inv - LJ6) + pi.w * pj.w * rinv) * r2inv;
            f.x += delx * fpair;
            f.y += dely * fpair;
            f.z += delz * fpair;
        }
        force[3 * i + 0] = f.x;
        force[3 * i + 1] = f.y;
        force[3 * i + 2] = f.z;
    }
}
