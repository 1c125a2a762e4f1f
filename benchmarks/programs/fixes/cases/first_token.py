"""Each kept vector is a view of the hidden states, and has their graph."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(100, 64), torch.nn.Linear(64, 64))
vectors = []


def step():
    hidden = model(torch.randint(100, (512,)))
    vectors.append(hidden[0])


def report():
    return float(torch.stack(vectors).sum())
