"""All that can be told of a new job before it is submitted."""

import asyncio
import os
import posixpath
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo

from stoker import directives
from stoker.checking import check_script
from stoker.client import Cluster
from stoker.environment import as_entries, exported, from_entries
from stoker.errors import StokerError, Unavailable
from stoker.options.command import Use
from stoker.options.job import SBATCH, JobOptions
from stoker.secrecy import without_credentials
from stoker.text import encode, legible
from stoker_protos.controller_pb2 import Submission
from stoker_protos.job_pb2 import Inheritance, Job, JobRequest
from stoker_web.jobs.drafts import OPTIONS, Draft, FormErrors

_UMASK = 0o022
# The controller's answer for a job that may only have to wait for a node to come back.
_NOT_NOW = "Requested node configuration is not available"
# A machine type gives only what other options leave open.
_BEAT_THE_MACHINE = ("--cpus-per-", "--mincpus", "--mem", "--gpus", "--gres")


@dataclass
class Precheck:
    command: str
    submission: Submission
    warnings: list[str]
    overridden: list[str]
    # As it would be queued, with its expected start; or why it would not start.
    job: Job | None = None
    obstacle: str = ""
    hints: list[str] = field(default_factory=list)


async def precheck(cluster: Cluster, draft: Draft, zone: tzinfo) -> Precheck:
    """Raises `FormErrors` for what sbatch would refuse."""
    # A header may have thousands of lines, and other users' pages must not wait for them.
    check = await asyncio.to_thread(examine, draft, zone)
    try:
        answer = await cluster.submit(_as_test(check.submission))
        check.job, check.hints = answer.job, list(answer.hints)
    except Unavailable:
        raise
    except StokerError as error:
        if not str(error).startswith(_NOT_NOW):
            raise FormErrors({await _to_blame(cluster, draft, zone, str(error)): str(error)}) from None
        check.obstacle = str(error)
    return check


def examine(draft: Draft, zone: tzinfo) -> Precheck:
    """What needs no cluster."""
    now, errors = time.time(), {}
    uses: list[Use] = []
    try:
        uses = draft.command_line(JobOptions(now, zone))
    except FormErrors as found:
        errors = found.by_field
    try:
        script = draft.script()
        options = directives.with_directives(script, JobOptions(now, zone, uses))
    except StokerError as error:
        raise FormErrors(errors | {"script": str(error)}) from None
    if not errors and not posixpath.isabs(options.request.directory):
        errors["folder"] = "give a full path, as in /home/ada/project. The log is written there"
    if use := _needs_a_shell(options):
        errors["script" if use.line else "options"] = f"{use.option.name} works only in a shell: take it out"
    if errors:
        raise FormErrors(errors)
    warnings = [
        f"Line {line}: {text}" if line else text for line, text in check_script("", script, zone, uses).warnings
    ]
    submission = _submission(draft, script, options)
    return Precheck(draft.command(), submission, warnings, list(_overridden(options)))


def _needs_a_shell(options: JobOptions) -> Use | None:
    """These read the submitter's files, or say what the command itself is to do."""
    asked = {
        "--wrap": options.wrap is not None,
        "--wait": options.wait,
        "--test-only": options.test_only,
        "--export-file": options.export_file,
        "--snapshot": options.take_snapshot,
        "--nodefile": options.node_file,
        "--nodelist": options.node_file,
        "--exclude": options.exclude_file,
    }
    return next((use for use in options.uses if asked.get(use.option.name)), None)


def _submission(draft: Draft, script: bytes, options: JobOptions) -> Submission:
    request = options.request
    for mount in request.container_mounts:
        mount.source = posixpath.join(request.directory, mount.source.removeprefix(b"./"))
    # Never the console's own variables.
    inheritance = Inheritance(umask=_UMASK, login_defaults=True)
    if draft.inheritance:
        inheritance.CopyFrom(draft.inheritance)
    entries, is_bare = exported(from_entries(inheritance.environment), options.export or "", "sbatch")
    inheritance.environment[:] = as_entries(from_entries(entries) | options.step_variables)
    inheritance.login_defaults |= is_bare or options.login_environment
    offset = datetime.now(options.zone).utcoffset()
    line = " ".join(["sbatch", *(word for name in (*OPTIONS, "options") for word in draft.words(name))])
    return Submission(
        request_id=os.urandom(16),
        kind=Job.BATCH,
        script=script,
        overrides=request,
        inheritance=inheritance,
        default_name=b"sbatch",
        submit_directory=request.directory,
        submit_host=legible(socket.gethostname()),
        submit_line=encode(without_credentials(line, {})),
        utc_offset=int(offset.total_seconds()) if offset else 0,
    )


def _overridden(options: JobOptions) -> Iterator[str]:
    typed = [use for use in options.uses if not use.line]
    machine = next((use for use in typed if use.option.name == "--machine"), None)
    for use in (use for use in options.uses if use.line):
        winner = next((other for other in reversed(typed) if _displaces(other, use, options)), None)
        if winner:
            yield f"Line {use.line}: {_spelt(use)} gives way to the form's {_spelt(winner)}"
        elif machine and use.option.name.startswith(_BEAT_THE_MACHINE):
            yield f"Line {use.line}: {_spelt(use)} stands, whatever the machine type {machine.value} has"


def _displaces(later: Use, earlier: Use, options: JobOptions) -> bool:
    """Whether anything is lost of what `earlier` asks for. Some options add up, and some replace others."""
    alone, both = _request_of([earlier], options), _request_of([earlier, later], options)
    return any(
        any(item not in getattr(both, field.name) for item in value)
        if field.is_repeated
        else value != getattr(both, field.name)
        for field, value in alone.ListFields()
    )


def _request_of(uses: list[Use], like: JobOptions) -> JobRequest:
    options = JobOptions(like.now, like.zone)
    with suppress(StokerError):
        SBATCH.apply(options, uses)
    return options.request


def _spelt(use: Use) -> str:
    return f"{use.option.name}={use.value}" if use.value else use.option.name


def _as_test(submission: Submission) -> Submission:
    test = Submission(test_only=True)
    test.MergeFrom(submission)
    test.request_id = os.urandom(16)
    return test


async def _to_blame(cluster: Cluster, draft: Draft, zone: tzinfo, refusal: str) -> str:
    """The field without which the controller would not say this."""
    for name in ("options", "volumes", "time", "retention", "nodes", "machine", "image", "name"):
        if draft.values[name].strip():
            try:
                without = await asyncio.to_thread(examine, replace(draft, values=draft.values | {name: ""}), zone)
                await cluster.submit(_as_test(without.submission))
            except FormErrors:
                continue
            except StokerError as error:
                if str(error) == refusal:
                    continue
            return name
    return "script"
