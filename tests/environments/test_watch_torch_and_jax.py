import json

import pytest

pytestmark = pytest.mark.slow

# What the hooks could disturb, and then one loop of each kind.
BEHAVIOUR = """
import copy, pickle, time, traceback, jax, numpy as np, optax, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    def forward(self, x):
        return self.layers(x)

def counting(graph, inputs):
    print("compiled", len(graph.graph.nodes))
    return graph.forward

net, x = Net(), torch.ones(2, 4)
torch.compile(net, backend=counting, fullgraph=True)(x)
torch.compile(lambda x: net(x) + 1, backend=counting, fullgraph=True)(x)
optimizer = torch.optim.SGD(net.parameters(), 0.1)

@torch.compile(backend=counting)
def train(x):
    net(x).sum().backward()
    optimizer.step()

train(x), train(x)
print(torch.fx.symbolic_trace(net).code, pickle.loads(pickle.dumps(copy.deepcopy(net))))
double = jax.jit(lambda x: x * 2)
for wrong in (lambda: net(torch.ones(3)), lambda: double("text")):
    try:
        wrong()
    except Exception as error:
        print([frame.name for frame in traceback.extract_tb(error.__traceback__)])
print(type(double), jax.grad(double)(1.0))

def slowly(count, seconds=0.02):  # a loop that ends within one sample would not be reported
    for index in range(count):
        yield index
        time.sleep(seconds)

for _ in slowly(20):
    optax.apply_updates(np.ones(3), np.ones(3))
for _ in slowly(50):
    net(x)
for _ in slowly(20):
    optimizer.step()
for _ in slowly(2, 1.05):
    list(torch.utils.data.DataLoader(range(40), batch_size=4))
for _ in slowly(20):
    double(np.ones(3))
for length in slowly(5):
    double(np.ones(4 + length))
"""
GROWS = """
import time, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
kept = []
while True:
    kept.append(model(torch.ones(8)).sum().item() * torch.ones(1 << 20))
    time.sleep(0.02)
"""


def test_the_job_behaves_as_it_does_unwatched_and_its_loops_are_found(project, other_python):
    python = other_python("torch-jax")
    project.write("job.py", BEHAVIOUR)
    done, _ = project.watch("--python", python, "--no-explain", "--record", "job.jsonl", "job.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout == project.call(python, "job.py").stdout
    events = list(map(json.loads, (project.folder / "job.jsonl").read_text().splitlines()))
    loops = {event.get("description") for event in events}
    last = len((project.folder / "job.py").read_text().splitlines())
    assert loops >= {
        f"steps of an optimizer at job.py:{last - 10}",
        f"calls of a module at job.py:{last - 8}",
        f"steps of an optimizer at job.py:{last - 6}",
        f"epochs of a DataLoader at job.py:{last - 4}",
        f"batches of a DataLoader at job.py:{last - 4}",
        f"calls of a jitted function at job.py:{last - 2}",
        f"calls of a jitted function at job.py:{last}",
    }
    left = [event["first_epoch_left"] for event in events if "first_epoch_left" in event]
    assert left and left == sorted(left, reverse=True), "only the loader's first pass has a share"
    assert 0 < left[-1] <= left[0] < 1


def test_a_checkpoint_holds_the_modules_state_dict(project, other_python):
    python = other_python("torch-jax")
    project.write("job.py", GROWS)
    flags = ("--limit", "600MiB", "--checkpoint", "model.pt", "--no-explain")
    done, _ = project.watch("--python", python, *flags, "job.py")
    assert "the model is saved in" in done.stderr
    keys = project.call(python, "-c", "import torch; print(*torch.load('model.pt'))").stdout
    assert keys.split() == ["0.weight", "0.bias", "1.weight", "1.bias"]
