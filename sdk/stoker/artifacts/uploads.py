"""Putting local files into the store as a tree."""

import asyncio
import os
import stat
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from stoker.artifacts import sending, trees
from stoker.artifacts.hashes import Hashes
from stoker.artifacts.progress import Progress, unwatched
from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.text import counted, legible
from stoker.units import format_bytes
from stoker_protos.artifacts_pb2 import Content, Contents, Tree, TreeName

# Files that change between their hashing and their sending are described again, so many times in all.
_ROUNDS = 4


@dataclass(frozen=True)
class Sent:
    digest: str
    files: int
    size: int
    sent_files: int
    sent_size: int
    # What was left out, and why.
    warnings: tuple[str, ...]

    def summary(self) -> str:
        whole = f"{counted(self.files, 'file')} ({format_bytes(self.size)})"
        if not self.files:
            return "no files"
        if not self.sent_files:
            return f"{whole}; the cluster has {'it' if self.files == 1 else 'them'} already"
        return f"{whole}; sent {counted(self.sent_files, 'file')} ({format_bytes(self.sent_size)})"


@dataclass
class Draft:
    """A tree, with where its content is."""

    tree: Tree
    hashes: Hashes
    locations: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, path: bytes, location: bytes) -> Tree.Entry | None:
        """None if it has gone, or is of a kind that cannot be stored."""
        try:
            entry = self._describe(path, location)
        except FileNotFoundError:
            return None
        if entry is None:
            self.warnings.append(f"{legible(path)} is left out: it is neither a file, a folder nor a link")
            return None
        self.tree.entries.append(entry)
        return self.tree.entries[-1]

    def _describe(self, path: bytes, location: bytes) -> Tree.Entry | None:
        status = os.lstat(location)
        entry = Tree.Entry(path=path, modified_at=status.st_mtime if self.tree.kind == Tree.RESULTS else 0)
        if stat.S_ISDIR(status.st_mode):
            entry.kind = trees.FOLDER
        elif stat.S_ISLNK(status.st_mode):
            entry.kind, entry.link_target = trees.LINK, os.readlink(location)
        elif stat.S_ISREG(status.st_mode):
            entry.digest, entry.size, is_steady = self.hashes.of(location, status)
            entry.executable = bool(status.st_mode & stat.S_IXUSR)
            self.locations[entry.digest] = location
            if not is_steady:
                self.warnings.append(f"{legible(path)} was being written while it was read, and may be incomplete")
        else:
            return None
        return entry


async def store_results(
    cluster: Cluster, files: Mapping[bytes, bytes], progress: Progress = unwatched, working: Container[bytes] = ()
) -> Sent:
    """`files` maps each path in the tree to a local file, link or empty folder. No link is followed.

    The paths in `working` are marked as being in the working directory.
    """
    if len(files) > trees.MAX_ENTRIES:
        raise StokerError(f"there are {len(files):,} files, and the limit is {trees.MAX_ENTRIES:,}: save an archive")

    def describe() -> Draft:
        draft = Draft(Tree(version=trees.VERSION, kind=Tree.RESULTS), hashes)
        for path, location in sorted(files.items()):
            try:
                if entry := draft.add(path, location):
                    entry.in_working_directory = path in working
            except OSError as error:
                draft.warnings.append(f"{legible(path)} is left out: {error.strerror}")
        return draft

    hashes = Hashes()
    return await store(cluster, describe, progress)


async def store(cluster: Cluster, describe: Callable[[], Draft], progress: Progress) -> Sent:
    """When it returns, the tree and all that it names are on the store's disk."""
    travelled: dict[str, int] = {}
    for _ in range(_ROUNDS):
        draft = await asyncio.to_thread(describe)
        digest, refused = await _store_once(cluster, draft, travelled, progress)
        files = trees.files_in(draft.tree.entries)
        if not refused:
            sent = [travelled[name] for name in {entry.digest for entry in files} if name in travelled]
            size = sum(entry.size for entry in files)
            return Sent(digest, len(files), size, len(sent), sum(sent), tuple(draft.warnings))
        draft.hashes.doubt(refused)
    restless = next((legible(entry.path) for entry in files if entry.digest in refused), "the folder")
    raise StokerError(f"{restless} keeps changing while it is sent; stop what writes it, or leave it out")


async def _store_once(
    cluster: Cluster, draft: Draft, travelled: dict[str, int], progress: Progress
) -> tuple[str, set[str]]:
    """Returns the tree's digest, and the content that the store still lacks for it."""
    manifest = draft.tree.SerializeToString(deterministic=True)
    if len(manifest) > trees.MAX_MANIFEST_BYTES:
        raise StokerError(f"the names of the files come to over {format_bytes(trees.MAX_MANIFEST_BYTES)}; send fewer")
    name = TreeName(digest=trees.digest_of(manifest))
    sizes = {entry.digest: entry.size for entry in trees.files_in(draft.tree.entries)} | {name.digest: len(manifest)}
    offer = Contents(contents=(Content(digest=digest, size=size) for digest, size in sizes.items()))
    lacking = (await cluster.call_artifacts(lambda stub, metadata: stub.Offer(offer, metadata=metadata))).contents
    for content in lacking:
        travelled.setdefault(content.digest, content.size - content.received)
    sources = {digest: sending.from_file(location) for digest, location in draft.locations.items()}
    await sending.send(cluster, lacking, sources | {name.digest: sending.from_memory(manifest)}, progress)
    refused = await cluster.call_artifacts(lambda stub, metadata: stub.Keep(name, metadata=metadata))
    return name.digest, {content.digest for content in refused.contents}
