"""A task between fork and exec. It gives up root before it looks at any path of the user's."""

import errno
import fcntl
import os
import resource
import signal
import socket
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from stoker_agent.keeper.processes import become, die_with_parent, enter_namespaces, join, replace_standard_streams
from stoker_agent.keeper.protocol import Launch, LogBegins, Sandbox, Task, TaskFailed, frame

ERROR_PREFIX = "slurmstepd: error: "
_MAX_CAUSE_CHARACTERS = 1000
# Shell scripts use the descriptors below this one as they please.
_LOWEST_PMI_DESCRIPTOR = 10
# As they were before the keeper raised its own.
_ORIGINAL_LIMITS = {"NOFILE": resource.getrlimit(resource.RLIMIT_NOFILE)[0]}


@dataclass
class TaskEnds:
    """The task's ends of what connects it to the keeper."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    pmi: int | None = None

    def descriptors(self) -> set[int]:
        return {descriptor for descriptor in vars(self).values() if descriptor is not None}


class _CannotStart(Exception):
    def __init__(self, what: str, error: OSError) -> None:
        super().__init__(f"cannot {what}: {error.strerror}"[-_MAX_CAUSE_CHARACTERS:])
        self.status = error.errno or 1


@contextmanager
def _trying_to(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _CannotStart(what, error) from None
    except (ValueError, OverflowError) as error:
        raise _CannotStart(what, OSError(errno.EINVAL, str(error))) from None


def run(launch: Launch, task: Task, ends: TaskEnds, keeper: socket.socket, barrier: tuple[int, int]) -> int:
    """Exec the task, or say why not and return the errno."""
    try:
        replace_standard_streams((ends.stdin, ends.stdout, ends.stderr))
        _enter(launch, task, ends)
        if launch.refusal:
            return _refuse(launch, task, keeper)
        if launch.sandbox:
            _join_between_streams(launch, launch.sandbox, task)
            _change_directory(launch, task, unopened_log="")
        else:
            _change_directory(launch, task, unopened_log=task.error)
            _open_streams(task, launch.append)
        if launch.append and launch.explained:
            _tell_where_logs_begin(task, keeper)
        _make_checkpoint_directory(launch.checkpoint_directory, task)
        # Tasks may share a log, so none may write until the last has truncated it.
        os.close(barrier[1])
        os.read(barrier[0], 1)
        _say(task.preamble)
        _execute(launch, task, ends)
    except _CannotStart as failure:
        _report(str(failure), keeper)
        return failure.status
    raise AssertionError("exec returned")


def _refuse(launch: Launch, task: Task, keeper: socket.socket) -> int:
    with suppress(_CannotStart):
        if launch.sandbox and launch.sandbox.namespaces:
            _join_between_streams(launch, launch.sandbox, task)
        else:
            _open_streams(_on_the_host(task, launch.sandbox), launch.append)
    _report(launch.refusal, keeper)
    return 1


def _report(cause: str, keeper: socket.socket) -> None:
    keeper.sendall(frame(TaskFailed(cause)))
    _say(f"{ERROR_PREFIX}{cause}\n")


def _tell_where_logs_begin(task: Task, keeper: socket.socket) -> None:
    for path, standard in ((task.output, 1), (task.error, 2)):
        with suppress(OSError):
            if path and (size := os.fstat(standard).st_size):
                keeper.sendall(frame(LogBegins(path, size)))


def _say(text: str) -> None:
    if text:
        with suppress(OSError):
            os.write(2, os.fsencode(text))


def _enter(launch: Launch, task: Task, ends: TaskEnds) -> None:
    os.setsid()
    with _trying_to("join the job's cgroup") if launch.enforced else suppress(OSError):
        for path in launch.cgroup_entrances:
            with open(path, "r+b", buffering=0) as entrance:
                entrance.write(b"0")
    if task.processors:
        with _trying_to("bind the task to its processors"):
            os.sched_setaffinity(0, task.processors)
    with _trying_to("reach the job's volumes"):
        enter_namespaces(launch.namespaces)
    with _trying_to(f"run as {launch.account.name}"):
        if task.terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        # Opening /dev/stdout opens the pipe or terminal anew, which only its owner may do.
        for descriptor in ends.descriptors():
            os.fchown(descriptor, launch.account.uid, -1)
        become(launch.account)
    # Without cgroups, nobody could find a task whose shepherd and keeper were killed together.
    die_with_parent()
    os.umask(launch.umask)


def _join_between_streams(launch: Launch, sandbox: Sandbox, task: Task) -> None:
    """The files on the host are opened before they go out of sight, and those in volumes once they are in it."""
    _open_streams(_on_the_host(task, sandbox), launch.append)
    with _trying_to("join the job's container or volumes"):
        join(sandbox)
    _open_streams(_keeping(task, sandbox.holds), launch.append)


def _on_the_host(task: Task, sandbox: Sandbox | None) -> Task:
    return _keeping(task, lambda path: not (sandbox and sandbox.holds(path)))


def _keeping(task: Task, wanted: Callable[[str], bool]) -> Task:
    input, output, error = (path if wanted(path) else "" for path in (task.input, task.output, task.error))
    return replace(task, input=input, output=output, error=error)


def _change_directory(launch: Launch, task: Task, unopened_log: str) -> None:
    try:
        with _trying_to(f"enter the working directory {launch.directory}"):
            os.chdir(launch.directory)
    except _CannotStart as failure:
        if not launch.fallback_directory:
            # Making the log's folders could make the missing directory, and so hide the mistake next time.
            with suppress(_CannotStart):
                _open_log(unopened_log, 2, launch.append, make_folders=False)
            raise
        task.preamble += f"{ERROR_PREFIX}{failure}; running in {launch.fallback_directory}\n"
        with _trying_to(f"enter {launch.fallback_directory}"):
            os.chdir(launch.fallback_directory)


def _make_checkpoint_directory(path: str, task: Task) -> None:
    if path:
        try:
            os.makedirs(path, exist_ok=True)
        except OSError as error:
            task.preamble += f"{ERROR_PREFIX}cannot make the checkpoint folder {path}: {error.strerror}\n"


def _open_streams(task: Task, append: bool) -> None:
    """Whatever fails, stderr is opened if it can be."""
    try:
        _open_log(task.error, 2, append)
    except _CannotStart:
        with suppress(_CannotStart):
            _open_log(task.output, 2, append)
        raise
    if task.output and task.output == task.error:
        os.dup2(2, 1)
    else:
        _open_log(task.output, 1, append)
    if task.input:
        with _trying_to(f"read the input file {task.input}"):
            _open_as(0, task.input, os.O_RDONLY | os.O_NOCTTY)


def _open_log(path: str, standard: int, append: bool, make_folders: bool = True) -> None:
    if not path:
        return
    # Always O_APPEND: other tasks, and the line that tells of a cancellation, go to the same file.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if append else os.O_TRUNC)
    with _trying_to(f"write the log {path}"):
        if make_folders and not os.path.lexists(folder := os.path.dirname(path)):
            os.makedirs(folder, exist_ok=True)
        _open_as(standard, path, flags)


def _open_as(standard: int, path: str, flags: int) -> None:
    descriptor = os.open(path, flags, 0o666)
    os.dup2(descriptor, standard)
    # Not left to exec: a close that hangs in there makes every reader of this process's /proc entry hang too.
    os.close(descriptor)


def _execute(launch: Launch, task: Task, ends: TaskEnds) -> None:
    task.environment["SLURM_TASK_PID"] = str(os.getpid())
    if ends.pmi is not None:
        task.environment["PMI_FD"] = str(fcntl.fcntl(ends.pmi, fcntl.F_DUPFD, _LOWEST_PMI_DESCRIPTOR))
    # Python ignores these two, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if preferred := next(filter(os.path.isfile, task.preferred_programs), None):
        task.arguments[0] = preferred
    command = task.arguments[0] if task.arguments else ""
    with _trying_to(f"run {command}"):
        program = _find_program(command, task.environment.get("PATH", os.defpath))
        for kind, soft, hard in fitted_limits(launch):
            resource.setrlimit(kind, (soft, hard))
        try:
            os.execve(program, task.arguments, task.environment)
        except OSError as error:
            if interpreter := _unusable_interpreter(program):
                raise _CannotStart(f"run the script's interpreter {interpreter}", error) from None
            raise


def _find_program(command: str, search_path: str) -> str:
    """As a shell would, but that the working directory is tried last, as in Slurm."""
    if "/" in command:
        return command
    unusable = []
    for folder in (*search_path.split(":"), "."):
        if os.path.isfile(path := os.path.join(folder, command)):
            if os.access(path, os.X_OK):
                return path
            unusable.append(path)
    if not unusable:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return unusable[0]


def _unusable_interpreter(program: str) -> str:
    """exec blames a script for its interpreter's faults."""
    with suppress(OSError, IndexError):
        if os.path.isfile(program) and os.access(program, os.X_OK):
            with open(program, "rb") as file:
                first_line = file.readline(4096)
            if first_line.startswith(b"#!"):
                interpreter = os.fsdecode(first_line[2:].split()[0])
                return "" if os.path.isfile(interpreter) and os.access(interpreter, os.X_OK) else interpreter
    return ""


def fitted_limits(launch: Launch) -> Iterator[tuple[int, int, int]]:
    """Those that have to change, for the submitter's soft limits to hold as far as this node's hard limits allow."""
    for name, wanted in (_ORIGINAL_LIMITS | launch.limits).items():
        if (kind := getattr(resource, f"RLIMIT_{name}", None)) is not None:
            soft, hard = resource.getrlimit(kind)
            if wanted != soft:
                too_high = hard != resource.RLIM_INFINITY and not 0 <= wanted <= hard
                yield kind, hard if too_high else wanted, hard
