"""Run by torchrun: trains on a share of the rows, and compares with plain PyTorch on all."""

import torch
import torch.distributed
from torch.nn.parallel import DistributedDataParallel

from .operators import load, uniform


class Model(torch.nn.Module):
    def __init__(self, wave):
        super().__init__()
        self.wave = wave
        self.weight = torch.nn.Parameter(torch.tensor(uniform(6)))

    def forward(self, x):
        return self.wave(x, self.weight.expand_as(x), 2.0)


def train(model, x):
    for _ in range(5):
        (model(x) - 1).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        model.zero_grad()
    return [*model.parameters()]


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    rows = torch.tensor(uniform(8, 6, seed=1))
    share = rows.chunk(2)[torch.distributed.get_rank()]
    found = train(DistributedDataParallel(Model(load("wave"))), share)
    torch.testing.assert_close(found, train(Model(lambda x, w, a: a * x.sin() * w * w), rows))
    print("matches one process")
    torch.distributed.destroy_process_group()
