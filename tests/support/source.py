"""The lines with which most test kernels begin."""


def kernel(parameters: str, body: str, before: str = "") -> str:
    """A kernel in which `t` numbers the threads of a block, and `i` those of the grid."""
    return f"""{before}
__global__ void kernel({parameters}) {{
    const int t = threadIdx.x, i = blockIdx.x * blockDim.x + threadIdx.x;
{body}
}}
"""
