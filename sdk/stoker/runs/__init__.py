"""Runs: batch jobs whose flags, code, metrics and results are kept."""

from typing import Final

from stoker_protos.job_pb2 import JobRequest

# Any of these makes a job a run.
RUN_FIELDS: Final = ("snapshot", "experiment", "flags", "setup", "trial", "sweep")
# The reasons of trials that are cancelled by their sweep, and with it.
STOPPED_EARLY = "StoppedEarly"
SWEEP_ENDED = "SweepEnded"


def is_run(request: JobRequest) -> bool:
    in_sweep = request.HasField("trial") or request.HasField("sweep")
    return in_sweep or bool(request.snapshot or request.experiment or request.flags or request.setup)


def flags_of(request: JobRequest) -> dict[str, str]:
    return {flag.name: flag.value for flag in request.flags}
