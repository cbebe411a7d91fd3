"""`python -m stoker_cli.server DIR`, as a door runs it: this returns once a server is listening in the background."""

import fcntl
import gc
import logging
import os
import resource
import signal
import sys
from pathlib import Path

from stoker.layout import Layout
from stoker.memory import reuse_large_buffers
from stoker.sockets import is_listening, listen_at

_MAX_LOG_BYTES = 1 << 20


def main(directory: str) -> None:
    layout = Layout(Path(directory))
    path = layout.command_socket(os.geteuid())
    # Several of the machine's doors may be starting a server for this user at once.
    with path.with_name("starting.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_listening(path):
            return
        ready = _detach()
        # Only now, because gRPC does not survive a fork.
        import uvloop

        from stoker_cli.commands import dispatch
        from stoker_cli.server.service import serve

        listener = listen_at(path, 0o600)
    _log_to(path.with_name("commands.log"))
    _raise_descriptor_limit()
    reuse_large_buffers()
    # What has been imported stays, so the collector need never walk it.
    gc.freeze()
    # A long listing makes objects by the ten thousand, and hardly any is in a cycle.
    gc.set_threshold(50_000)
    os.write(ready, b"+")
    os.close(ready)
    # This loop takes a sixth off the cost of a short command.
    uvloop.run(serve(layout, listener, path, dispatch))


def _detach() -> int:
    """Go on in a child. The parent exits when a byte is written to the descriptor returned, or as the child does."""
    from_child, to_parent = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(from_child)
        return to_parent
    os.close(to_parent)
    if os.read(from_child, 1):
        os._exit(0)
    _, status = os.waitpid(child, 0)
    if os.WIFSIGNALED(status):
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _log_to(path: Path) -> None:
    is_long = path.exists() and path.stat().st_size > _MAX_LOG_BYTES
    with path.open("w" if is_long else "a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")


def _raise_descriptor_limit() -> None:
    """Each running command takes a descriptor, and so does each node that a step runs on."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


if __name__ == "__main__":
    main(*sys.argv[1:])
