"""Stoker's own options for a job that is interrupted, hangs or fails."""

import signal

from stoker.errors import StokerError
from stoker.hangs import HANG_ACTIONS
from stoker.options.job.actions import MAX_WARNING_SECONDS
from stoker.options.job.settings import JobOptions
from stoker.options.option import Option, one_of, store
from stoker.units import parse_count, parse_signal
from stoker_protos.job_pb2 import CheckpointSignal

MAX_RETRIES = 1000
_DEFAULT_GRACE_SECONDS = 60


def _set_checkpoint(options: JobOptions, text: str) -> None:
    name, at, seconds = text.partition("@")
    is_number = seconds.isascii() and seconds.isdigit() and len(seconds) < 10
    if ":" in name or (at and not (is_number and 0 < int(seconds) <= MAX_WARNING_SECONDS)):
        raise StokerError(f"write it as in USR1@120, with 1 to {MAX_WARNING_SECONDS} seconds")
    if (number := parse_signal(name)) in (signal.SIGKILL, signal.SIGSTOP):
        raise StokerError("give a signal that a program can handle, such as USR1")
    grace = int(seconds) if at else _DEFAULT_GRACE_SECONDS
    options.request.checkpoint.CopyFrom(CheckpointSignal(signal=number, seconds=grace))


def _retries(text: str) -> int:
    if (count := parse_count(text)) > MAX_RETRIES:
        raise StokerError(f"a job may have at most {MAX_RETRIES} retries")
    return count


# fmt: off
FOR_ALL = [
    Option("--checkpoint-signal=SIGNAL[@SECONDS]", "Signal the tasks this long, or 60 seconds, before a time limit, a "
           "preemption or a forced drain, and then requeue a batch job (Stoker's own)", _set_checkpoint),
    Option("--on-hang=flag|cancel|requeue|ignore", "What to do if the job hangs; by default what its partition says "
           "(Stoker's own)", store("request.on_hang", lambda text: HANG_ACTIONS[one_of(*HANG_ACTIONS)(text)]),
           choices=tuple(HANG_ACTIONS)),
]

FOR_SBATCH = [
    Option("--retries=N", "Start the job again this many times if it fails, after ever longer waits (Stoker's own)",
           store("request.retries", _retries)),
]
# fmt: on
