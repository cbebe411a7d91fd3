"""The first worker: it makes the run's folder, and finds out which of the submitter's paths this node lacks."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from stoker.artifacts.downloads import read_tree, unpack
from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.metrics import writer
from stoker.metrics.follower import Follower
from stoker.outputs import is_log, is_worker_log, split_node
from stoker.text import counted, decode, encode
from stoker.units import format_bytes
from stoker_agent.runs import caches, results
from stoker_agent.runs.journal import log_path, note
from stoker_agent.runs.plan import Plan
from stoker_agent.runs.reporting import metric_files, report
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.runs_pb2 import RunQuery

# Many images and hosts have Python under that name alone.
_PYTHON = '#!/bin/sh\nexec python3 "$@"\n'


async def fetch(cluster: Cluster, plan: Plan) -> dict[str, str]:
    _make_folder(plan)
    note(plan, f"job {plan.job_id} begins on {plan.node}" + (f", attempt {plan.attempt + 1}" if plan.attempt else ""))
    if plan.snapshot:
        try:
            await _copy_snapshot(cluster, plan)
        except (StokerError, OSError) as error:
            raise StokerError(f"cannot unpack its snapshot: {error}") from None
    if plan.attempt:
        await _restore(cluster, plan)
    follower = Follower()
    follower.skip(metric_files(plan))
    Path(plan.folder.bookmarks).write_text(follower.dumps())
    return _substitutes(plan)


def _make_folder(plan: Plan) -> None:
    folder = plan.folder
    fallback = f"{folder.guest}/fallback"
    for path in (folder.logs, folder.output, folder.home, folder.fallback_programs, fallback):
        os.makedirs(path, exist_ok=True)
    shutil.copyfile(Path(__file__).with_name("guest.py"), f"{folder.guest}/sitecustomize.py")
    shutil.copyfile(writer.__file__, f"{fallback}/stoker.py")
    python = Path(folder.fallback_programs, "python")
    python.write_text(_PYTHON)
    python.chmod(0o755)


async def _copy_snapshot(cluster: Cluster, plan: Plan) -> None:
    work, cache = plan.folder.work, plan.folder.user.files
    tree = await read_tree(cluster, plan.snapshot)
    if plan.is_sweep:
        del tree.entries[:]
    files = {f"{work}/{decode(entry.path)}": entry for entry in tree.entries if entry.kind == Tree.Entry.FILE}
    for path in (work, cache):
        os.makedirs(path, exist_ok=True)
    with caches.holding(f"{cache}.lock", fcntl.LOCK_SH):
        missing = [entry for entry in files.values() if not _touch(f"{cache}/{entry.digest}")]
        await _download(cluster, plan, {f"{cache}/{entry.digest}": entry for entry in missing})
        for path, entry in files.items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # Never a hard link: the program may change its copy.
            shutil.copyfile(f"{cache}/{entry.digest}", path)
            if entry.executable:
                os.chmod(path, 0o755)
    links_and_folders = [entry for entry in tree.entries if entry.kind != Tree.Entry.FILE]
    await unpack(cluster, Tree(entries=links_and_folders), Path(work))
    results.save_baseline(plan, results.stamps(work))
    note(plan, f"snapshot {plan.snapshot[:12]}: {_amount(files.values())}; downloaded {_amount(missing)}")
    if missing:
        _trim(cache)
    if tree.git.commit:
        await report(cluster, plan, git_commit=tree.git.commit)


async def _download(cluster: Cluster, plan: Plan, wanted: Mapping[str, Tree.Entry]) -> None:
    """Each file appears whole, or not at all."""
    tree = Tree(entries=wanted.values())
    for index, entry in enumerate(tree.entries):
        entry.path = b"%09d" % index
    with tempfile.TemporaryDirectory(dir=plan.top) as drafts:
        await unpack(cluster, tree, Path(drafts))
        for path, entry in zip(wanted, tree.entries, strict=True):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(os.path.join(encode(drafts), entry.path), path)


def _trim(cache: str) -> None:
    """Left to a later run while any is copying."""
    with suppress(OSError), caches.holding(f"{cache}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
        items = {file.path: caches.Item(file.stat().st_mtime, file.stat().st_size) for file in os.scandir(cache)}
        for path in caches.excess(cache, items):
            os.unlink(path)


async def _restore(cluster: Cluster, plan: Plan) -> None:
    """What the last attempt that stored anything had on the node in this one's place."""
    page = await cluster.list_runs(RunQuery(job_ids=[plan.job_id]))
    stored = [part for run in page.runs for part in run.results if part.attempt < plan.attempt]
    if not stored:
        return
    attempt, wanted = stored[-1].attempt, {}
    try:
        for part in (part for part in stored if part.attempt == attempt):
            for entry in (await read_tree(cluster, part.tree)).entries:
                if path := _place_of(plan, entry, attempt):
                    wanted[path] = entry
        so_far = Path(log_path(plan)).read_bytes()
        await _download(cluster, plan, wanted)
    except StokerError as error:
        # They may have expired, and a job that is requeued weeks later must still run.
        note(plan, f"warning: the files of attempt {attempt + 1} are not restored: {error}")
        return
    if log_path(plan) in wanted:
        with open(log_path(plan), "ab") as log:
            log.write(so_far)
    note(plan, f"restored from attempt {attempt + 1}: {_amount(wanted.values())}")


def _place_of(plan: Plan, entry: Tree.Entry, attempt: int) -> str:
    """Empty for another node's file."""
    node_index, name = split_node(decode(entry.path))
    if node_index != plan.node_index:
        return ""
    if entry.in_working_directory or "/" in name or not is_log(name):
        return results.former_place(plan, name, entry.in_working_directory)
    if not is_worker_log(name):
        return f"{plan.folder.logs}/{name}"
    return f"{plan.folder.output}/attempt-{attempt + 1}/{name}"


def _substitutes(plan: Plan) -> dict[str, str]:
    given, folder, found = plan.variables, plan.folder, {}
    home = given.get("HOME", plan.home)
    # A container has no home but the user's own, and one in another run's folder goes with that run.
    if not _is_usable(home) or (plan.in_container and home != plan.home) or home.startswith(folder.user.top):
        found["HOME"] = plan.home if _is_usable(plan.home) else folder.home
    if "TMPDIR" in given and not _is_usable(given["TMPDIR"]):
        found["TMPDIR"] = plan.scratch
    if plan.snapshot and plan.wants_checkpoints and not _is_usable(plan.submit_directory):
        found["STOKER_CHECKPOINT_DIR"] = f"{folder.output}/checkpoints"
    if plan.snapshot and given.get("PYTHONPATH"):
        found["PYTHONPATH"] = ":".join(_in_copy(plan, entry) for entry in given["PYTHONPATH"].split(":"))
    return found


def _in_copy(plan: Plan, path: str) -> str:
    """Or later edits would reach a queued job by way of a shared file system."""
    if not Path(path).is_relative_to(plan.submit_directory):
        return path
    copied = Path(plan.folder.work, Path(path).relative_to(plan.submit_directory))
    return str(copied) if copied.exists() else path


def _is_usable(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def _touch(path: str) -> bool:
    with suppress(FileNotFoundError):
        os.utime(path)
        return True
    return False


def _amount(entries: Iterable[Tree.Entry]) -> str:
    sizes = [entry.size for entry in entries]
    return f"{counted(len(sizes), 'file')} ({format_bytes(sum(sizes))})"
