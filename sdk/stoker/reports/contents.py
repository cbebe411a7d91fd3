"""A run's code and output, fetched from the cluster as far as a report has room for them."""

from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from stoker import outputs
from stoker.artifacts.downloads import read_files, read_tree
from stoker.artifacts.results import Results, open_results
from stoker.client import Cluster
from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.reports.excerpts import as_last_seen, worth_reading
from stoker.text import decode
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.controller_pb2 import JobSelector
from stoker_protos.runs_pb2 import Run

LOG_BYTES = 128 << 10

_MOST_LOGS = 16
_MOST_PICTURES, _PICTURE_BYTES = 12, 512 << 10
# No SVG, which can hold a script.
_PICTURE_TYPES = {b".png": "image/png", b".jpg": "image/jpeg", b".jpeg": "image/jpeg", b".gif": "image/gif"}
_FIRST_LOGS = (outputs.STDOUT, outputs.STDERR, outputs.EXECUTION_LOG)


@dataclass
class Code:
    snapshot: Tree | None = None
    # Why there is none.
    remark: str = ""
    # Only its owner may read it.
    script: bytes | None = None
    # By path, those of the snapshot's files that have been read.
    files: dict[bytes, bytes] = field(default_factory=dict)


@dataclass
class Output:
    entries: dict[bytes, Tree.Entry] = field(default_factory=dict)
    # Why some or all of it is missing.
    remark: str = ""
    # By path: the end of each log, and each picture's media type and content.
    logs: dict[bytes, str] = field(default_factory=dict)
    pictures: dict[bytes, tuple[str, bytes]] = field(default_factory=dict)


async def list_code(cluster: Cluster, run: Run) -> Code:
    """With none of the files read."""
    code = Code()
    with suppress(NotFound, NotPermitted):
        code.script = (await cluster.get_script(JobSelector(job_id=run.job.id))).content
    if not run.job.request.snapshot:
        code.remark = f"Run {run.job.id} has no snapshot of its folder."
        return code
    try:
        code.snapshot = await read_tree(cluster, run.job.request.snapshot, run.job.id)
    except (NotFound, NotPermitted) as error:
        code.remark = f"The snapshot of run {run.job.id} cannot be read: {error}"
    return code


async def read_code(cluster: Cluster, run: Run) -> Code:
    code = await list_code(cluster, run)
    if code.snapshot:
        code.files = await read_files(cluster, worth_reading(code.snapshot.entries), run.job.id)
    return code


async def read_output(cluster: Cluster, run: Run) -> Output:
    output = Output()
    if not run.job.started_at and not run.job.attempt:
        return output
    try:
        results = await open_results(cluster, run.job.id)
        output.remark = " ".join(results.warnings)
        output.entries = {path: entry for path, entry in results.entries.items() if entry.kind == Tree.Entry.FILE}
        logs = [entry for path, entry in output.entries.items() if entry.size and outputs.is_log(decode(path))]
        for entry in sorted(logs, key=_log_order)[:_MOST_LOGS]:
            output.logs[entry.path] = await _tail(results, entry)
        for path, entry in output.entries.items():
            kind = _PICTURE_TYPES.get(b"." + path.lower().rpartition(b".")[2])
            if kind and 0 < entry.size <= _PICTURE_BYTES and len(output.pictures) < _MOST_PICTURES:
                output.pictures[path] = kind, await read_part(results, entry, 0, entry.size)
    except StokerError as error:
        # The curves and the code are still worth having when a node is away or the files have expired.
        output.remark = f"The output cannot be read: {error}"
    return output


async def read_part(results: Results, entry: Tree.Entry, offset: int, most: int) -> bytes:
    """A running job's file may have grown since it was listed."""
    content = bytearray()
    async with aclosing(results.read(entry, offset)) as pieces:
        async for piece in pieces:
            content += piece
            if len(content) >= most:
                break
    return bytes(content[:most])


async def _tail(results: Results, entry: Tree.Entry) -> str:
    offset = max(entry.size - LOG_BYTES, 0)
    content = await read_part(results, entry, offset, LOG_BYTES)
    return as_last_seen((content.partition(b"\n")[2] or content) if offset else content)


def _log_order(entry: Tree.Entry) -> tuple[int, int, bytes]:
    name = decode(entry.path)
    rank = int("".join(filter(str.isdecimal, name)) or 0)
    return _FIRST_LOGS.index(name) if name in _FIRST_LOGS else len(_FIRST_LOGS), rank, entry.path
