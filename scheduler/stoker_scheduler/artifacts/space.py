"""One user's part of the store. Every method blocks. Those that change it take turns, and readers need not."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from urllib.parse import quote

from stoker.artifacts import trees
from stoker.config.model import ArtifactsConfig
from stoker.errors import NotFound, StokerError
from stoker.units import format_bytes
from stoker_protos.artifacts_pb2 import Content, Lacking, Piece, Space, Spans, Tree
from stoker_scheduler.artifacts.incoming import Incoming
from stoker_scheduler.artifacts.shelves import Shelf, Span, Stored, make_durably

TOP = "v1"

# A file counts as at least this, so that a quota bounds their number too.
_SMALLEST_BYTES = 4096
# A tree's time of use is written again once it is behind by this share of its life.
_RENEWAL_SHARE = 1 / 100


def gone() -> NotFound:
    """The same whether it never was, or is another's."""
    return NotFound("the artifact store does not have these files: they have expired, or were freed")


class UserSpace:
    def __init__(self, shelf: Shelf, user: str) -> None:
        self._shelf = shelf
        home = f"{TOP}/{quote(user, safe='').replace('.', '%2E')}"
        self._content_folder, self._trees_folder = f"{home}/content", f"{home}/trees"
        self._marks = shelf.local / home / "marks"
        self._incoming = Incoming(shelf.local / home / "incoming")
        self._content = _by_digest(shelf.files(self._content_folder))
        self._trees = _by_digest(shelf.files(self._trees_folder))
        self._stored_bytes = sum(_charge(stored.size) for stored in self._content.values())
        # Content that no kept tree is known to name.
        self._loose = set(self._content)

    @property
    def used_bytes(self) -> int:
        return self._stored_bytes + sum(map(_charge, self._incoming.received.values()))

    def offer(self, contents: Iterable[Content], config: ArtifactsConfig) -> Lacking:
        lacking = self._lacking({content.digest: content.size for content in contents}.items())
        self._check_room(sum(_charge(content.size) - content.received for content in lacking.contents), config)
        return lacking

    def put(self, pieces: Sequence[Piece], config: ArtifactsConfig) -> Lacking:
        """A piece that does not go on from what has arrived is passed over, and false content is thrown away."""
        sizes = {piece.digest: piece.size for piece in pieces}
        expected = {content.digest: content.received for content in self._lacking(sizes.items()).contents}
        due = [piece for piece in pieces if expected.pop(piece.digest, None) == piece.offset]
        self._check_room(sum(len(piece.data) if piece.offset else _charge(len(piece.data)) for piece in due), config)
        for piece in due:
            self._incoming.append(piece.digest, piece.data)
        whole = {piece.digest for piece in due if self._incoming.received[piece.digest] >= piece.size}
        if true := [digest for digest in whole if self._incoming.is_true(digest)]:
            self._shelve(true)
        self._incoming.discard(whole)
        return self._lacking(sizes.items())

    def keep(self, digest: str, config: ArtifactsConfig) -> Lacking:
        if (lacking := self._lacking([(digest, 0)])).contents:
            return lacking
        tree = self.tree(digest)
        files = trees.files_in(tree.entries)
        if (lacking := self._lacking({entry.digest: entry.size for entry in files}.items())).contents:
            return lacking
        if any(entry.size != self._content[entry.digest].size for entry in files):
            raise StokerError("this list of files gives one a wrong size")
        kept = Space.Kept(kind=tree.kind, files=len(files), bytes=sum(entry.size for entry in files))
        if tree.kind == Tree.SNAPSHOT and 0 < (most := config.max_snapshot_mb << 20) < kept.bytes:
            raise StokerError(f"the snapshot is {format_bytes(kept.bytes)}, and the limit is {format_bytes(most)}")
        self._mark(digest, kept.SerializeToString())
        self._loose -= {digest, *(entry.digest for entry in files)}
        return Lacking()

    def renew(self, digests: Iterable[str], config: ArtifactsConfig) -> None:
        for digest in digests:
            if (mark := self._trees.get(digest)) is None:
                raise NotFound(f"you have no snapshot {digest[:12]}: it has expired, was freed, or is another user's")
            if time.time() - mark.written_at > config.expiry_seconds * _RENEWAL_SHARE > 0:
                self._mark(digest, *self._shelf.read(self._trees_folder, [_whole(digest, mark)]))

    def read(self, wanted: Sequence[Spans.Span]) -> list[Piece]:
        spans, room = [], trees.BATCH_BYTES
        for span in wanted[: trees.BATCH_PIECES]:
            if (stored := self._content.get(span.digest)) is None:
                raise gone()
            offset = min(span.offset, stored.size)
            spans.append(Span(span.digest, offset, min(room, stored.size - offset), stored.size))
            if not (room := room - spans[-1].length):
                break
        return [
            Piece(digest=span.name, size=span.size, offset=span.offset, data=data)
            for span, data in zip(spans, self._read(spans), strict=True)
        ]

    def tree(self, digest: str) -> Tree:
        if (stored := self._content.get(digest)) is None:
            raise gone()
        if stored.size > trees.MAX_MANIFEST_BYTES:
            raise StokerError(f"a list of files may be at most {format_bytes(trees.MAX_MANIFEST_BYTES)}")
        return trees.parse(*self._read([_whole(digest, stored)]))

    def kept(self) -> list[Space.Kept]:
        marks = self._shelf.read(self._trees_folder, [_whole(*item) for item in self._trees.items()])
        found = [Space.Kept.FromString(mark) for mark in marks]
        for kept, (digest, stored) in zip(found, self._trees.items(), strict=True):
            kept.digest, kept.used_at = digest, stored.written_at
        return found

    def unused_since(self, moment: float) -> set[str]:
        return {digest for digest, mark in self._trees.items() if mark.written_at < moment}

    def drop(self, digests: Collection[str], loose_before: float) -> int:
        """Drop these trees, then all that no tree names and that came before that time. Returns how many trees."""
        if doomed := self._trees.keys() & digests:
            self._trees = {digest: mark for digest, mark in self._trees.items() if digest not in doomed}
            self._loose = set(self._content)
            # First, so that a crash leaves no tree without its content.
            self._shelf.delete(self._trees_folder, doomed)
        self._incoming.discard(self._incoming.idle_since(loose_before))
        if any(self._content[digest].written_at <= loose_before for digest in self._loose):
            self._loose.difference_update(self._named())
            garbage = {digest for digest in self._loose if self._content[digest].written_at <= loose_before}
            self._loose -= garbage
            self._stored_bytes -= sum(_charge(self._content.pop(digest).size) for digest in garbage)
            self._shelf.delete(self._content_folder, garbage)
        return len(doomed)

    def _named(self) -> Iterator[str]:
        """A manifest that cannot be read stops the search, since what it names must not be taken for garbage."""
        waiting = [_whole(digest, self._content[digest]) for digest in self._trees if digest in self._content]
        while waiting:
            batch = [waiting.pop()]
            room = trees.MAX_MANIFEST_BYTES - batch[0].size
            while waiting and len(batch) < trees.BATCH_PIECES and (room := room - waiting[-1].size) > 0:
                batch.append(waiting.pop())
            for span, manifest in zip(batch, self._read(batch), strict=True):
                if trees.digest_of(manifest) != span.name:
                    raise StokerError(f"{self._content_folder}/{span.name} is damaged in the artifact store")
                yield span.name
                yield from (entry.digest for entry in Tree.FromString(manifest).entries)

    def _read(self, spans: Sequence[Span]) -> list[bytes]:
        try:
            found = self._shelf.read(self._content_folder, spans)
        except FileNotFoundError:
            raise gone() from None
        for span, data in zip(spans, found, strict=True):
            if len(data) < span.length:
                raise StokerError(f"{self._content_folder}/{span.name} is damaged in the artifact store")
        return found

    def _lacking(self, contents: Iterable[tuple[str, int]]) -> Lacking:
        lacking = [(digest, size) for digest, size in contents if digest not in self._content]
        if not all(trees.is_digest(digest) for digest, _ in lacking):
            raise StokerError("content is named by its SHA-256, in 64 lower-case hex digits")
        received = self._incoming.received
        self._incoming.discard([digest for digest, size in lacking if received.get(digest, 0) > size > 0])
        return Lacking(
            contents=[Content(digest=digest, size=size, received=received.get(digest, 0)) for digest, size in lacking]
        )

    def _check_room(self, size: int, config: ArtifactsConfig) -> None:
        if not size:
            return
        if 0 < (quota := config.quota_mb << 20) < self.used_bytes + size:
            raise StokerError(
                f"Disk quota exceeded: this needs {format_bytes(size)} more in the artifact store, and you use "
                f"{format_bytes(self.used_bytes)} of {format_bytes(quota)}; `stoker storage` shows how to make room"
            )
        self._incoming.make_room(size)

    def _shelve(self, digests: Sequence[str]) -> None:
        try:
            self._shelf.put(self._incoming.folder, digests, self._content_folder)
        except OSError:
            self._incoming.discard([digest for digest in digests if not (self._incoming.folder / digest).exists()])
            raise
        for digest in digests:
            self._content[digest] = Stored(self._incoming.received[digest], time.time())
            self._stored_bytes += _charge(self._content[digest].size)
        self._loose.update(digests)

    def _mark(self, digest: str, mark: bytes) -> None:
        make_durably(self._marks)
        (self._marks / digest).write_bytes(mark)
        self._shelf.put(self._marks, [digest], self._trees_folder)
        self._trees[digest] = Stored(len(mark), time.time())


def _charge(size: int) -> int:
    return max(size, _SMALLEST_BYTES)


def _whole(digest: str, stored: Stored) -> Span:
    return Span(digest, 0, stored.size, stored.size)


def _by_digest(files: dict[str, Stored]) -> dict[str, Stored]:
    return {name: stored for name, stored in files.items() if trees.is_digest(name)}
