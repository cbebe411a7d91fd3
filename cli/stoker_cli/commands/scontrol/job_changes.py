"""scontrol update JobId=..."""

import time
from dataclasses import dataclass, field

from stoker import selectors
from stoker.errors import StokerError
from stoker.options import store
from stoker.options.job.commands import SBATCH
from stoker.options.job.settings import JobOptions
from stoker.spelling import quoted
from stoker.text import decode
from stoker.times import parse_minutes, zone_of
from stoker.units import parse_count
from stoker_cli.commands.scontrol import jobs
from stoker_cli.commands.scontrol.assignments import Assignment, Setter, apply, plain, yes_or_no
from stoker_cli.commands.scontrol.session import Session
from stoker_cli.selection import user_names
from stoker_protos.controller_pb2 import JobControl, JobSelector

# These keys take what the option of sbatch takes.
_OPTIONS = {
    "Account": "--account",
    "Comment": "--comment",
    "CPUsPerTask": "--cpus-per-task",
    "Deadline": "--deadline",
    "Dependency": "--dependency",
    "EligibleTime": "--begin",
    "ExcNodeList": "--exclude",
    "Features": "--constraint",
    "Gres": "--gres",
    "JobName": "--job-name",
    "Licenses": "--licenses",
    "MailType": "--mail-type",
    "MailUser": "--mail-user",
    "MinCPUsNode": "--mincpus",
    "MinMemoryCPU": "--mem-per-cpu",
    "MinMemoryNode": "--mem",
    "Name": "--job-name",
    "Nice": "--nice",
    "NumNodes": "--nodes",
    "NumTasks": "--ntasks",
    "Partition": "--partition",
    "QOS": "--qos",
    "ReqNodeList": "--nodelist",
    "ReqNodes": "--nodes",
    "ReqProcs": "--ntasks",
    "ReservationName": "--reservation",
    "StartTime": "--begin",
    "StdErr": "--error",
    "StdIn": "--input",
    "StdOut": "--output",
    "TasksPerNode": "--ntasks-per-node",
    "TimeMin": "--time-min",
    "TresPerNode": "--gres",
    "TresPerTask": "--tres-per-task",
    "WCKey": "--wckey",
    "WorkDir": "--chdir",
}


@dataclass
class _Draft:
    options: JobOptions
    update: JobControl.Update = field(default_factory=JobControl.Update)
    targets: list[JobSelector] = field(default_factory=list)
    users: list[str] = field(default_factory=list)


async def update(session: Session, assignments: list[Assignment]) -> int:
    draft = _Draft(JobOptions(now=time.time(), zone=zone_of(session.call.caller.environ)))
    apply(draft, assignments, _SETTERS)
    request = draft.options.request
    if draft.options.node_file or draft.options.exclude_file:
        raise StokerError("Invalid node name specified: give a host list, not a file")
    if not draft.targets:
        # Without an id, the name says which jobs to change.
        draft.targets = await jobs.called(session, decode(request.name), draft.users)
        request.ClearField("name")
    if not (request.ListFields() or draft.update.ListFields()):
        raise StokerError("No changes specified: add Key=Value, as in TimeLimit=2:00:00")
    draft.update.changes.CopyFrom(request)
    return await jobs.control(session, draft.targets, JobControl(update=draft.update))


def _set_targets(draft: _Draft, text: str) -> None:
    if not (targets := selectors.parse(text)):
        raise StokerError(f"Invalid job id specified: {quoted(text)}")
    draft.targets += targets


def _set_time_limit(draft: _Draft, assignment: Assignment) -> None:
    """Both TimeLimit+=30 and TimeLimit=+30 add. TimeLimit=-1 is no limit."""
    sign, text = assignment.sign, assignment.value
    if not sign and text.startswith(("+", "-")) and text != "-1":
        sign, text = text[0], text[1:]
    minutes = parse_minutes(text)
    if not sign:
        draft.options.request.time_limit_minutes = minutes
    elif minutes:
        draft.update.add_minutes = minutes if sign == "+" else -minutes
    else:
        raise StokerError("a limit can only be moved by a minute or more")


def _set_gpus(draft: _Draft, text: str) -> None:
    name, _, amount = text.removeprefix("gres/").removeprefix("gres:").partition(":")
    if name != "gpu":
        raise StokerError("only GPUs are counted by the job; write it as in gres/gpu:2")
    SBATCH.by_name["--gpus"].action(draft.options, amount or "1")


def _like_option(name: str) -> Setter[_Draft]:
    return plain(lambda draft, text: SBATCH.by_name[name].action(draft.options, text))


_SETTERS: dict[str, Setter[_Draft]] = {
    **dict.fromkeys(("JobId", "Job"), plain(_set_targets)),
    "UserId": plain(store("users", lambda text: user_names([text]))),
    **dict.fromkeys(("TimeLimit", "Time"), _set_time_limit),
    **{key: _like_option(name) for key, name in _OPTIONS.items()},
    "TresPerJob": plain(_set_gpus),
    "ArrayTaskThrottle": plain(store("update.array_throttle", parse_count)),
    **dict.fromkeys(
        ("OverSubscribe", "Shared"), plain(store("options.request.exclusive", lambda text: not yes_or_no(text)))
    ),
    "Priority": plain(store("update.priority", parse_count)),
    "Requeue": plain(store("options.request.requeue", yes_or_no)),
}
