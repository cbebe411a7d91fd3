"""Which files make up a node's part of a run's output folder, and under what names."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stoker.outputs import EXECUTION_LOG, node_folder, worker_logs
from stoker_agent.runs.journal import log_path
from stoker_agent.runs.plan import Plan

# The size, time and inode of each file of the copy, by its path there.
Stamps = dict[str, list[int]]
# For a file of the program's whose name is taken.
_OUTPUT_CLASHES, _WORK_CLASHES = "output/", "working-directory/"


class Result(NamedTuple):
    location: str
    in_working_directory: bool = False


def walk(top: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Files and links with their paths from the top, but none of Python's caches and environments."""
    folders = [""]
    while folders:
        prefix, entries = folders.pop(), []
        with suppress(OSError):
            entries = list(os.scandir(f"{top}/{prefix}"))
        if prefix and any(entry.name == "pyvenv.cfg" for entry in entries):
            continue
        for entry in entries:
            if entry.is_symlink() or entry.is_file():
                yield prefix + entry.name, entry
            elif entry.is_dir() and entry.name != "__pycache__":
                folders.append(f"{prefix}{entry.name}/")


def stamps(top: str) -> Stamps:
    found = {}
    for path, entry in walk(top):
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            found[path] = [status.st_size, status.st_mtime_ns, status.st_ino]
    return found


def changes(top: str, before: Stamps) -> Stamps:
    return {path: stamp for path, stamp in stamps(top).items() if before.get(path) != stamp}


def load_baseline(plan: Plan) -> Stamps | None:
    """The copy as the program found it. None while there is no whole copy."""
    with suppress(OSError, ValueError):
        return dict(json.loads(Path(plan.folder.baseline).read_bytes()))
    return None


def save_baseline(plan: Plan, baseline: Stamps) -> None:
    draft = Path(f"{plan.folder.baseline}.new")
    draft.write_text(json.dumps(baseline))
    draft.replace(plan.folder.baseline)


def logs(plan: Plan) -> dict[str, Result]:
    prefix = node_folder(plan.node_index)
    found = {prefix + EXECUTION_LOG: log_path(plan), **plan.logs}
    for name, entry in walk(plan.worker_logs):
        # A step on some of the job's nodes has a rank 0 too.
        found[prefix + name if name in worker_logs(0) else name] = entry.path
    return {name: Result(os.path.realpath(path)) for name, path in found.items() if os.path.isfile(path)}


def gather(plan: Plan) -> dict[str, Result]:
    """No name is also the folder of another."""
    results, prefix, folder = logs(plan), node_folder(plan.node_index), plan.folder
    folders: set[str] = set()

    def add(path: str, result: Result, aside: str) -> None:
        while (name := prefix + path) in results or name in folders or results.keys() & _parents(name):
            path = aside + path
            aside = f"_{aside}"
        results[name] = result
        folders.update(_parents(name))

    for path, entry in walk(folder.output):
        add(path, Result(entry.path), _OUTPUT_CLASHES)
    if (baseline := load_baseline(plan)) is not None:
        for path in changes(folder.work, baseline):
            add(path, Result(f"{folder.work}/{path}", in_working_directory=True), _WORK_CLASHES)
    return results


def former_place(plan: Plan, path: str, in_working_directory: bool) -> str:
    """Undoes `gather`, for a file of the program's."""
    if in_working_directory:
        return f"{plan.folder.work}/{path.removeprefix(_WORK_CLASHES)}"
    return f"{plan.folder.output}/{path}"


def print_listing(plan: Plan) -> None:
    for name, (location, _) in gather(plan).items():
        with suppress(OSError):
            status = os.lstat(location)
            target = os.readlink(location) if stat.S_ISLNK(status.st_mode) else ""
            print(json.dumps([name, location, status.st_size, status.st_mtime, target]))


def _parents(name: str) -> set[str]:
    return {name[:index] for index, character in enumerate(name) if character == "/"}
