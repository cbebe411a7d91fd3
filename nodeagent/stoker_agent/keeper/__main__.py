"""Run as `python -m stoker_agent.keeper DESCRIPTOR PATH`, with a socket that already listens at PATH."""

import gc
import resource
import signal
import socket
import sys

from stoker_agent.keeper.server import Keeper


def _reset_signals() -> None:
    """Jobs must not inherit what the agent's starter ignored or blocked, as nohup does."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
        signal.signal(number, signal.SIG_DFL)


def main(descriptor: str, path: str) -> None:
    _reset_signals()
    # Each task takes up to four descriptors.
    highest = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest, highest))
    # The collector would otherwise write to pages that could stay shared with the shepherds.
    gc.freeze()
    Keeper(socket.socket(fileno=int(descriptor)), path).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
