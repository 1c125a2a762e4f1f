"""A clean PyTorch step against a bare import of PyTorch. Run `make environments` first."""

import statistics
from pathlib import Path

from harness import MEMWATCH, print_table
from speed import seconds

PYTHON = Path(__file__).parent.parent / ".venv/environments/torch-jax/bin/python"
BARE = [PYTHON, "-c", "import torch"]
RUN = [*MEMWATCH, "run", "torch.KeptGraphFixed", "--python", PYTHON]


def main():
    seconds(RUN)  # so that the agent's cache and the bytecode are there
    pairs = [(seconds(BARE), seconds(RUN)) for _ in range(3)]
    bare, taken = map(statistics.median, zip(*pairs, strict=True))
    row = [f"{bare:.1f} s", f"{taken:.1f} s", f"{taken / (1.5 * bare + 2):.2f}"]
    print_table(["`import torch`", "the verdict", "share of 1.5 imports plus 2 s"], [row])


if __name__ == "__main__":
    main()
