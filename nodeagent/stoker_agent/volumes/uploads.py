"""The end of a store's mount: every write reaches the store, or is kept. All of this runs as the server's account."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from stoker.errors import StokerError
from stoker.text import counted
from stoker_agent.keeper.processes import send
from stoker_agent.volumes import stores
from stoker_agent.volumes.cache import Cache, State
from stoker_agent.volumes.plan import StoreMount
from stoker_agent.volumes.session import is_held

_POLL_SECONDS = 0.05
_DYING_SECONDS = 5
_UNSENT, _PARTIAL = "unsent", "partial"
# A minute or two for a store that is down: the job's GPUs are waiting, and nothing is lost by giving up.
_LAST_TRIES = {"RCLONE_LOW_LEVEL_RETRIES": "3", "RCLONE_RETRIES": "5", "RCLONE_RETRIES_SLEEP": "10s"}


def finish(mount: StoreMount, server: int | None, lock: int, deadline: float, node: str) -> None:
    """Raises with what has been lost, and with where the rest is. `server` is None if it was never mounted."""
    is_alive = server is not None and is_held(lock)
    if server and is_alive:
        if not mount.read_only:
            _await_uploads(mount, lambda: is_held(lock) and time.monotonic() < deadline)
        send([server], signal.SIGKILL)
        _wait_while(lambda: is_held(lock), time.monotonic() + _DYING_SECONDS)
    problems = []
    if server and not mount.read_only:
        if not is_alive:
            problems.append(f"its rclone died on {node} while it was mounted, and any write after that failed")
        try:
            if _ran_out_of_room(mount):
                problems.append(f"the disk of {node} was full (No space left on device), so a read or write failed")
            problems += _rescue(mount, deadline, node)
        except OSError as error:
            raise StokerError(f"{error.strerror}; what may be missing from it is in {node}:{mount.folder}") from None
    shutil.rmtree(mount.cache, ignore_errors=True)
    _hand_to_user(mount)
    if problems:
        raise StokerError("; ".join(problems))


def _await_uploads(mount: StoreMount, may_wait: Callable[[], bool]) -> None:
    """Not beyond rclone's first failure, after which it waits longer and longer, and never gives up."""
    cache, clean_looks = Cache(mount.cache), 0
    # A job that has put its uploads off does not wait for them: the rescue makes them at once.
    is_deferred = stores.WRITE_BACK in mount.access.environment
    on_its_way = {State.PARTIAL} if is_deferred else {State.PARTIAL, State.WAITING}
    with open(mount.log, "rb") as log:
        # One look may have fallen on a note that was being written.
        while clean_looks < 2:
            waiting = [name for name, state in cache.unstored().items() if state in on_its_way]
            clean_looks = 0 if waiting else clean_looks + 1
            for name in waiting:
                while cache.state(name) in on_its_way:
                    if not may_wait() or any(b"ERROR" in line.upper() and b"vfs cache" in line for line in log):
                        return
                    time.sleep(_POLL_SECONDS)
            time.sleep(_POLL_SECONDS)


def _ran_out_of_room(mount: StoreMount) -> bool:
    """The job itself was told of no more than an I/O error."""
    with open(mount.log, "rb") as log:
        return any(b"IO error" in line and b"no space left" in line for line in log)


def _wait_while(condition: Callable[[], bool], deadline: float) -> None:
    while condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS / 10)


def _rescue(mount: StoreMount, deadline: float, node: str) -> list[str]:
    """Take what is not stored out of the cache, and try once more. Only a whole file may replace the store's."""
    cache, unsent, partial = Cache(mount.cache), Path(mount.folder, _UNSENT), Path(mount.folder, _PARTIAL)
    for name, state in cache.unstored().items():
        kept = (unsent if state is State.WAITING else partial) / name
        kept.parent.mkdir(parents=True, exist_ok=True)
        cache.path(name).rename(kept)
    problems = []
    if _count(unsent):
        cause = _upload(mount, unsent, deadline)
        if left := _count(unsent):
            retry = shlex.join(["stoker", "volume", "cp", str(unsent), mount.source])
            problems.append(f"{counted(left, 'file')} not uploaded ({cause}); to try again, run on {node}: {retry}")
        else:
            shutil.rmtree(unsent)
    if left := _count(partial):
        problems.append(f"{counted(left, 'file')} not uploaded and perhaps not whole, kept in {node}:{partial}")
    return problems


def _upload(mount: StoreMount, folder: Path, deadline: float) -> str:
    """Each file goes from the folder once the store has it. Returns why some may be left."""
    command = [mount.access.program, "move", str(folder), mount.access.top, "--ignore-times"]
    variables = _LAST_TRIES | stores.environment(mount)
    try:
        ended = subprocess.run(command, env=variables, capture_output=True, timeout=deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return "the cluster's upload_timeout has passed"
    return mount.access.complaint(ended.stderr, ended.returncode)


def _count(folder: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(folder))


def _hand_to_user(mount: StoreMount) -> None:
    """The top is last, so nothing here is within the user's reach while it is being changed."""
    if mount.server.uid != mount.user.uid:
        for folder, _, names in os.walk(mount.folder, topdown=False):
            for path in (*(os.path.join(folder, name) for name in names), folder):
                os.lchown(path, mount.user.uid, mount.user.gid)
