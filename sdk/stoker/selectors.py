"""Naming jobs, array tasks and steps: "7,8_[1-3],9.batch"."""

import re

from stoker.errors import StokerError
from stoker.indices import IndexSet
from stoker.jobs import BATCH_STEP, step_name
from stoker.spelling import quoted
from stoker_protos.controller_pb2 import JobSelector
from stoker_protos.job_pb2 import Job

MAX_JOB_ID = 2**32 - 1

_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,\s])+")
# A throttle is let through so that an id can be pasted from squeue.
_SELECTOR = re.compile(
    r"(?P<job>[0-9]{1,10})"
    r"(?:_(?:\*|(?P<task>[0-9]+(?:-[0-9]+)?)|\[(?P<tasks>[^\]%]+)(?:%[0-9]+)?\]))?"
    r"(?:\.(?P<step>batch|[0-9]{1,9}))?"
)


def parse(text: str) -> list[JobSelector]:
    """Commas and blanks both separate."""
    return [_parse_item(item) for item in _ITEM.findall(text)]


def describe(selector: JobSelector) -> str:
    text = str(selector.job_id)
    if selector.tasks:
        text += f"_{selector.tasks}" if selector.tasks.isdigit() else f"_[{selector.tasks}]"
    return f"{text}.{step_name(selector.step_id)}" if selector.HasField("step_id") else text


def selector_of(job: Job, step_id: int | None = None) -> JobSelector:
    """Names this record alone. Its id would not do, since one record of an array has the id of the whole."""
    if not job.HasField("array"):
        return JobSelector(job_id=job.id, step_id=step_id)
    return JobSelector(job_id=job.array.job_id, tasks=job.array.tasks or str(job.array.task_id), step_id=step_id)


def _parse_item(item: str) -> JobSelector:
    match = _SELECTOR.fullmatch(item)
    if not match or not 0 < int(match["job"]) <= MAX_JOB_ID:
        raise StokerError(f"Invalid job id specified: {quoted(item)}; write it as in 7, 7_3, 7_[1-3] or 7.0")
    selector = JobSelector(job_id=int(match["job"]), tasks=str(IndexSet.parse(match["task"] or match["tasks"] or "")))
    if match["step"]:
        selector.step_id = BATCH_STEP if match["step"] == "batch" else int(match["step"])
    return selector
