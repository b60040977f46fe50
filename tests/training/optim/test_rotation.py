import pytest
import torch

from flowgauge.training.optim import optimizer


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(4, 16))

    def forward(self, batch, generator):
        return (batch["x"] @ self.weight.T - batch["y"]).square().sum(1)


def loss_after_training(inputs):
    truth = torch.randn(16, 4, generator=torch.Generator().manual_seed(1))
    objective, data = Regression(), {"x": inputs, "y": inputs @ truth}
    optimiser = optimizer.Optimizer(objective, data, len(inputs), 0.0, optimizer.Smoothing(0.8, 0.95, 0.15))
    for step in range(100):
        optimiser.step(step, torch.arange(len(inputs)), 0.2 * (1 - step / 100))
    return objective(data, None).mean().item()


def test_rotating_speeds_up_training_on_correlated_inputs(monkeypatch):
    noise = torch.randn(256, 17, generator=torch.Generator().manual_seed(0))
    inputs = noise[:, :1] + 0.03 * noise[:, 1:]
    rotated = loss_after_training(inputs)
    monkeypatch.setattr(optimizer, "MAX_INPUTS", 0)
    assert rotated < loss_after_training(inputs) / 2


@pytest.mark.parametrize("size", [0.0, 1e-20])
def test_dead_inputs_harm_nothing(size):
    inputs = torch.randn(256, 16, generator=torch.Generator().manual_seed(0))
    assert loss_after_training(inputs * torch.tensor([1.0] * 2 + [size] * 14)) < 1e-3
    assert loss_after_training(inputs * size) < 1e-3
