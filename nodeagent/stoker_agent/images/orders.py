"""What the agent asks of a worker, and what it hears back. Both are files, so that the next agent finds them too."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from stoker_agent.keeper.protocol import Account

CHECKING, DOWNLOADING, UNPACKING = "checking", "downloading", "unpacking"


@dataclass
class Image:
    """Its root belongs to the user who asked for it."""

    root: str
    # Each is NAME=VALUE.
    environment: list[str] = field(default_factory=list)
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    directory: str = ""


@dataclass
class Order:
    account: Account
    # As the user wrote it, and where a relative path starts.
    image: str
    directory: str
    # A local image's stamp. That of an image in a registry is its digest, which the worker finds out.
    version: str
    # The job's, which say where the user's credentials are.
    environment: dict[str, str]
    timeout_seconds: int

    # The rest is filled in when a worker is started for it. First, the versions that the user has already.
    known: list[str] = field(default_factory=list)
    # The folder to make and unpack into, and that of the node's downloads.
    destination: str = ""
    downloads: str = ""
    keeper: str = ""

    @classmethod
    def load(cls, path: Path) -> "Order":
        fields = json.loads(path.read_bytes())
        return cls(**fields | {"account": Account(**fields["account"])})


@dataclass
class News:
    stage: str = CHECKING
    done_bytes: int = 0
    total_bytes: int = 0
    # The last news has a failure or a version. A version that was not known comes with its image.
    failure: str = ""
    version: str = ""
    image: Image | None = None
    disk_bytes: int = 0

    @classmethod
    def load(cls, path: Path) -> "News":
        try:
            fields = json.loads(path.read_bytes())
        except FileNotFoundError:
            return cls()
        return cls(**fields | {"image": fields["image"] and Image(**fields["image"])})


def save(path: Path, value: Any) -> None:
    """Readers see all of it or none. It is not synced: a file that a power cut spoils is dropped, with its image."""
    draft = path.with_name(f".{path.name}")
    try:
        draft.write_text(json.dumps(value, default=asdict))
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
