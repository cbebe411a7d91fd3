"""A controller's store, keys and configuration as one file, and a controller's folder made from one.

`stoker backup` and `stoker restore` run this as a program of its own.
"""

import argparse
import gzip
import os
import pwd
import shutil
import sys
import tarfile
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from stoker import hostlist
from stoker.config import toml
from stoker.config.editing import with_host
from stoker.config.ports import load_config, ports_file
from stoker.config.source import read_text
from stoker.daemons import ERROR_PREFIX, running_pid
from stoker.errors import StokerError
from stoker.files import sync, write_durably
from stoker.layout import Layout
from stoker.text import counted, encode, legible
from stoker.times import format_moment, zone_of
from stoker.trust.authority import Authority
from stoker_protos.access_pb2 import ADMIN, USER, AuditEntry
from stoker_scheduler.artifacts.shelves import DEFAULT_FOLDER
from stoker_scheduler.core import recovery
from stoker_scheduler.core.history import LiveState
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.sql import FAILURES, PostgresError
from stoker_scheduler.store.sqlite import read_only

_FASTEST = 1
# Among the archive's own headers, if the controller was running.
_WAS_LIVE = "STOKER.live"


def back_up(layout: Layout, target: Path) -> str:
    """The controller goes on working: a reader sees one moment, and holds up no writer."""
    if not layout.store.exists() and not layout.database.exists():
        raise StokerError(f"no controller has run in {layout.root}: name its folder with --dir")
    if target.is_dir() or (os.path.lexists(target) and not _is_backup(target)):
        raise StokerError(f"{target} exists and is no backup: name another file")
    if not target.parent.is_dir():
        raise StokerError(f"there is no folder {target.parent}")
    with TemporaryDirectory(dir=target.parent, prefix=".stoker-backup-") as folder:
        snapshot, draft = Path(folder, "store.db"), Path(folder, "draft")
        headers = {_WAS_LIVE: "yes"} if _copy_store(layout, snapshot) else {}
        draft.touch(0o600)
        with tarfile.open(draft, "w:gz", compresslevel=_FASTEST, dereference=True, pax_headers=headers) as archive:
            for name, path in _contents(layout).items():
                if path == layout.store or path.exists():
                    archive.add(snapshot if path == layout.store else path, name)
        sync(draft)
        draft.replace(target)
    sync(target.parent)
    try:
        with closing(_live_store(layout)) as live:
            live.commit(Changes(audit=[_entry("Backup", str(target))]))
    except (StokerError, *FAILURES) as error:
        print(legible(f"stoker: the backup is not in the audit log: {error}"), file=sys.stderr)
    return (
        f"Backed up {layout.root} to {target}. It holds the cluster's key and its users' scripts: keep it private.\n"
        f"It does not hold the runs' snapshots and results: copy {_artifacts_of(layout)} after it."
    )


def _copy_store(layout: Layout, snapshot: Path) -> bool:
    """It is a file of SQLite's, wherever the store is. Returns whether a controller was running."""
    is_running = bool(running_pid(layout.controller_pid))
    if layout.database.exists():
        from stoker_scheduler.store.postgres import moving, server

        database = server.Server.named_in(layout.database)
        try:
            return moving.to_sqlite(database, snapshot) or is_running
        except PostgresError as error:
            raise PostgresError(f"cannot read {database}: {error}") from None
    with closing(read_only(layout.store)) as store:
        store.execute("VACUUM INTO ?", [str(snapshot)])
    return is_running


def _live_store(layout: Layout) -> Store:
    if layout.database.exists():
        from stoker_scheduler.store.postgres import backend, server

        return Store(backend.Postgres(server.Server.named_in(layout.database)))
    return Store(layout.store, upgrade=False)


def restore(layout: Layout, source: Path, host: str, first_id: int, *, is_final: bool) -> str:
    """All is checked in a folder aside, and the controller's own appears last and at once."""
    if os.path.lexists(layout.controller):
        raise StokerError(f"{layout.controller} exists: stop that controller and move it away, or name another folder")
    with TemporaryDirectory(dir=layout.root, prefix=".stoker-restore-") as folder:
        draft = Layout(Path(folder))
        if _unpack(source, draft) and is_final:
            raise StokerError(
                f"{source} was made while the controller ran, so it is not final: leave --final out, or stop that "
                "controller and back it up again"
            )
        made_at = draft.store.stat().st_mtime
        Authority.open(draft.controller)
        # One that is there already was put there for this machine.
        settings = layout.config if layout.config.exists() else draft.config
        text = read_text(settings) if settings.exists() else ""
        try:
            text = with_host(text, host) if host else text
            toml.parse(text)
        except StokerError as error:
            owner = settings if settings == layout.config else f"the backup's stoker.toml (one in {layout.root} wins)"
            raise StokerError(f"{owner}: {error}") from None
        with closing(Store(draft.store)) as store:
            live = store.load()
            changes, next_id = _cast_doubt(store, live, source, first_id, is_final=is_final)
        if ports_file(draft).exists():
            write_durably(ports_file(layout), ports_file(draft).read_bytes(), 0o644)
        if text:
            write_durably(layout.config, encode(text))
        draft.controller.rename(layout.controller)
    sync(layout.root)
    lines = [f"Restored in {layout.root}, as {load_config(layout).controller.address}. The next job is {next_id}."]
    if held := len(changes.events):
        lines.append(f"Held {counted(held, 'waiting job')}, which may have run since: `scontrol release` lets one go.")
    if ended := len(changes.tokens):
        lines.append(f"Revoked {counted(ended, 'token')}, since any may have been revoked after the backup.")
    lines.append(f"A backup holds no snapshots or results of runs. Put those in {_artifacts_of(layout)} first.")
    if load_config(layout).controller.peer:
        lines.append(
            "The store is in SQLite again: `stoker migrate` it to a new database, or take peer out of stoker.toml."
        )
    if not is_final:
        lines += _whom_it_trusts(live, made_at)
    return "\n".join([*lines, "Make sure that the former controller is off, and start this one. It calls its nodes."])


def _artifacts_of(layout: Layout) -> str:
    """A backup is made even of a configuration that is faulty just now."""
    with suppress(StokerError):
        return load_config(layout).artifacts.uri or str(layout.controller / DEFAULT_FOLDER)
    return "the artifact store"


def _whom_it_trusts(live: LiveState, made_at: float) -> list[str]:
    nodes = hostlist.fold(sorted(node.name for node in live.nodes if node.address))
    staff = ", ".join(sorted(member.name for member in live.members if member.role > USER))
    return [
        f"Whoever was revoked, removed or demoted after {format_moment(made_at, zone_of(os.environ))} is let in again:"
        " repeat each such `stoker revoke` and `stoker user` as soon as the controller runs.",
        f"  Nodes: {nodes or 'none'}",
        f"  Admins and operators: {staff or 'only those built in'}",
    ]


def _cast_doubt(store: Store, live: LiveState, source: Path, first_id: int, *, is_final: bool) -> tuple[Changes, int]:
    """Returns what it has changed, and the next job's id."""
    if first_id and first_id <= live.highest_job_id:
        raise StokerError(f"--first-id must be above {live.highest_job_id}, the last job of the backup")
    next_id = first_id or live.highest_job_id + 1 + (0 if is_final else recovery.ID_GAP)
    changes = recovery.doubt(live, time.time(), is_final=is_final)
    changes.audit.append(_entry("Restore", str(source)))
    store.commit(changes)
    # By the clock, so that a second restore of one backup outranks the first.
    store.skip_ahead(next_id - 1, epoch=int(1000 * time.time()))
    return changes, next_id


def _contents(layout: Layout) -> dict[str, Path]:
    paths = (layout.store, Authority.file_in(layout.controller), layout.config, ports_file(layout))
    return {str(path.relative_to(layout.root)): path for path in paths}


def _is_backup(path: Path) -> bool:
    with suppress(StokerError), _reading(path) as archive:
        first = archive.next()
        return first is not None and first.name == next(iter(_contents(Layout(Path()))))
    return False


@contextmanager
def _reading(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path) as archive:
            yield archive
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise StokerError(f"{path} is cut short or damaged, or is not from `stoker backup`") from None


def _unpack(source: Path, draft: Layout) -> bool:
    """Returns whether its controller was running.

    Only the files that a backup has are taken, so no name or link in it can lead elsewhere.
    """
    draft.controller.mkdir(0o700)
    wanted = _contents(draft)
    with _reading(source) as archive:
        for member in archive:
            path = wanted.get(os.path.normpath(member.name))
            if path and member.isfile() and (content := archive.extractfile(member)):
                path.touch(0o600)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                os.utime(path, (member.mtime, member.mtime))
                sync(path)
        # gzip checks its sum only at the very end.
        while archive.fileobj and archive.fileobj.read(1 << 20):
            pass
    if not draft.store.exists() or not Authority.file_in(draft.controller).exists():
        raise StokerError(f"{source} lacks the store or the key, so it is not from `stoker backup`")
    with closing(read_only(draft.store)) as store:
        if store.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise StokerError(f"the store in {source} is damaged: use an earlier backup")
    return _WAS_LIVE in archive.pax_headers


def _entry(action: str, details: str) -> AuditEntry:
    entry = AuditEntry(at=time.time(), role=ADMIN, origin="the controller's machine", action=action)
    entry.details = legible(details)
    with suppress(KeyError):
        entry.user = pwd.getpwuid(os.getuid()).pw_name
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stoker_scheduler.backup", description=__doc__)
    parser.add_argument("action", choices=["backup", "restore"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--host", default="")
    parser.add_argument("--first-id", type=int, default=0)
    parser.add_argument("--final", action="store_true")
    given = parser.parse_args()
    layout = Layout(given.directory)
    try:
        if given.action == "backup":
            outcome = back_up(layout, given.file)
        else:
            outcome = restore(layout, given.file, given.host, given.first_id, is_final=given.final)
    except OSError as error:
        sys.exit(ERROR_PREFIX + legible(f"{error.filename or given.file}: {error.strerror or error}"))
    except FAILURES as error:
        sys.exit(ERROR_PREFIX + legible(f"the {given.action} failed, and changed nothing: {error}"))
    except StokerError as error:
        sys.exit(ERROR_PREFIX + legible(str(error)))
    except KeyboardInterrupt:
        sys.exit(130)
    print("\n".join(map(legible, outcome.split("\n"))))


if __name__ == "__main__":
    main()
