"""Which images are unpacked on the node, for whom, and which jobs hold them."""

import json
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from stoker_agent.images.orders import Image, save
from stoker_agent.keeper.protocol import Account

_Value = TypeVar("_Value")

log = logging.getLogger(__name__)


@dataclass
class Entry:
    """One version of an image, unpacked for one user."""

    # The name of its folder.
    id: str
    uid: int
    gid: int
    # The repository or the path, and the digest or the stamp.
    origin: str
    version: str
    image: Image
    disk_bytes: int
    used_at: float = 0
    # The names that stand for it, each with when that was last confirmed.
    names: dict[str, float] = field(default_factory=dict)


class Catalog:
    """In memory, with a file for each entry and for each job's holds."""

    def __init__(self, folder: Path) -> None:
        self._entry_files, self._hold_files = folder / "entries", folder / "holds"
        self.entries = _load(self._entry_files, lambda fields: Entry(**fields | {"image": Image(**fields["image"])}))
        # For each job, the id of the entry that each name has given it.
        self._holds: dict[str, dict[str, str]] = _load(self._hold_files, dict)

    def versions(self, account: Account, origin: str) -> dict[str, Entry]:
        return {entry.version: entry for entry in self._of(account, origin)}

    def add(self, entry: Entry) -> None:
        save(self._entry_files / entry.id, entry)
        self.entries[entry.id] = entry

    def confirm(self, account: Account, name: str, entry: Entry, now: float) -> None:
        """`name` stands for this entry, and so for no other."""
        for other in self._of(account, entry.origin):
            if other is not entry and name in other.names:
                del other.names[name]
                self._update(other)
        entry.names[name] = entry.used_at = now
        self._update(entry)

    def drop(self, entry: Entry) -> None:
        (self._entry_files / entry.id).unlink(missing_ok=True)
        del self.entries[entry.id]

    def hold(self, job: str, name: str, entry: Entry) -> None:
        holds = self._holds.get(job, {}) | {name: entry.id}
        save(self._hold_files / job, holds)
        self._holds[job] = holds

    def held(self, job: str, name: str) -> Entry | None:
        return self.entries.get(self._holds.get(job, {}).get(name, ""))

    def release(self, job: str, now: float) -> bool:
        """Says whether the job held anything."""
        if (holds := self._holds.pop(job, None)) is None:
            return False
        (self._hold_files / job).unlink(missing_ok=True)
        for entry in filter(None, map(self.entries.get, holds.values())):
            entry.used_at = now
            self._update(entry)
        return True

    def holders_other_than(self, jobs: Collection[str]) -> list[str]:
        return [job for job in self._holds if job not in jobs]

    def idle(self) -> list[Entry]:
        held = {entry for holds in self._holds.values() for entry in holds.values()}
        return [entry for entry in self.entries.values() if entry.id not in held]

    def _of(self, account: Account, origin: str) -> Iterator[Entry]:
        wanted = account.uid, account.gid, origin
        return (entry for entry in self.entries.values() if (entry.uid, entry.gid, entry.origin) == wanted)

    def _update(self, entry: Entry) -> None:
        # With older times, the next agent only asks a registry once more, or evicts in another order.
        with suppress(OSError):
            save(self._entry_files / entry.id, entry)


def _load(folder: Path, revive: Callable[[Any], _Value]) -> dict[str, _Value]:
    folder.mkdir(mode=0o700, exist_ok=True)
    found = {}
    for path in folder.iterdir():
        with suppress(ValueError, KeyError, TypeError):
            if not path.name.startswith("."):
                found[path.name] = revive(json.loads(path.read_bytes()))
                continue
        log.warning("dropping the incomplete record %s", path)
        path.unlink()
    return found
