// kernels/softmax.cu without shuffles.
#include "block_total.h"

__kernel void softmax(__global const float *restrict x, __global float *restrict y, int cols,
                      __local float *row) {
    __local float parts[257];
    x += get_group_id(0) * cols;
    y += get_group_id(0) * cols;

    float top = -FLT_MAX;
    for (int c = get_local_id(0); c < cols; c += 256) {
        row[c] = x[c];
        top = fmax(top, row[c]);
    }
    top = block_max(top, parts);

    float sum = 0.0f;
    for (int c = get_local_id(0); c < cols; c += 256) {
        row[c] = exp(row[c] - top);
        sum += row[c];
    }
    float scale = 1.0f / block_sum(sum, parts);

    for (int c = get_local_id(0); c < cols; c += 256) y[c] = row[c] * scale;
}
