"""What the agent, the keeper and its children say to each other.

A frame is two lengths, a message in JSON, and a payload of raw bytes. Text that is not UTF-8
travels as surrogates. The first message of a connection says what it is for:

    Control    Launch, Abort, Signal, Stop, Note, Forget, Quit  ->   <- Holdings, then Status
    Attach     Written, Stdin, Signal, Stop, Resize, Fence      ->   <- Output
    an Errand  Chunk                                            ->   <- Entry, Chunk, Finished

A keeper may be older than its agent. Add only fields that have defaults, or raise VERSION: an agent sends
no Launch, Abort or Errand to a keeper of a lower one. The other messages must stay as every keeper knows them.
"""

import json
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

VERSION = 2
LENGTHS = struct.Struct(">II")
# The kernel passes no more with one message.
MOST_DESCRIPTORS = 253
# No variable can have this name, so an environment is never taken for a message.
_KIND = "="
_KINDS: dict[str, type["Message"]] = {}


class Message:
    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls


@dataclass
class Account(Message):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str
    shell: str


@dataclass
class Resize(Message):
    rows: int
    columns: int


@dataclass
class Bind(Message):
    source: str
    target: str
    read_only: bool = False


@dataclass
class Mounts(Message):
    """A job's volumes, ready to be bound into its sandboxes."""

    binds: list[Bind] = field(default_factory=list)
    # Where their sources are to be seen, as in Launch.
    namespaces: list[str] = field(default_factory=list)


@dataclass
class Sandbox(Message):
    """A container, or a mount namespace with volumes in it, which a process joins once it is the user."""

    # Files such as /proc/PID/ns/mnt, in the order of joining.
    namespaces: list[str]
    # The targets of its volumes. A task's streams are opened inside if they lie under one, and else on the host.
    volumes: list[str] = field(default_factory=list)
    no_new_privileges: bool = False
    # The user is root there.
    as_root: bool = False

    def holds(self, path: str) -> bool:
        return any(f"{os.path.normpath(path)}/".startswith(f"{target.rstrip('/')}/") for target in self.volumes)


@dataclass
class Task(Message):
    rank: int
    arguments: list[str]
    environment: dict[str, str]
    # Absolute paths. A stream that has none goes through the keeper.
    input: str = ""
    output: str = ""
    error: str = ""
    # With a size, all three streams are a terminal.
    terminal: Resize | None = None
    processors: list[int] = field(default_factory=list)
    # Written to its stderr before it starts.
    preamble: str = ""
    # The first of these that exists takes the place of arguments[0].
    preferred_programs: list[str] = field(default_factory=list)
    # Two files in a folder of the agent's, to which the keeper adds what it relays of stdout and stderr.
    copies: list[str] = field(default_factory=list)


@dataclass
class PmiWorld(Message):
    name: str
    size: int
    process_mapping: str


@dataclass
class Launch(Message):
    key: str
    account: Account
    tasks: list[Task]
    directory: str
    # Where to run if `directory` cannot be entered. Without one, the launch fails.
    fallback_directory: str = ""
    # Made if it is missing.
    checkpoint_directory: str = ""
    umask: int = 0o022
    limits: dict[str, int] = field(default_factory=dict)
    append: bool = True
    # A process joins a cgroup by writing 0 to one of these files.
    cgroup_entrances: list[str] = field(default_factory=list)
    # Unless they are enforced, a task that cannot join them runs all the same.
    enforced: bool = False
    # The file that has the cgroup's oom_kill line.
    oom_counter: str = ""
    # As sacct has it, such as "7.batch".
    name: str = ""
    # Someone will attach, so output and exits are spooled until they have been written.
    streamed: bool = False
    whole_lines: bool = False
    # Stdout is a terminal that changes no byte, since programs hold back what they write to a pipe.
    unbuffered: bool = False
    # Its name in the line that tells of its cancellation; empty if another node writes that line.
    title: str = ""
    kill_wait_seconds: float = 0
    # From KILL until the step ends although processes are left.
    unkillable_seconds: float = 60
    kill_on_bad_exit: bool = False
    # 0 for none.
    time_limit_seconds: float = 0
    pmi: PmiWorld | None = None
    # As in Note.
    note: str = ""
    # Joined in order, with the keeper's own rights.
    namespaces: list[str] = field(default_factory=list)
    sandbox: Sandbox | None = None
    # The tasks do not run, but write this to their logs and fail.
    refusal: str = ""
    # If a task fails, the Outcome has `endings`.
    explained: bool = False


@dataclass
class Abort(Message):
    """Record a step as ended without running it. Its tasks end with `signal`, or else fail with `cause`."""

    key: str
    ranks: list[int]
    streamed: bool
    cause: str = ""
    signal: int = 0


@dataclass
class Signal(Message):
    key: str
    number: int
    # Not the tasks alone, but all that they have started.
    everyone: bool
    # Once for a step, and to the processes that handle it.
    checkpoint: bool = False


@dataclass
class Stop(Message):
    key: str
    at_once: bool
    notice: str = ""


@dataclass
class Note(Message):
    """Keep this with the step, for the next agent."""

    key: str
    text: str


@dataclass
class Forget(Message):
    key: str


@dataclass
class Quit(Message):
    """Kill everything, and exit once it is dead."""


@dataclass
class Control(Message):
    """Take the place of the agent before."""


@dataclass
class Ending(Message):
    rank: int
    code: int
    signal: int
    at: float
    # It had been told to stop.
    stopped: bool
    # The end of its output, if it is among the first that failed.
    last_words: str = ""
    shares_log: bool = False


@dataclass
class Outcome(Message):
    # The code and the signal of each task.
    exits: list[list[int]]
    ended_at: float
    launch_error: str = ""
    user_seconds: float = 0
    system_seconds: float = 0
    # Of the largest single process.
    peak_memory_bytes: int = 0
    out_of_memory: bool = False
    timed_out: bool = False
    # Processes that KILL does not end are still there. The status comes again once they have gone.
    lingers: bool = False
    # In the order of time.
    endings: list[Ending] = field(default_factory=list)
    # If it ran out of memory: of the cgroup that came nearest to its limit.
    memory_limit_bytes: int = 0
    cgroup_peak_bytes: int = 0


@dataclass
class Status(Message):
    key: str
    shepherd: int
    streamed: bool
    # Set once no process is left that could run.
    outcome: Outcome | None = None
    # It has ended, and no output waits for its reader.
    drained: bool = False
    note: str = ""
    # The rank, code and signal of the first task to fail by itself.
    first_failure: list[int] = field(default_factory=list)
    # The user and system seconds of its shepherd's earlier steps.
    spent_before: list[float] = field(default_factory=lambda: [0, 0])


@dataclass
class Holdings(Message):
    steps: list[Status]


@dataclass
class Attach(Message):
    key: str
    offset: int
    observe: bool


@dataclass
class Written(Message):
    offset: int


@dataclass
class Stdin(Message):
    """The bytes are the payload."""

    offset: int
    end: bool


@dataclass
class Fence(Message):
    round: int
    pairs: list[tuple[str, str]]


class EventKind(IntEnum):
    STDOUT = 0
    STDERR = 1
    EXITED = 2
    KILLED = 3
    ABORTED = 4


@dataclass
class Output(Message):
    # Rank, EventKind and a number: the code, the signal, or how much of the payload belongs to the event.
    events: list[tuple[int, int, int]]
    offset: int
    stdin_offset: int
    finished: bool
    fence: Fence | None
    fence_answered: int


@dataclass
class Errand(Message):
    account: Account
    path: str
    sandbox: Sandbox | None = field(default=None, kw_only=True)


@dataclass
class ReadFile(Errand):
    offset: int


@dataclass
class WriteFile(Errand):
    """Answered with a Chunk when it is ready for Chunks. One without a payload completes the file."""

    mode: int
    overwrite: bool
    modified_at: float | None


@dataclass
class RemoveTree(Errand):
    pass


@dataclass
class ReadTree(Errand):
    """Answered with an Entry for all that is at and below the path, each followed by the rest of its Chunks."""


@dataclass
class ListFolder(Errand):
    """Answered with an Entry for each thing in the folder, whose payload is its size in decimal."""


@dataclass
class MeasureTree(Errand):
    """Answered with a Chunk whose size is the disk that the folder takes."""


@dataclass
class Entry(Message):
    """As TreeEntry in tasks.proto. A file's first bytes are the payload."""

    depth: int
    name: str
    mode: int = 0
    modified_at: float = 0
    inode: int = 0
    link_target: str = ""
    problem: str = ""


@dataclass
class Stamp(Errand):
    """Answered with a Chunk whose payload changes whenever the image at the path does."""


@dataclass
class Chunk(Message):
    file_size: int = 0


@dataclass
class Finished(Message):
    errno: int = 0
    error: str = ""


@dataclass
class Assignment(Message):
    """To a spare shepherd, with the descriptors themselves."""

    launch: Launch
    # By the keeper's numbers: the fields of each task's TaskEnds, and all of those in the order in which they come.
    ends: list[list[int | None]]
    descriptors: list[int]


@dataclass
class TaskExited(Message):
    """From a shepherd."""

    rank: int
    code: int
    signal: int
    at: float = 0


@dataclass
class LogBegins(Message):
    """From a task that adds to a log which has something in it already."""

    path: str
    offset: int


@dataclass
class LogTail(Message):
    """From a shepherd, after a task has failed."""

    path: str
    size: int
    text: str


@dataclass
class TaskFailed(Message):
    """From a task that cannot start."""

    cause: str


@dataclass
class Announce(Message):
    """A line for the first task's stderr: to the shepherd if that is a file, and otherwise to the keeper."""

    line: str


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def from_json(text: bytes | bytearray) -> Any:
    return _DECODER.decode(text.decode())


def _revive(fields: dict[str, Any]) -> object:
    if _KIND not in fields:
        return fields
    kind = _KINDS[fields.pop(_KIND)]
    known: dict[str, object] = vars(kind)["__dataclass_fields__"]
    for name in fields.keys() - known.keys():
        del fields[name]
    return kind(**fields)


_ENCODER = json.JSONEncoder(default=lambda message: {_KIND: type(message).__name__, **vars(message)})
_DECODER = json.JSONDecoder(object_hook=_revive)


def frame(message: Message, payload: bytes = b"") -> bytes:
    text = to_json(message)
    return b"".join((LENGTHS.pack(len(text), len(payload)), text, payload))


class Decoder:
    """Finds the frames in a stream of bytes."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Message, bytes]]:
        self._buffer += data
        while len(self._buffer) >= LENGTHS.size:
            text_length, payload_length = LENGTHS.unpack_from(self._buffer)
            middle = LENGTHS.size + text_length
            end = middle + payload_length
            if len(self._buffer) < end:
                return
            text, payload = self._buffer[LENGTHS.size : middle], bytes(self._buffer[middle:end])
            del self._buffer[:end]
            yield from_json(text), payload


def messages(link: socket.socket) -> Iterator[tuple[Message, bytes]]:
    """All that a blocking socket delivers."""
    decoder = Decoder()
    while data := link.recv(1 << 18):
        yield from decoder.feed(data)
