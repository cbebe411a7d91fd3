"""What git knows of a folder. Only the diff needs git itself."""

import os
import re
import shutil
import subprocess
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.text import legible
from stoker_protos.artifacts_pb2 import Tree

MAX_DIFF_BYTES = 1 << 20

_MAX_CHANGED_FILES = 1000
_COMMIT = re.compile(rb"[0-9a-f]{40}(?:[0-9a-f]{24})?")
# Neither the user's settings nor the repository's may change what is printed.
_DIFF = ("diff", "--relative", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")
_PREFIXES = ("--src-prefix=a/", "--dst-prefix=b/")


@dataclass(frozen=True)
class Repository:
    top: Path
    # These two differ in a linked working tree.
    own: Path
    common: Path

    @property
    def excludes(self) -> Path:
        return self.common / "info" / "exclude"

    def describe(self, folder: Path, included: Container[bytes]) -> Tree.Git | None:
        """None before the first commit. The diff shows nothing of a file that is not `included`."""
        commit, reference = _head_by_git(folder) or self._head_by_files()
        if not _COMMIT.fullmatch(commit):
            return None
        git = Tree.Git(commit=commit.decode(), branch=legible(reference.partition(b"refs/heads/")[2]))
        if not shutil.which("git"):
            git.remark = "git is not installed, so there is no diff"
            return git
        try:
            git.diff, git.remark = _diff(folder, included)
        except subprocess.CalledProcessError as failure:
            git.remark = "git could not make the diff: " + legible(failure.stderr.partition(b"\n")[0])
        return git

    def _head_by_files(self) -> tuple[bytes, bytes]:
        head = _line(self.own / "HEAD")
        reference = head.removeprefix(b"ref: ")
        return (head, b"") if reference == head else (self._resolve(reference), reference)

    def _resolve(self, reference: bytes) -> bytes:
        if loose := _line(self.common / os.fsdecode(reference)):
            return loose
        with suppress(OSError):
            for line in (self.common / "packed-refs").read_bytes().splitlines():
                if line.endswith(b" " + reference):
                    return line.partition(b" ")[0]
        return b""


def repository_of(folder: Path) -> Repository | None:
    for top in (folder, *folder.parents):
        pointer = _line(top / ".git")
        own = top / (os.fsdecode(pointer.removeprefix(b"gitdir: ")) or ".git")
        if _line(own / "HEAD"):
            return Repository(top, own, own / os.fsdecode(_line(own / "commondir")))
    return None


def _head_by_git(folder: Path) -> tuple[bytes, bytes] | None:
    """It also knows references that are not kept as files."""
    try:
        commit, reference = _git(folder, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split()
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None
    return commit, reference


def _diff(folder: Path, included: Container[bytes]) -> tuple[bytes, str]:
    listed = _git(folder, *_DIFF, "--name-status", "-z", "HEAD", "--").split(b"\0")
    changed = [path for how, path in zip(listed[::2], listed[1::2], strict=False) if how == b"D" or path in included]
    if not changed:
        return b"", ""
    diff = _git(folder, *_DIFF, *_PREFIXES, "--irreversible-delete", "HEAD", "--", *changed[:_MAX_CHANGED_FILES])
    is_short = len(diff) > MAX_DIFF_BYTES or len(changed) > _MAX_CHANGED_FILES
    return diff[:MAX_DIFF_BYTES], "the diff is too long, and is cut short" if is_short else ""


def _git(folder: Path, *arguments: str | bytes) -> bytes:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments]
    # A hook's variables would point it at another repository.
    environ = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    return subprocess.run(
        command, cwd=folder, env=environ, stdin=subprocess.DEVNULL, capture_output=True, check=True
    ).stdout


def _line(path: Path) -> bytes:
    """Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.readline(4096).strip()
    except (OSError, ValueError):
        return b""
