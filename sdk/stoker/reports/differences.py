"""What differs between runs, as data."""

import asyncio
import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from stoker.artifacts.downloads import read_files
from stoker.client import Cluster
from stoker.reports.contents import Code, list_code
from stoker.reports.excerpts import MOST_FILE_BYTES, reading_order, text_of, why_withheld, worth_reading
from stoker.runs import flags_of
from stoker.text import legible
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.runs_pb2 import Run

MOST_COMPARED = 21
SCRIPT = "(the batch script)"

# difflib's time grows with the square of this.
_MOST_LINES = 5000

# By name, each run's value. None where a run has none.
Values = dict[str, list[str | None]]


@dataclass(frozen=True)
class FileChange:
    path: str
    change: Literal["added", "removed", "changed"]
    # In the unified format. If there is none, the remark says why.
    diff: str = ""
    remark: str = ""


@dataclass(frozen=True)
class CodeChange:
    """From the first run to this one."""

    job_id: int
    files: list[FileChange]
    # Why their folders cannot be compared.
    remark: str = ""


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]
    code: Sequence[CodeChange]

    def twin_of(self, change: CodeChange) -> int | None:
        """An earlier run with the very same changes, which need not be shown twice."""
        first = next(other for other in self.code if other.files == change.files)
        return first.job_id if first is not change and change.files and all(f.diff for f in change.files) else None

    @property
    def flags(self) -> Values:
        return differing([flags_of(run.job.request) for run in self.runs])

    @property
    def packages(self) -> Values:
        """Among the runs whose packages are known. One that has yet to start would differ in all of them."""
        each = [dict(package.partition("==")[::2] for package in run.packages) for run in self.runs]
        return {name: [own.get(name) for own in each] for name in differing([own for own in each if own])}

    @property
    def remark_on_packages(self) -> str:
        unknown = [str(run.job.id) for run in self.runs if not run.packages]
        return f"No packages are recorded for {', '.join(unknown)}." if unknown else ""

    @property
    def settings(self) -> Values:
        return differing(list(map(_settings, self.runs)))


async def compare(cluster: Cluster, runs: Sequence[Run]) -> Comparison:
    first = await list_code(cluster, runs[0])
    changes = []
    for run in runs[1:]:
        other = await list_code(cluster, run)
        pairs = list(_changed_entries(first, other))
        for side, (code, job_id) in enumerate(((first, runs[0].job.id), (other, run.job.id))):
            wanted = worth_reading(entry for pair in pairs if (entry := pair[side]))
            code.files |= await read_files(cluster, (each for each in wanted if each.path not in code.files), job_id)
        changes.append(await asyncio.to_thread(code_change, run.job.id, first, other))
    return Comparison(runs, changes)


def differing(each: Sequence[Mapping[str, str]]) -> Values:
    values = {name: [one.get(name) for one in each] for name in sorted({name for one in each for name in one})}
    return {name: found for name, found in values.items() if len(set(found)) > 1}


def code_change(job_id: int, before: Code, after: Code) -> CodeChange:
    files = [_file_change(old, new, before, after) for old, new in _changed_entries(before, after)]
    if before.script is not None and after.script is not None:
        old, new = _commands(before.script), _commands(after.script)
        if old != new:
            files.append(FileChange(SCRIPT, "changed", *_diff(old, new)))
    return CodeChange(job_id, files, " ".join(filter(None, (before.remark, after.remark))))


def _settings(run: Run) -> dict[str, str]:
    request, wanted = run.job.request, run.job.wanted
    settings = {
        "commit": run.git_commit[:12],
        "machine": request.machine,
        "image": legible(request.container_image),
        "setup": "; ".join(map(legible, request.setup)),
        "volumes": ", ".join(f"{volume.source}:{legible(volume.target)}" for volume in request.volumes),
        "nodes": str(wanted.nodes),
        "cpus": str(wanted.cpus),
        "gpus": str(wanted.gpus),
    }
    return {name: value for name, value in settings.items() if value}


def _changed_entries(before: Code, after: Code) -> Iterator[tuple[Tree.Entry | None, Tree.Entry | None]]:
    if before.snapshot and after.snapshot:
        old, new = ({entry.path: entry for entry in tree.entries} for tree in (before.snapshot, after.snapshot))
        changed = (entry for path, entry in (old | new).items() if old.get(path) != new.get(path))
        yield from ((old.get(entry.path), new.get(entry.path)) for entry in sorted(changed, key=reading_order))


def _file_change(old: Tree.Entry | None, new: Tree.Entry | None, before: Code, after: Code) -> FileChange:
    present = [entry for entry in (new, old) if entry]
    path = present[0].path
    change: Literal["added", "removed", "changed"] = "changed" if old and new else "added" if new else "removed"
    contents = before.files.get(path) if old else b"", after.files.get(path) if new else b""
    if contents[0] is None or contents[1] is None:
        reasons = (*map(why_withheld, present), "too many changes to show")
        return FileChange(legible(path), change, remark=legible(next(filter(None, reasons))))
    return FileChange(legible(path), change, *_diff(contents[0], contents[1]))


def _diff(old: bytes, new: bytes) -> tuple[str, str]:
    """The diff, or else why there is none."""
    before, after = text_of(old), text_of(new)
    if before is None or after is None:
        return "", "binary"
    if max(before.count("\n"), after.count("\n")) > _MOST_LINES or max(len(old), len(new)) > MOST_FILE_BYTES:
        return "", "too large to show"
    # Its first two lines would only name the file.
    lines = list(difflib.unified_diff(_lines(before), _lines(after), lineterm=""))[2:]
    if lines:
        return "\n".join(lines), ""
    return "", "only its encoding or line ends" if old != new else "only its mode" if old else "empty"


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _commands(script: bytes) -> bytes:
    """Without its comments: the directives among them are compared as flags and settings."""
    return b"\n".join(line for line in script.splitlines() if line.startswith(b"#!") or not line.startswith(b"#"))
