"""Trains a gated recurrent model to hold the value that it saw at the last cue, in PyTorch.

The recurrence is the parallel scan in memory.cu.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn
from tqdm import trange

import kerngrad

BATCH, LENGTH, WIDTH = 32, 200, 16

recur = kerngrad.load(
    Path(__file__).with_suffix(".cu"),
    "keep[batch, width, steps], add[batch, width, steps] -> h[batch, width, steps]",
    grid=lambda batch, width: batch * width,
    block=32,
)


class Model(nn.Module):  # type: ignore[misc]
    """Its gates see only the present input, so all memory is in the scan."""

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.Linear(2, WIDTH), nn.GELU(), nn.Linear(WIDTH, 2 * WIDTH))
        self.answer = nn.Linear(WIDTH, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        gate, value = self.read(inputs).mT.chunk(2, 1)
        keep = torch.sigmoid(gate + 2)
        return self.answer(recur(keep, (1 - keep) * value).mT)[..., 0]


def examples(count: int, length: int) -> tuple[Tensor, Tensor]:
    """Noise with rare cues, and at each step the noise at the last cue."""
    noise, cues = 2 * torch.rand(count, length) - 1, torch.rand(count, length) < 0.025
    cues[:, 0] = True
    last_cue = (cues * torch.arange(length)).cummax(1).values
    return torch.stack([noise, cues.float()], 2), noise.gather(1, last_cue)


def train(model: Model, steps: int) -> list[float]:
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    losses = []
    for _ in (bar := trange(steps, desc="training")):
        inputs, wanted = examples(BATCH, LENGTH)
        loss = (model(inputs) - wanted).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        bar.set_postfix(loss=losses[-1], refresh=False)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--out", default="memory.png")
    args = parser.parse_args()
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)

    model = Model()
    losses = train(model, args.steps)
    inputs, wanted = examples(1, 2 * LENGTH)
    noise, cues = inputs[0].cpu().T

    figure, (curve, trial) = plt.subplots(
        1, 2, figsize=(10, 3), width_ratios=(1, 3), layout="constrained"
    )
    curve.semilogy(losses)
    curve.set(title="loss", xlabel="training step")
    trial.plot(noise, color="0.85", linewidth=0.7, label="input")
    trial.plot(wanted[0].cpu(), "k", label="wanted")
    trial.plot(model(inputs)[0].detach().cpu(), "C1--", label="model")
    trial.plot(cues.nonzero()[:, 0], noise[cues > 0], "C0o", label="cue")
    trial.set(title="a new sequence, twice as long as in training", xlabel="time")
    figure.legend(loc="outside right center")
    figure.savefig(args.out)
    print(f"the error fell from {losses[0]:.3g} to {losses[-1]:.3g}; see {args.out}")


if __name__ == "__main__":
    main()
