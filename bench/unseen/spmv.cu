// y = A x for a banded sparse matrix in CSR form, eight threads per row.
// Sizes:          Ap: [num_rows + 1]; Aj, Ax: [entries]; x, y: [num_rows]; num_rows = 2^21,
//                 0 to 48 entries in a row, within 512 columns of the diagonal
// Launch:         grid ceil(num_rows / 32), block 256
// Differentiated: Ax, x, from a seed on y

const unsigned THREADS_PER_ROW = 8;

extern "C" __global__ void spmv(const int num_rows, const int *Ap, const int *Aj, const float *Ax,
                                const float *x, float *y) {
    const int thread_id = blockDim.x * blockIdx.x + threadIdx.x;
    const int lane = thread_id & (THREADS_PER_ROW - 1);
    const int row = thread_id / THREADS_PER_ROW;

    float sum = 0;
    if (row < num_rows)
        for (int jj = Ap[row] + lane; jj < Ap[row + 1]; jj += THREADS_PER_ROW)
            sum += Ax[jj] * x[Aj[jj]];

    for (unsigned step = THREADS_PER_ROW / 2; step; step /= 2)
        sum += __shfl_down_sync(~0u, sum, step, THREADS_PER_ROW);

    if (lane == 0 && row < num_rows) y[row] = sum;
}
