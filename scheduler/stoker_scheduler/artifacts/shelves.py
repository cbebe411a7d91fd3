"""Where the store's files lie. Every method blocks."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from stoker.files import sync

# In the controller's own.
DEFAULT_FOLDER = "artifacts"


class Stored(NamedTuple):
    size: int
    written_at: float


class Span(NamedTuple):
    name: str
    offset: int
    length: int
    # Of the whole file.
    size: int


class Shelf(ABC):
    def __init__(self, local: Path) -> None:
        # Files are written below here before they are put.
        self.local = local

    @abstractmethod
    def folders(self, folder: str) -> list[str]: ...

    @abstractmethod
    def files(self, folder: str) -> dict[str, Stored]:
        """None in a folder that is not there."""

    @abstractmethod
    def put(self, source: Path, names: Sequence[str], folder: str) -> None:
        """Move these from a local folder. Each appears whole or not at all, and is durable when this returns."""

    @abstractmethod
    def read(self, folder: str, spans: Sequence[Span]) -> list[bytes]:
        """`FileNotFoundError` if one has gone."""

    @abstractmethod
    def delete(self, folder: str, names: Iterable[str]) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Cut short what other threads are doing, so that the controller can stop."""


class FolderShelf(Shelf):
    def folders(self, folder: str) -> list[str]:
        return [child.name for child in _children(self.local / folder) if child.is_dir()]

    def files(self, folder: str) -> dict[str, Stored]:
        return local_files(self.local / folder)

    def put(self, source: Path, names: Sequence[str], folder: str) -> None:
        make_durably(target := self.local / folder)
        for name in names:
            sync(source / name)
        for name in names:
            os.replace(source / name, target / name)
        sync(target)

    def read(self, folder: str, spans: Sequence[Span]) -> list[bytes]:
        return [read_span(self.local / folder, span) for span in spans]

    def delete(self, folder: str, names: Iterable[str]) -> None:
        for name in names:
            (self.local / folder / name).unlink(missing_ok=True)
        if (self.local / folder).is_dir():
            sync(self.local / folder)

    def close(self) -> None:
        pass


def local_files(folder: Path) -> dict[str, Stored]:
    return {child.name: Stored(child.stat().st_size, child.stat().st_mtime) for child in _children(folder)}


def read_span(folder: Path, span: Span) -> bytes:
    with open(folder / span.name, "rb") as file:
        file.seek(span.offset)
        return file.read(span.length)


def make_durably(folder: Path) -> None:
    """Each folder that it makes is private."""
    if not folder.is_dir():
        make_durably(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync(folder.parent)


def _children(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            return list(children)
    except FileNotFoundError:
        return []
