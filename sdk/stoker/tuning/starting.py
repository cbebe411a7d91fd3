"""Making a sweep's own job."""

import secrets
from collections.abc import Callable, Container
from dataclasses import replace

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.runs.names import checked_flag
from stoker.tuning import stored
from stoker.tuning.plan import Tuning
from stoker.tuning.space import Choice
from stoker_protos.controller_pb2 import Submission
from stoker_protos.job_pb2 import HANG_IGNORE, JobRequest, Sweep

# When it starts and who is told are said of the sweep as a whole.
_OF_THE_SWEEP = frozenset(
    {"dependency", "kill_on_invalid_dependency", "begin_at", "hold"}
    | {"mail_types", "mail_user", "notify", "notify_only_on_failure"}
)
_OF_BOTH = frozenset(
    {"name", "comment", "partitions", "account", "qos", "wckey", "experiment", "snapshot", "exclude", "directory"}
)


async def prepare_sweep(cluster: Cluster, run: Submission, tuning: Tuning, tell: Callable[[str], None]) -> Submission:
    """`run` is what `prepare` makes of the fixed flags. A trial that the cluster would refuse is refused here."""
    if tuning.seed is None:
        tuning = replace(tuning, seed=secrets.randbelow(1_000_000))
    for name, dimension in tuning.space.items():
        for value in dimension.values if isinstance(dimension, Choice) else ("0",):
            checked_flag(name, value)
    if run.overrides.HasField("trial"):
        raise StokerError("a sweep makes its own trials, so it takes no --trial")
    trial = _trial(run, tuning)
    rehearsal = Submission(test_only=True)
    rehearsal.MergeFrom(trial)
    for hint in (await cluster.submit(rehearsal)).hints:
        tell(f"each trial: {hint}")

    sweep = Submission()
    sweep.CopyFrom(run)
    sweep.script = stored.script_of(tuning, trial)
    sweep.overrides.CopyFrom(_only(run.overrides, _OF_THE_SWEEP | _OF_BOTH))
    sweep.overrides.flags.extend(trial.overrides.flags)
    sweep.overrides.MergeFrom(JobRequest(sweep=_goal(tuning), requeue=True, on_hang=HANG_IGNORE))
    return sweep


def _trial(run: Submission, tuning: Tuning) -> Submission:
    trial = Submission()
    trial.CopyFrom(run)
    trial.request_id = b""
    # They may be secrets, so they stay out of the sweep's script. Its job inherits them, and hands them on.
    del trial.inheritance.environment[:]
    trial.overrides.CopyFrom(
        _only(run.overrides, set(JobRequest.DESCRIPTOR.fields_by_name) - _OF_THE_SWEEP - {"flags"})
    )
    trial.overrides.flags.extend(flag for flag in run.overrides.flags if flag.name not in tuning.space)
    return trial


def _only(request: JobRequest, names: Container[str]) -> JobRequest:
    return JobRequest(**{field.name: value for field, value in request.ListFields() if field.name in names})


def _goal(tuning: Tuning) -> Sweep:
    return Sweep(metric=tuning.metric, maximize=tuning.maximize, trials=tuning.trial_count, varied_flags=tuning.space)
