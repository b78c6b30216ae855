"""The settings of a run."""

import tempfile
from dataclasses import dataclass
from pathlib import Path


class Failure(Exception):
    """The run cannot go on, or its figures would be wrong."""


@dataclass(frozen=True)
class Bench:
    binary: str
    rounds: int
    seconds: int
    events: int
    proxy_core: int
    load_core: int
    scratch: Path
    # Lasts for the whole run.
    shared: Path

    def directory(self, purpose: str) -> Path:
        """A new one, which is removed when the scenario ends."""
        return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=self.scratch))
