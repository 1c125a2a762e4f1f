"""Every loss is needed, but not its graph."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1))
losses = []


def step():
    loss = model(torch.randn(64, 16)).pow(2).mean()
    losses.append(loss)
    return round(loss.item(), 5)


def report():
    return torch.stack(losses).mean().item()
