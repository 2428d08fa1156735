"""Fits an image with Gaussian splats, in PyTorch. splats.cu only draws them."""

import argparse
import math
from pathlib import Path

import matplotlib.cbook
import matplotlib.pyplot as plt
import torch
from torch import Tensor
from tqdm import trange

import kerngrad

TILE = 16
REACH = 3.5  # standard deviations

draw = kerngrad.load(
    Path(__file__).with_suffix(".cu"),
    "splats[n, 8], first, listed, width, height -> image[height, width, 3]",
    threads=lambda width, height: (width, height),
    block=(TILE, TILE),
)


def render(splats: Tensor, width: int, height: int) -> Tensor:
    """Lists for each tile the splats whose bounding boxes touch it, and draws them."""
    x, y, log_width, log_height, angle = splats.detach().T[:5]
    across, along = log_width.exp(), log_height.exp()

    def touches(centre: Tensor, deviation: Tensor, length: int) -> Tensor:
        tiles = torch.arange(0, length, TILE)[:, None] + TILE / 2
        return (centre - tiles).abs() < REACH * deviation + TILE / 2

    columns = touches(x, torch.hypot(across * angle.cos(), along * angle.sin()), width)
    rows = touches(y, torch.hypot(across * angle.sin(), along * angle.cos()), height)
    hits = (rows[:, None] & columns).flatten(0, 1)
    first = torch.nn.functional.pad(hits.sum(1).cumsum(0), (1, 0))
    return draw(splats, first.int(), hits.nonzero()[:, 1].int(), width, height)


def read_image(path: str, height: int) -> Tensor:
    pixels = torch.tensor(plt.imread(path))
    pixels = pixels / (255 if pixels.dtype == torch.uint8 else 1)
    planes = torch.atleast_3d(pixels)[..., :3].expand(-1, -1, 3).permute(2, 0, 1)
    size = (height, height * planes.shape[2] // planes.shape[1])
    return torch.nn.functional.adaptive_avg_pool2d(planes, size).permute(1, 2, 0)


def fit(target: Tensor, count: int, steps: int) -> tuple[Tensor, Tensor]:
    """The pictures before and after."""
    height, width, _ = target.shape
    centres = torch.rand(count, 2) * torch.tensor([width, height])
    spacing = math.sqrt(width * height / count)
    log_size = torch.full((count, 2), math.log(0.6 * spacing))
    shapes = torch.cat([log_size, math.pi * torch.rand(count, 1)], 1)
    colours = 0.4 * target[centres[:, 1].long(), centres[:, 0].long()]
    parts = [part.requires_grad_() for part in (centres, shapes, colours)]
    rates = (0.15 * spacing, 0.05, 0.02)
    optimiser = torch.optim.Adam({"params": p, "lr": r} for p, r in zip(parts, rates, strict=True))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    start = image = render(torch.cat(parts, 1), width, height)
    for _ in (bar := trange(steps, desc="fitting")):
        loss = (image - target).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        bar.set_postfix(loss=loss.item(), refresh=False)
        image = render(torch.cat(parts, 1), width, height)
    return start.detach(), image.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    portrait = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser.add_argument("image", nargs="?", default=portrait)
    parser.add_argument("--height", type=int, default=224)
    parser.add_argument("--splats", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", default="splats.png")
    args = parser.parse_args()
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)

    target = read_image(args.image, args.height)
    start, end = fit(target, args.splats, args.steps)
    before, after = (float((image - target).square().mean()) for image in (start, end))
    panels = {
        "target": target,
        f"{args.splats} splats at the start": start,
        f"after {args.steps} steps: {-10 * math.log10(after):.1f} dB": end,
    }
    figure, axes = plt.subplots(1, 3, figsize=(8, 3.5), layout="constrained")
    for axis, (title, image) in zip(axes, panels.items(), strict=True):
        axis.imshow(image.clamp(0, 1).cpu())
        axis.set_title(title)
        axis.set_axis_off()
    figure.savefig(args.out)
    print(f"the error fell from {before:.3g} to {after:.3g}; see {args.out}")


if __name__ == "__main__":
    main()
