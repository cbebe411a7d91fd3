"""From a job back to a form. The controller keeps what was asked for, and not the words that asked for it."""

import shlex
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from stoker import directives
from stoker.errors import StokerError
from stoker.options.job import JobOptions
from stoker.options.job.summary import summarize
from stoker.text import decode, legible
from stoker.times import format_clock
from stoker_protos.controller_pb2 import Script
from stoker_protos.job_pb2 import BindMount, GpuCount, Job, JobRequest, Volume
from stoker_web.jobs.drafts import Draft, FormErrors

# They said when the original was to run, or for which sweep.
_ITS_OWN = ("hold", "begin_at", "deadline", "dependency", "trial")
# Unless other options give these, a machine type does.
_FROM_MACHINE = ("min_cpus_per_node", "memory_per_node_mb", "gres_gpus")


def _text(value: object) -> str:
    return decode(value) if isinstance(value, bytes) else str(value)


def _valued(option: str, spell: Callable[[Any], str] = _text) -> Callable[[Any], list[str]]:
    return lambda value: [f"--{option}={spell(value)}"]


def _repeated(option: str, spell: Callable[[Any], str] = _text) -> Callable[[Any], list[str]]:
    return lambda values: [f"--{option}={spell(value)}" for value in values]


def _switch(yes: str, no: str = "") -> Callable[[Any], list[str]]:
    return lambda is_on: [f"--{word}"] if (word := yes if is_on else no) else []


def _gpus(gpus: GpuCount) -> str:
    return f"{gpus.type}:{gpus.count}".removeprefix(":")


def _volume(volume: Volume) -> str:
    return f"{volume.source}:{decode(volume.target)}{':ro' * volume.read_only}"


def _mounts(mounts: Iterable[BindMount]) -> str:
    return ",".join(f"{decode(m.source)}:{decode(m.target)}:{'+'.join(m.flags)}".rstrip(":") for m in mounts)


_SAME_NAME = (
    "account qos comment wckey reservation cpus_per_task cpus_per_gpu nodelist exclude constraint licenses array nice "
    "retries input output error mail_user container_name container_workdir snapshot experiment"
)
_WORDS: dict[str, Callable[[Any], list[str]]] = {
    **{name: _valued(name.replace("_", "-")) for name in _SAME_NAME.split()},
    **{name: _valued(name.replace("_", "-"), _gpus) for name in ("gpus", "gpus_per_node", "gpus_per_task")},
    "partitions": _valued("partition", ",".join),
    "tasks": _valued("ntasks"),
    "tasks_per_node": _valued("ntasks-per-node"),
    "tasks_per_gpu": _valued("ntasks-per-gpu"),
    "min_cpus_per_node": _valued("mincpus"),
    "memory_per_node_mb": _valued("mem", "{}M".format),
    "memory_per_cpu_mb": _valued("mem-per-cpu", "{}M".format),
    "memory_per_gpu_mb": _valued("mem-per-gpu", "{}M".format),
    "gres_gpus": _valued("gres", lambda gpus: f"gpu:{_gpus(gpus)}"),
    "exclusive": _switch("exclusive"),
    "requeue": _switch("", "no-requeue"),
    "rendezvous": _switch("rendezvous"),
    "retain_allocation": _switch("retain-allocation"),
    "retain_only_on_failure": _switch("retain-on=failure"),
    "mail_types": _valued("mail-type", ",".join),
    "container_bundle": _valued("container"),
    "container_mounts": _valued("container-mounts", _mounts),
    "container_env": _valued("container-env", ",".join),
    "flags": _repeated("flag", lambda flag: f"{flag.name}={flag.value}"),
    "setup": _repeated("setup"),
}


def clone(job: Job, script: Script) -> Draft:
    """Whatever the form cannot say is named in the draft's notes."""
    request = JobRequest()
    request.CopyFrom(job.request)
    if job.array.HasField("task_id"):
        request.array = str(job.array.task_id)
    scripted = JobOptions(time.time())
    with suppress(StokerError):
        scripted = directives.with_directives(script.content, scripted)
    in_script = dict(scripted.request.ListFields())
    typed = {field.name: value for field, value in request.ListFields() if in_script.get(field) != value}
    for name in (*_ITS_OWN, *(_FROM_MACHINE if request.machine else ())):
        typed.pop(name, None)

    nodes = dict.fromkeys(str(count) for count in (request.min_nodes, request.max_nodes) if count)
    minutes = typed.get("time_limit_minutes")
    values = {
        "name": legible(request.name),
        "image": legible(typed.get("container_image", b"")),
        "volumes": "\n".join(_volume(v) for v in request.volumes if v not in scripted.request.volumes),
        "nodes": "-".join(nodes) if typed.keys() & {"min_nodes", "max_nodes"} else "",
        "machine": typed.get("machine", ""),
        "time": "" if minutes is None else format_clock(60 * minutes),
        "retention": format_clock(typed["retain_seconds"]) if "retain_seconds" in typed else "",
        "folder": legible(request.directory),
        "options": legible(shlex.join(word for name in typed if name in _WORDS for word in _WORDS[name](typed[name]))),
        "script": script.content.decode(errors="replace"),
    }
    draft = Draft(values, script.inheritance, [f"It starts with the variables and arguments that job {job.id} had."])
    if lost := _lost(draft, request, typed):
        draft.notes.append(f"Not copied: {lost}. Add these under More options if you want them.")
    return draft


def _lost(draft: Draft, request: JobRequest, typed: Iterable[str]) -> str:
    copy = JobOptions(time.time())
    with suppress(FormErrors):
        draft.command_line(copy)
    missing = (name for name in typed if not _has(copy.request, name) and name != "requeue")
    left_out = JobRequest(**{name: getattr(request, name) for name in missing if _has(request, name)})
    return ", ".join(f"{label} ({value})" for label, value in summarize(JobOptions(request=left_out)).items())


def _has(request: JobRequest, name: str) -> bool:
    return any(field.name == name for field, _ in request.ListFields())
