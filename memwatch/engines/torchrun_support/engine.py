"""torchrun as an `Engine`. Its ranks are ordinary scripts, whose framework knows their loops."""

from collections.abc import Sequence

from memwatch.engines.protocol import Engine
from memwatch.model.processes import Identity

_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch")


class Torchrun(Engine):
    name = "torchrun"

    def daemon(self, role: str, command: Sequence[str]) -> Identity | None:
        is_launcher = role in _LAUNCHERS
        return Identity(name=self.name, engine=self.name, is_daemon=True) if is_launcher else None
