"""What a command may know of its caller, and do on the caller's behalf.

A command is `async def run(call: Invocation) -> int`. It usually runs in the command server, far
from the caller's process, so it never touches `os.environ`, the working directory or `sys.stdout`.

If that server dies, the launcher has another run the command again from the top, with the same
`request_id` and with `resume_token` as it was last set. Files stay open, and the terminal keeps its
mode. A command that has written output but set no token is not run again.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from stoker.client import Cluster
from stoker.text import encode
from stoker_protos.job_pb2 import Exit

STDIN, STDOUT, STDERR = 0, 1, 2


class OpenMode(Enum):
    READ = 0
    TRUNCATE = 1
    APPEND = 2


@dataclass(frozen=True)
class Caller:
    """The calling process. Text is decoded by `stoker.text.decode`, so any bytes survive."""

    # The command's name without its folder, such as "sbatch".
    command: str
    arguments: Sequence[str]
    environ: Mapping[str, str]
    # Empty if it has been deleted.
    directory: str
    umask: int
    # Soft limits by their names in --propagate; -1 is unlimited.
    limits: Mapping[str, int]
    # Which of STDIN, STDOUT and STDERR are terminals.
    terminals: frozenset[int]
    request_id: bytes
    resume_token: bytes = b""
    # Where jobs start, if the caller's machine has not got the cluster's files.
    remote_home: str = ""


class Invocation(ABC):
    """An operation that the system refuses raises `OSError`, with the caller's errno."""

    def __init__(self, caller: Caller, cluster: Cluster) -> None:
        self.caller = caller
        self.cluster = cluster

    async def out(self, text: str) -> None:
        await self.write([(STDOUT, encode(text))])

    async def note(self, message: str) -> None:
        """A line on stderr under the command's name, as in "srun: job 7 queued"."""
        await self.write([(STDERR, encode(f"{self.caller.command}: {message}\n"))])

    async def error(self, message: str) -> None:
        await self.note(f"error: {message}")

    async def hint(self, message: str) -> None:
        """Advice beyond Slurm's output, which tools must not have to parse."""
        if STDERR in self.caller.terminals:
            await self.note(f"hint: {message}")

    @abstractmethod
    async def write(self, pieces: Sequence[tuple[int, bytes]], resume_token: bytes | None = None) -> None:
        """Write each piece to its descriptor and set the token, as one act: after a resume, both or neither happened.

        It returns once the pieces are written. With no pieces it only sets the token.
        """

    @abstractmethod
    async def open(self, path: str, mode: OpenMode) -> int:
        """A descriptor of the caller's. A mode that writes creates the file and its missing folders."""

    @abstractmethod
    async def read(self, descriptor: int, offset: int, *, forget: bool = False) -> bytes:
        """Some bytes from `offset` of the stream, or none at its end. Waiting holds up no other operation.

        What has been read can be read again, so a resumed command finds its stdin whole. With
        `forget`, everything before `offset` is let go.
        """

    @abstractmethod
    async def close(self, descriptor: int) -> None: ...

    @abstractmethod
    async def file_status(self, descriptor: int) -> tuple[int, float]:
        """The file's mode, and when it was last modified."""

    @abstractmethod
    async def catch(self, signals: Iterable[int]) -> None:
        """Have these signals come to `next_signal`. Any other has its usual effect, which may end the command."""

    @abstractmethod
    async def next_signal(self) -> int: ...

    @abstractmethod
    async def terminal_size(self) -> tuple[int, int]:
        """Rows and columns; zeros without a terminal."""

    @abstractmethod
    async def set_raw(self, raw: bool) -> None:
        """Put the terminal of stdin into raw mode, or back. However the command ends, it is put back."""

    @abstractmethod
    async def spawn(self, arguments: Sequence[str], environ: Mapping[str, str], directory: str) -> None:
        """Start the caller's one child, on its terminal. If it has been started before, do nothing."""

    @abstractmethod
    async def signal_child(self, signal: int) -> None: ...

    @abstractmethod
    async def wait_child(self) -> Exit: ...

    @abstractmethod
    async def take_snapshot(self, folder: str) -> tuple[str, list[str]]:
        """Its digest, once it is in the store, and lines to tell the caller. This may take the one child."""
