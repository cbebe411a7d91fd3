"""One mounting of a job's volumes, on disk. It is all that the agent knows of it, so the next agent knows as much.

Only the agent's user can write in the folder or read its files, which is why they can be pickles.
"""

import fcntl
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.files import write_durably
from stoker_agent.volumes.plan import Mounted, Plan


@dataclass(frozen=True)
class Session:
    folder: Path

    @property
    def lock(self) -> str:
        """Held by the process that holds the namespace."""
        return str(self.folder / "lock")

    def plan(self) -> Plan | None:
        plan: Plan | None = self._read("plan")
        return plan

    def outcome(self) -> Mounted | str | None:
        """Or the cause of its failure; None until it is known."""
        outcome: Mounted | str | None = self._read("outcome")
        return outcome

    def failures(self) -> list[str] | None:
        """Of the flush; None until that has ended."""
        failures: list[str] | None = self._read("failures")
        return failures

    def save_plan(self, plan: Plan) -> None:
        self._write("plan", plan)

    def save_outcome(self, outcome: Mounted | str) -> None:
        self._write("outcome", outcome)

    def save_failures(self, failures: list[str]) -> None:
        self._write("failures", failures)

    def _read(self, name: str) -> Any:
        try:
            return pickle.loads((self.folder / name).read_bytes())
        except FileNotFoundError:
            return None

    def _write(self, name: str, value: object) -> None:
        write_durably(self.folder / name, pickle.dumps(value))


def open_lock(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)


def take_lock(path: str) -> int:
    """It is held until every process that has inherited the descriptor has ended."""
    fcntl.flock(descriptor := open_lock(path), fcntl.LOCK_EX)
    return descriptor


def is_held(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(lock, fcntl.LOCK_UN)
    return False
