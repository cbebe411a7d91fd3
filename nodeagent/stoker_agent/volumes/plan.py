"""What is to be mounted, by whom, and with whose credentials."""

import os
from dataclasses import dataclass
from pathlib import Path

from stoker.rclone import Access
from stoker.volumes import Export
from stoker_agent.keeper.protocol import Account


@dataclass(frozen=True)
class Mount:
    # As messages name it.
    title: str
    point: str
    read_only: bool
    # Whom it is for, and who runs its server.
    user: Account
    server: Account
    # Held by that server for as long as it lives.
    lock: str


@dataclass(frozen=True)
class StoreMount(Mount):
    # As the user names it to `stoker volume cp`.
    source: str
    access: Access
    # Of the server's account. It outlasts the job if it has files that could not be uploaded.
    folder: str
    # In a bucket there is no empty folder, so an empty one to read from is a mistake.
    must_hold_files: bool

    @property
    def cache(self) -> Path:
        return Path(self.folder, "cache")

    @property
    def log(self) -> Path:
        return Path(self.folder, "cache", "rclone.log")

    def cut_short(self, node: str) -> str:
        return f"volume {self.title}: its upload was cut short; what may be missing from it is in {node}:{self.folder}"


@dataclass(frozen=True)
class ExportMount(Mount):
    export: Export
    # The admin has chosen it, so root may mount it.
    trusted: bool


@dataclass(frozen=True)
class Plan:
    keeper: str
    # Tells this mounting's keys in the keeper from those of the job's others.
    token: str
    mounts: list[Mount]
    upload_timeout_seconds: int
    node: str

    @property
    def stores(self) -> list[StoreMount]:
        return [mount for mount in self.mounts if isinstance(mount, StoreMount)]


@dataclass(frozen=True)
class Mounted:
    """The outcome of `mount`, if it is not a cause."""

    namespaces: list[str]
    # The process that serves each mount point, unless the kernel does.
    servers: dict[str, int]


def own_variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
