"""A tree's manifest as it is stored. Whoever reads one checks it, since any user can write anything."""

import hashlib
import re
from collections.abc import Iterable

from google.protobuf.message import DecodeError

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import legible
from stoker_protos.artifacts_pb2 import Tree

VERSION = 1
MAX_ENTRIES = 100_000
MAX_MANIFEST_BYTES = 48 << 20
# What one call carries, either way. The controller's loop copies each message once, and must not notice.
BATCH_BYTES = 2 << 20
BATCH_PIECES = 500

FILE, FOLDER, LINK = Tree.Entry.FILE, Tree.Entry.FOLDER, Tree.Entry.LINK

_DIGEST = re.compile("[0-9a-f]{64}")
_MAX_PATH_BYTES = 4095


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_digest(text: str) -> bool:
    return bool(_DIGEST.fullmatch(text))


def files_in(entries: Iterable[Tree.Entry]) -> list[Tree.Entry]:
    return [entry for entry in entries if entry.kind == FILE]


def is_inside(path: bytes) -> bool:
    """Whether it names something below the folder that it is taken from, as long as no link is followed."""
    return len(path) <= _MAX_PATH_BYTES and b"\0" not in path and {b"", b".", b".."}.isdisjoint(path.split(b"/"))


def parse(manifest: bytes) -> Tree:
    try:
        tree = Tree.FromString(manifest)
    except DecodeError:
        raise StokerError("this is not a list of files") from None
    if tree.version != VERSION:
        raise StokerError(f"this list of files is of version {tree.version}, and this Stoker reads {VERSION}")
    if len(tree.entries) > MAX_ENTRIES:
        raise StokerError(f"this list has {len(tree.entries):,} files, and the limit is {MAX_ENTRIES:,}")
    paths = {entry.path for entry in tree.entries}
    if len(paths) < len(tree.entries):
        raise StokerError("this list of files names one twice")
    for entry in tree.entries:
        if not is_inside(entry.path) or not _is_whole(entry):
            raise StokerError(f"this list of files has a faulty entry, {quoted(legible(entry.path))}")
    return tree


def _is_whole(entry: Tree.Entry) -> bool:
    if entry.kind == LINK:
        return 0 < len(entry.link_target) <= _MAX_PATH_BYTES and b"\0" not in entry.link_target
    return is_digest(entry.digest) if entry.kind == FILE else entry.kind == FOLDER
