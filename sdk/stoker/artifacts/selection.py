"""Which of a folder's files go into its snapshot."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.artifacts import ignoring
from stoker.artifacts.hashes import cache_folder
from stoker.artifacts.ignoring import Rule
from stoker.artifacts.repositories import Repository, repository_of
from stoker.errors import StokerError
from stoker.text import legible

IGNORE_FILE = ".stokerignore"


@dataclass(frozen=True)
class _Rules:
    """Those in force in one folder, for absolute paths. Stoker's own come before all of git's."""

    gits: tuple[Rule, ...] = ()
    own: tuple[Rule, ...] = ()

    def within(self, folder: bytes) -> "_Rules":
        gits, own = (_read(folder + name, folder) for name in (b".gitignore", IGNORE_FILE.encode()))
        return _Rules((*self.gits, *gits), (*self.own, *own))

    def ignore(self, path: bytes, is_folder: bool, *, by_default: bool = False) -> bool:
        if (own := ignoring.verdict(self.own, path, is_folder)) is not None:
            return own
        return by_default or bool(ignoring.verdict(self.gits, path, is_folder))


class Selection:
    def __init__(self, folder: Path) -> None:
        """`folder` is absolute, and has no link in it."""
        self._top = _with_slash(folder)
        self._unwanted = {self._top + b"runs", os.fsencode(os.path.realpath(cache_folder()))}
        repository = repository_of(folder)
        inherited = _rules_above(folder, repository) if repository else None
        self.repository = repository if inherited else None
        self._inherited = inherited or _Rules()

    def __iter__(self) -> Iterator[tuple[bytes, os.DirEntry[bytes]]]:
        """All but the folders that hold something, each with its path from the top."""
        waiting: list[tuple[os.DirEntry[bytes] | None, _Rules]] = [(None, self._inherited)]
        while waiting:
            folder, rules = waiting.pop()
            location = folder.path + b"/" if folder else self._top
            children, rules = _children(location), rules.within(location)
            children = [child for child in children if self._takes(child, rules)]
            if folder and not children:
                yield folder.path.removeprefix(self._top), folder
            for child in children:
                if child.is_dir(follow_symlinks=False):
                    waiting.append((child, rules))
                else:
                    yield child.path.removeprefix(self._top), child

    def has(self, path: str) -> bool:
        """Without a walk through the rest of the folder."""
        location, rules = self._top, self._inherited
        for name in os.fsencode(path).split(b"/"):
            rules = rules.within(location)
            child = next((child for child in _children(location) if child.name == name), None)
            if not child or not self._takes(child, rules):
                return False
            if child.is_symlink():
                break
            location = child.path + b"/"
        return True

    def _takes(self, child: os.DirEntry[bytes], rules: _Rules) -> bool:
        is_folder = child.is_dir(follow_symlinks=False)
        is_clutter = (child.path in self._unwanted and os.path.isdir(child.path)) or (
            is_folder and (child.name == b"__pycache__" or _is_environment(child.path))
        )
        return child.name != b".git" and not rules.ignore(child.path, is_folder, by_default=is_clutter)


def unreadable(location: bytes, error: OSError) -> StokerError:
    return StokerError(
        f"cannot read {legible(location)} for the snapshot: {error.strerror}; mend that, or name it in {IGNORE_FILE}"
    )


def _is_environment(folder: bytes) -> bool:
    """A virtual one, or one of conda's."""
    return os.path.lexists(folder + b"/pyvenv.cfg") or os.path.lexists(folder + b"/conda-meta")


def _rules_above(folder: Path, repository: Repository) -> _Rules | None:
    """None if they ignore the folder itself, which is then no part of that repository."""
    above = repository.top
    rules = _Rules(gits=tuple(_read(os.fsencode(repository.excludes), _with_slash(above))))
    for name in folder.relative_to(above).parts:
        rules, above = rules.within(_with_slash(above)), above / name
        if rules.ignore(os.fsencode(above), is_folder=True):
            return None
    return rules


def _children(location: bytes) -> list[os.DirEntry[bytes]]:
    try:
        with os.scandir(location) as children:
            return list(children)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise unreadable(location, error) from None


def _read(location: bytes, base: bytes) -> list[Rule]:
    if not os.path.isfile(location):
        return []
    try:
        with open(location, "rb") as file:
            return ignoring.parse(file.read(), base)
    except OSError as error:
        raise StokerError(f"cannot read {legible(location)}, which says what to leave out: {error.strerror}") from None


def _with_slash(folder: Path) -> bytes:
    return os.fsencode(folder).rstrip(b"/") + b"/"
