"""The agent's side of the surveyor: starting it, asking it, and doing without it when it crashes or hangs."""

import math
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from stoker.text import legible
from stoker_protos.cluster_pb2 import GpuSurvey
from stoker_protos.job_pb2 import GpuFault

LIBRARY = "libnvidia-ml.so.1"
# With one of these but no library, the installation is half done.
_KERNEL_SIGNS = ("/dev/nvidiactl", "/proc/driver/nvidia/version")
# Waking eight GPUs that are not in persistence mode can take over ten seconds.
_PATIENCE_SECONDS = 30
# Starting Python again and again would cost more than all else that an idle agent does.
_LONGEST_REST_SECONDS = 120
_REBOOT = "See `dmesg | grep NVRM` for the cause, and reboot."
_WAKE = "If `nvidia-smi` is only slow, run `systemctl enable --now nvidia-persistenced`. If it hangs too, reboot."


def broken(cause: str, remedy: str = _REBOOT) -> GpuSurvey:
    return GpuSurvey(faults=[f"The NVIDIA driver is installed but does not work: {legible(cause)}"], remedy=remedy)


class Driver:
    """For any thread. Once the surveyor has crashed or hung, nobody waits for it again until it has answered."""

    def __init__(self, patience_seconds: float = _PATIENCE_SECONDS) -> None:
        self._patience_seconds = patience_seconds
        self._lock = threading.Lock()
        self._surveyor: subprocess.Popen[bytes] | None = None
        self._link: Connection | None = None
        # When the answer to the open question is due.
        self._due_at: float | None = None
        # In a row.
        self._failures = 0
        self._rests_until = -math.inf
        self._xids: list[GpuFault] = []
        self._taken_at = -math.inf
        self._has_worked = False
        self.latest = GpuSurvey()

    def survey(self, max_age_seconds: float = 0) -> GpuSurvey:
        """Its Xids are left to `take_xids`, so that whoever asks for a survey loses none."""
        with self._lock:
            if time.monotonic() - self._taken_at >= max_age_seconds:
                self.latest = self._ask() or self.latest
                self._taken_at = time.monotonic()
                self._has_worked |= bool(self.latest.driver_version or self.latest.gpus)
                self._xids += self.latest.xids
                del self.latest.xids[:]
            return self.latest

    def is_unfit(self, survey: GpuSurvey) -> bool:
        """One that worked and then crashes or hangs may be back in a moment. These wait for an admin."""
        return survey.mismatched or (bool(survey.remedy) and not self._has_worked)

    def take_xids(self) -> list[GpuFault]:
        with self._lock:
            xids, self._xids = self._xids, []
        return xids

    def _ask(self) -> GpuSurvey | None:
        """None if there is no news since the last failure."""
        if not self._link and not _is_installed():
            return GpuSurvey()
        # One that is stuck in the kernel outlives KILL, and a second would only join it.
        is_stuck = not self._link and self._surveyor and self._surveyor.poll() is None
        if is_stuck or time.monotonic() < self._rests_until:
            return None
        try:
            link = self._link = self._link or self._start()
        except OSError as error:
            return self._fail(f"no process can be started to ask it: {error.strerror}")
        try:
            if self._due_at is None:
                link.send_bytes(b"")
                self._due_at = time.monotonic() + self._patience_seconds
            if link.poll(0 if self._failures else self._patience_seconds):
                survey = GpuSurvey.FromString(link.recv_bytes())
                self._due_at, self._failures = None, 0
                return survey
        except (EOFError, OSError):
            return self._fail("it crashes")
        return self._fail("it hangs", _WAKE) if time.monotonic() >= self._due_at else None

    def _start(self) -> Connection:
        ours, its = socket.socketpair()
        with ours, its:
            self._surveyor = subprocess.Popen(
                [sys.executable, "-P", "-m", "stoker_agent.inventory.surveyor", str(its.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[its.fileno()],
                # Ctrl-C is for the agent.
                start_new_session=True,
            )
            return Connection(ours.detach())

    def _fail(self, cause: str, remedy: str = _REBOOT) -> GpuSurvey:
        if self._surveyor and self._link:
            self._surveyor.kill()
            self._link.close()
        self._rests_until = time.monotonic() + min(2**self._failures - 1, _LONGEST_REST_SECONDS)
        self._link, self._due_at, self._failures = None, None, self._failures + 1
        return broken(cause, remedy)


def _is_installed() -> bool:
    """Found without loading anything, so that a machine with no GPU needs no surveyor."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    if any(map(os.path.exists, (*_KERNEL_SIGNS, *(f"{folder}/{LIBRARY}" for folder in folders)))):
        return True
    with suppress(OSError):
        return LIBRARY.encode() in Path("/etc/ld.so.cache").read_bytes()
    return False
