"""The process that talks to NVIDIA's driver, so that a crash or a hang there is not the agent's.

Each message on the socket that it is given asks for a GpuSurvey. It ends when the socket does.
"""

import os
import select
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import pynvml

from stoker_agent.inventory import installation
from stoker_agent.inventory.nvml import Nvml


def main(descriptor: int) -> None:
    threading.Thread(target=_end_with_agent, args=[descriptor], daemon=True).start()
    agent, nvml = Connection(descriptor), None
    with suppress(EOFError, ConnectionError):
        while True:
            agent.poll(None)
            if installation.has_been_replaced():
                # Only the new library can tell whether new jobs will work. The question waits in the socket.
                os.execv(sys.executable, sys.orig_argv)
            agent.recv_bytes()
            try:
                # A driver that fails to start is tried again each time, since it may be loaded after the agent.
                nvml = nvml or Nvml()
                survey = nvml.survey()
            except pynvml.NVMLError as error:
                survey = installation.diagnose(error)
            agent.send_bytes(survey.SerializeToString())


def _end_with_agent(descriptor: int) -> None:
    """Even while the main thread hangs in the driver."""
    hangup = select.poll()
    hangup.register(descriptor, select.POLLHUP)
    hangup.poll()
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
