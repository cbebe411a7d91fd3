"""The syntax that slurm.conf and gres.conf share: lines of Key=Value, comments, continuations and Include."""

import glob
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from stoker.config.source import read_text
from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import legible

MAX_FILES = 1000
MAX_INCLUDE_DEPTH = 16
_MAX_PATH, _MAX_PATH_PARTS = 4096, 64

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+([^=\s].*)", re.IGNORECASE)
# Blanks may follow the "=", unless what comes after them is the next setting.
_SETTING = re.compile(r'\s*(\w++)\s*=(?:\s++(?!\w+\s*=))?(?:"([^"]*)"|([^\s"]*))(?=\s|$)')

T = TypeVar("T")


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    path: Path
    line: int

    @property
    def name(self) -> str:
        """Slurm's keys ignore case."""
        return self.key.lower()

    def read(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.value)
        except StokerError as error:
            raise self.refusal(str(error)) from None

    def refusal(self, reason: str) -> StokerError:
        return _refusal(self.path, self.line, f"{self.key}={quoted(self.value)}: {reason}")


def read_lines(path: Path) -> list[list[Setting]]:
    """The settings of each line that has any, with included files in their places."""
    reader = _Reader(path.parent)
    reader.read(path, ())
    return reader.lines


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.lines: list[list[Setting]] = []
        self._folder = folder
        self._cluster_name = ""
        self._files = 0

    def read(self, path: Path, including: tuple[Path, ...]) -> None:
        for number, text in _logical_lines(read_text(path)):
            if include := _INCLUDE.fullmatch(text):
                try:
                    included = self._included(include[1].strip('"'), (*including, path))
                except StokerError as error:
                    raise _refusal(path, number, str(error)) from None
                for other in included:
                    self.read(other, (*including, path))
                continue
            self.lines.append(settings := list(_settings(text, path, number)))
            for setting in settings:
                if setting.name == "clustername":
                    self._cluster_name = setting.value.lower()

    def _included(self, pattern: str, including: tuple[Path, ...]) -> list[Path]:
        pattern = pattern[: _MAX_PATH + 1].replace("%c", self._cluster_name[: _MAX_PATH + 1])
        if len(pattern) > _MAX_PATH or pattern.count("/") > _MAX_PATH_PARTS:
            raise StokerError(f"an included path may have at most {_MAX_PATH} characters in {_MAX_PATH_PARTS} parts")
        # People bring a copy of /etc/slurm, in which absolute paths no longer lead anywhere.
        candidates = (pattern, "/".join(Path(pattern).parts[-2:]), Path(pattern).name)
        matches = next(filter(None, (glob.glob(each, root_dir=self._folder) for each in candidates)), [])
        if not matches and "*" not in pattern:
            raise StokerError(f"cannot find the included file {pattern}: copy it to {self._folder}")
        paths = [self._folder / match for match in sorted(matches)]
        if {path.resolve() for path in paths} & {path.resolve() for path in including}:
            raise StokerError(f"{pattern} includes itself")
        self._files += len(paths)
        if self._files > MAX_FILES or len(including) > MAX_INCLUDE_DEPTH:
            raise StokerError(f"at most {MAX_FILES} files can be included, and at most {MAX_INCLUDE_DEPTH} deep")
        return paths


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of the line on which it begins."""
    pieces: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        piece = _COMMENT.sub("", line).replace("\\#", "#").rstrip()
        pieces.append(piece.removesuffix("\\"))
        if not piece.endswith("\\"):
            if whole := "".join(pieces).strip():
                yield number - len(pieces) + 1, whole
            pieces = []


def _settings(text: str, path: Path, number: int) -> Iterator[Setting]:
    position = 0
    while position < len(text):
        if not (match := _SETTING.match(text, position)):
            raise _refusal(path, number, f"expected Key=Value, not {quoted(text[position:].strip())}")
        yield Setting(match[1], match[2] or match[3] or "", path, number)
        position = match.end()


def _refusal(path: Path, line: int, reason: str) -> StokerError:
    return StokerError(legible(f"{path}:{line}: {reason}"))
