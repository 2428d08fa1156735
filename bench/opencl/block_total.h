// PoCL has no sub-groups, so a block's total goes through local memory, not through shuffles.
// Two barriers and one thread that adds suit a processor better than a tree.

#define BLOCK_TOTAL(name, combine)                                                                 \
    static float name(float v, __local float *parts)                                               \
    {                                                                                              \
        parts[get_local_id(0)] = v;                                                                \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        if (get_local_id(0) == 0) {                                                                \
            for (int t = 1; t < 256; t++)                                                          \
                v = combine(v, parts[t]);                                                          \
            parts[256] = v;                                                                        \
        }                                                                                          \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        return parts[256];                                                                         \
    }

#define PLUS(x, y) ((x) + (y))
BLOCK_TOTAL(block_sum, PLUS)
BLOCK_TOTAL(block_max, fmax)
