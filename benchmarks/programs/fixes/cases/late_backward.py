"""The total is differentiated at the end, so its graph is needed."""

import torch

weight = torch.ones(64, requires_grad=True)
total = 0


def step():
    global total
    total = total + (weight * torch.rand(64)).sum()


def report():
    total.backward()
    return weight.grad.sum().item()
