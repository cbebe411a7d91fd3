"""A folder as it is now, kept in the store for jobs to run from."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from stoker.artifacts import trees
from stoker.artifacts.hashes import Hashes
from stoker.artifacts.progress import Progress, unwatched
from stoker.artifacts.selection import IGNORE_FILE, Selection, unreadable
from stoker.artifacts.spaces import describe_space
from stoker.artifacts.uploads import Draft, Sent, store
from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.text import legible
from stoker.units import format_bytes
from stoker_protos.artifacts_pb2 import Tree

_NAMED_IN_A_REFUSAL = 5
_WAY_OUT = f"Name what the job does not need in {IGNORE_FILE}, and keep data on a volume"


async def take_snapshot(cluster: Cluster, folder: Path, progress: Progress = unwatched) -> Sent:
    folder = Path(os.path.realpath(folder))
    if not folder.is_dir():
        raise StokerError(f"there is no folder {legible(str(folder))} to take a snapshot of")
    most_bytes = (await describe_space(cluster)).max_snapshot_bytes
    return await store(cluster, partial(describe, folder, most_bytes, Hashes(folder)), progress)


def describe(folder: Path, most_bytes: int, hashes: Hashes) -> Draft:
    """One that is too large is refused before any file is read."""
    selection = Selection(folder)
    found = _within_limits(selection, most_bytes)
    draft = Draft(Tree(version=trees.VERSION, kind=Tree.SNAPSHOT), hashes)
    for path, location in sorted(found.items()):
        try:
            entry = draft.add(path, location)
        except OSError as error:
            raise unreadable(location, error) from None
        if entry and entry.kind == trees.LINK:
            _keep_meaning(entry, os.fsencode(folder), draft.warnings)
    hashes.save()
    if selection.repository and (git := selection.repository.describe(folder, found)):
        draft.tree.git.CopyFrom(git)
    return draft


def _within_limits(selection: Iterable[tuple[bytes, os.DirEntry[bytes]]], most_bytes: int) -> dict[bytes, bytes]:
    """Where each path is."""
    found, sizes = {}, {}
    for path, child in selection:
        found[path] = child.path
        if len(found) > trees.MAX_ENTRIES:
            ((crowded, _),) = Counter(path.partition(b"/")[0] for path in found).most_common(1)
            raise StokerError(
                f"the snapshot would have over {trees.MAX_ENTRIES:,} files, which is the limit; most are in "
                f"{legible(crowded)}. {_WAY_OUT}"
            )
        with suppress(OSError):
            sizes[path] = child.stat().st_size if child.is_file(follow_symlinks=False) else 0
    if most_bytes and (total := sum(sizes.values())) > most_bytes:
        largest = heapq.nlargest(_NAMED_IN_A_REFUSAL, sizes, key=sizes.__getitem__)
        named = ", ".join(f"{legible(path)} ({format_bytes(sizes[path])})" for path in largest if sizes[path])
        raise StokerError(
            f"the snapshot would be {format_bytes(total)}, and the limit is {format_bytes(most_bytes)}. Its largest "
            f"files are {named}. {_WAY_OUT}"
        )
    return found


def _keep_meaning(link: Tree.Entry, top: bytes, warnings: list[str]) -> None:
    """The copy will be somewhere else. A link into the folder must lead into the copy, and any other where it did."""
    beside = os.path.dirname(os.path.join(top, link.path))
    above, name = os.path.split(os.path.join(beside, link.link_target).rstrip(b"/"))
    target = os.path.normpath(os.path.join(os.path.realpath(above or b"/"), name))
    if os.path.commonpath([top, target]) == top:
        link.link_target = os.path.relpath(target, beside)
        return
    if not os.path.isabs(link.link_target):
        link.link_target = target
    warnings.append(f"{legible(link.path)} is a link to {legible(link.link_target)}, which is not in the snapshot")
