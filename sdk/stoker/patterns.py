"""The % patterns in the file names of --input, --output and --error."""

import posixpath
import re

from stoker.jobs import BATCH_STEP, step_name
from stoker.text import encode
from stoker_protos.job_pb2 import Job

NULL_DEVICE = b"/dev/null"

_FIELD = re.compile(rb"%(\d*)(.?)", re.DOTALL)
_WIDEST_PADDING = 10
# Slurm's "no value", which %a gives outside an array.
_NO_INDEX = 2**32 - 2


def expand(
    pattern: bytes, job: Job, *, step_id: int = BATCH_STEP, node: str = "", node_index: int = 0, rank: int = 0
) -> bytes:
    """`pattern` with its fields filled in. Unknown ones stay as typed, and so does %N until there is a node."""
    if b"\\" in pattern:
        # A backslash anywhere turns every field off.
        return re.sub(rb"\\(.?)", rb"\1", pattern, flags=re.DOTALL)

    index = job.array.task_id if job.array.HasField("task_id") else _NO_INDEX
    values: dict[bytes, int | bytes] = {
        b"%": b"%",
        b"A": job.array.job_id or job.id,
        b"a": index,
        b"b": index % 10,
        b"J": job.id,
        b"j": job.id,
        b"N": encode(node or "%N"),
        b"n": node_index,
        b"r": job.attempt,
        b"s": step_id if step_id >= 0 else encode(step_name(step_id)),
        b"t": rank,
        b"u": encode(job.user.name),
        b"x": job.request.name,
    }

    def fill(field: re.Match[bytes]) -> bytes:
        width, letter = field.groups()
        value = values.get(letter, field[0])
        if isinstance(value, bytes):
            return value
        number = b"%0*d" % (_padding(width), value)
        return b"%s.%d" % (number, step_id) if letter == b"J" and step_id >= 0 else number

    return _FIELD.sub(fill, pattern)


def is_per_task(pattern: bytes) -> bool:
    """Whether the name differs between a step's tasks or nodes, so that each task must open its own."""
    return b"\\" not in pattern and any(letter in (b"t", b"n", b"N") for _, letter in _FIELD.findall(pattern))


def batch_streams(job: Job) -> tuple[bytes, bytes, bytes]:
    """The absolute paths of a batch script's stdin, stdout and stderr."""
    request = job.request
    output = request.output or (b"slurm-%A_%a.out" if job.array.job_id else b"slurm-%j.out")
    node = job.allocation[0].node if job.allocation else ""

    def path(pattern: bytes) -> bytes:
        if pattern.lower() == b"none":
            return NULL_DEVICE
        return posixpath.join(request.directory, expand(pattern, job, node=node))

    return path(request.input or NULL_DEVICE), path(output), path(request.error or output)


def _padding(digits: bytes) -> int:
    # Three digits are enough to tell, and `int` refuses thousands of them.
    return min(int(digits.lstrip(b"0")[:3] or b"0"), _WIDEST_PADDING)
