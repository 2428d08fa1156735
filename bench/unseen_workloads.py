"""The workloads of the kernels in unseen/, in the manner of workloads.py. None has a tuned form."""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from launches import Launch, covering
from workloads import Cost, Workload, uniform


def rmsnorm(full: bool) -> Workload:
    n_rows, hidden = shape = (32768, 1536) if full else (301, 300)
    epsilon = 1e-6
    return Workload(
        folder="unseen",
        values={
            "input": torch.randn(shape),
            "gain": torch.randn(hidden),
            "output": torch.empty(shape),
            "n_rows": n_rows,
            "hidden": hidden,
            "epsilon": epsilon,
        },
        wrt=("input", "gain"),
        output="output",
        forward=Launch("rmsnorm", ((n_rows + 3) // 4,), (32, 4)),
        plain=lambda x, gain: x * torch.rsqrt((x * x).mean(1, keepdim=True) + epsilon) * gain,
        forward_cost=Cost(8 * n_rows * hidden),
        backward_cost=Cost(12 * n_rows * hidden),
    )


def causal_conv(full: bool) -> Workload:
    batch, dim, seqlen = shape = (8, 2048, 2048) if full else (3, 7, 333)

    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        windows = F.pad(x, (3, 0)).unfold(2, 4, 1)
        return F.silu((windows * weight[:, None]).sum(3) + bias[:, None])

    x = torch.randn(shape)
    return Workload(
        folder="unseen",
        values={
            "x": x,
            "weight": 0.5 * torch.randn(dim, 4),
            "bias": torch.randn(dim),
            "out": torch.empty(shape),
            "dim": dim,
            "seqlen": seqlen,
        },
        wrt=("x", "weight", "bias"),
        output="out",
        forward=Launch("causal_conv", (batch, dim), (128,)),
        plain=plain,
        forward_cost=Cost(2 * x.nbytes),
        backward_cost=Cost(3 * x.nbytes),
    )


def neighbour_forces(full: bool) -> Workload:
    """A shaken cubic lattice. An atom lists 40 to 56 of the nearest sites, in their order."""
    side, cutsq = 100 if full else 7, 4.5
    n, axis = side**3, torch.arange(side)
    sites = torch.cartesian_prod(axis, axis, axis)
    steps = [s for s in itertools.product(range(-2, 3), repeat=3) if 0 < sum(d * d for d in s) <= 5]
    z, y, x = ((sites + torch.tensor(steps)[:, None]) % side).unbind(2)
    nlist, numneigh = (z * side + y) * side + x, torch.randint(40, 57, (n,))
    posq = torch.cat([sites + uniform(-0.1, 0.1, n, 3), uniform(-1.0, 1.0, n, 1)], 1)
    slot = torch.arange(len(steps))[:, None]

    def plain(posq: Tensor) -> Tensor:
        other = posq[nlist]
        d = posq[:, :3] - other[..., :3]
        d = d - side * (d.detach() / side).round()
        rsq = (d * d).sum(2)
        pair = (12 * rsq**-6 - 6 * rsq**-3 + posq[:, 3] * other[..., 3] * rsq**-0.5) / rsq
        return (d * (pair * ((slot < numneigh) & (rsq < cutsq)))[..., None]).sum(0)

    lists = 4 * (n + int(numneigh.sum()))
    return Workload(
        folder="unseen",
        values={
            "natoms": n,
            "posq": posq,
            "numneigh": numneigh.int(),
            "nlist": nlist.int().contiguous(),
            "box": float(side),
            "cutsq": cutsq,
            "force": torch.empty(n, 3),
        },
        wrt=("posq",),
        output="force",
        forward=covering("neighbour_forces", (n,), 128),
        plain=plain,
        forward_cost=Cost(lists + 28 * n),
        backward_cost=Cost(lists + 44 * n),
    )


def ray_march(full: bool) -> Workload:
    """The density grows along x, so that the rays on one side become opaque."""
    res, width, height, steps = (128, 512, 512, 128) if full else (9, 21, 13, 24)
    volume, focal = torch.rand(res, res, res, 4), 2.7183
    volume[..., 3] *= torch.linspace(1, 16, res)
    u, v, z = ((torch.arange(n, dtype=torch.float64) + 0.5) / n for n in (width, height, steps))

    def plain(volume: Tensor) -> Tensor:
        depth, y, x = torch.meshgrid(z.to(volume), v.to(volume), u.to(volume), indexing="ij")
        x, y, spread = x - 0.5, y - 0.5, 1 + depth / focal
        where = 2 * torch.stack([x * spread, y * spread, depth - 0.5], 3)
        samples = F.grid_sample(volume.permute(3, 0, 1, 2)[None], where[None], align_corners=True)
        length = torch.sqrt(1 + (x * x + y * y) / focal**2) / steps
        alpha = (1 - torch.exp(-samples[0, 3] * length)) * (where.abs().amax(3) <= 1)
        clear = F.pad((1 - alpha).cumprod(0)[:-1], (0, 0, 0, 0, 1, 0), value=1.0)
        rgba = F.pad(samples[0, :3].permute(1, 2, 3, 0), (0, 1), value=1.0)
        return (rgba * (alpha * clear * (clear >= 0.01))[..., None]).sum(0)

    frame = torch.empty(height, width, 4)
    return Workload(
        folder="unseen",
        values={
            "frame": frame,
            "volume": volume,
            "res": res,
            "imageW": width,
            "imageH": height,
            "maxSteps": steps,
        },
        wrt=("volume",),
        output="frame",
        forward=covering("ray_march", (width, height), 8, 8),
        plain=plain,
        forward_cost=Cost(volume.nbytes + frame.nbytes),
        backward_cost=Cost(2 * volume.nbytes + frame.nbytes),
    )


def cross_entropy(full: bool) -> Workload:
    tokens, classes = (4096, 32000) if full else (37, 1003)
    logits, labels = 2 * torch.randn(tokens, classes), torch.randint(classes, (tokens,))
    labels[::29] = -100
    return Workload(
        folder="unseen",
        values={
            "losses": torch.empty(tokens),
            "logits": logits,
            "labels": labels.int(),
            "V": classes,
        },
        wrt=("logits",),
        output="losses",
        forward=Launch("cross_entropy", (tokens,), (256,)),
        plain=lambda logits: F.cross_entropy(logits, labels, reduction="none"),
        forward_cost=Cost(logits.nbytes),
        backward_cost=Cost(2 * logits.nbytes),
    )


def halo_diffusion(full: bool) -> Workload:
    ny, nx = shape = (8192, 8192) if full else (21, 75)
    kappa = 0.8

    def plain(src: Tensor, rate: Tensor) -> Tensor:
        s = F.pad(src[None], (1, 1, 1, 1), mode="replicate")[0]
        d = torch.stack([s[1:-1, :-2], s[1:-1, 2:], s[:-2, 1:-1], s[2:, 1:-1]]) - src
        return src + rate * (d / (1 + (d / kappa) ** 2)).sum(0)

    return Workload(
        folder="unseen",
        values={
            "src": torch.randn(shape),
            "rate": uniform(0.05, 0.25, *shape),
            "dst": torch.empty(shape),
            "NX": nx,
            "NY": ny,
            "kappa": kappa,
        },
        wrt=("src", "rate"),
        output="dst",
        forward=covering("halo_diffusion", (nx, ny), 32, 8),
        plain=plain,
        forward_cost=Cost(12 * nx * ny),
        backward_cost=Cost(20 * nx * ny),
    )


def spmv(full: bool) -> Workload:
    n = 2**21 if full else 1501
    counts = torch.randint(49, (n,))
    rows = torch.repeat_interleave(counts)
    entries = len(rows)
    columns = (rows + torch.randint(-512, 513, (entries,))) % n
    return Workload(
        folder="unseen",
        values={
            "num_rows": n,
            "Ap": F.pad(counts.cumsum(0), (1, 0)).int(),
            "Aj": columns.int(),
            "Ax": torch.randn(entries),
            "x": torch.randn(n),
            "y": torch.empty(n),
        },
        wrt=("Ax", "x"),
        output="y",
        forward=covering("spmv", (8 * n,), 256),
        plain=lambda a, x: torch.zeros_like(x).index_add(0, rows, a * x[columns]),
        forward_cost=Cost(8 * entries + 12 * n),
        backward_cost=Cost(12 * entries + 16 * n),
    )


UNSEEN_WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    make.__name__: make
    for make in (
        rmsnorm,
        causal_conv,
        neighbour_forces,
        ray_march,
        cross_entropy,
        halo_diffusion,
        spmv,
    )
}
