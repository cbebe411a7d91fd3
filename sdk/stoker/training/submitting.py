"""Turning a run into a job."""

import os
import socket
import time
from collections.abc import Callable, Mapping
from datetime import datetime

from stoker import directives
from stoker.artifacts.progress import Progress, unwatched
from stoker.artifacts.snapshots import take_snapshot
from stoker.client import Cluster
from stoker.client.remote import portable
from stoker.environment import as_entries, exported, from_entries
from stoker.options.job import SBATCH, JobOptions
from stoker.options.job.containers import CHOOSING_VARIABLES
from stoker.options.merge import overlay
from stoker.runs.names import checked_flag
from stoker.script import clean
from stoker.secrecy import without_credentials
from stoker.text import encode, legible
from stoker.times import zone_of
from stoker.training.origin import Origin
from stoker.training.programs import located, program_of
from stoker.training.script import NOT_FOR_RUNS, render
from stoker.training.spec import RunSpec
from stoker_protos.controller_pb2 import Submission
from stoker_protos.job_pb2 import Inheritance, Job, JobRequest

# Is given each remark that is meant for the submitter.
Tell = Callable[[str], None]

_UMASK = 0o022


def _untold(remark: str) -> None:
    pass


async def prepare(
    cluster: Cluster, spec: RunSpec, origin: Origin, progress: Progress = unwatched, tell: Tell = _untold
) -> Submission:
    """Send the snapshot, unless the options name an earlier one. The result needs nothing more of this machine."""
    program = program_of(spec)
    if not any(word.startswith("--snapshot=") for word in spec.options):
        spec, notes = located(spec, origin.folder)
        for note in notes:
            tell(note)
    script = clean(encode(render(spec)))
    options = _options(script, origin)
    for warning in options.warnings:
        tell(f"warning: {warning}")
    submission = stamped(Submission(script=script, overrides=options.request, command=encode(program)), origin)
    submission.inheritance.CopyFrom(_inheritance(options, origin))
    request = submission.overrides
    request.directory = submission.submit_directory
    for mount in request.container_mounts:
        mount.source = os.path.join(request.directory, mount.source.removeprefix(b"./"))
    if options.take_snapshot:
        sent = await take_snapshot(cluster, origin.folder, progress)
        for remark in (*sent.warnings, f"snapshot of {sent.summary()}"):
            tell(remark)
        request.snapshot = sent.digest
    return submission


def with_flags(submission: Submission, flags: Mapping[str, str]) -> Submission:
    """A copy, in which these flags replace those of the same names and follow the others."""
    changed = Submission()
    changed.CopyFrom(submission)
    top = JobRequest(flags=[checked_flag(name, value) for name, value in flags.items()])
    changed.overrides.CopyFrom(overlay(submission.overrides, top))
    return changed


def stamped(submission: Submission, origin: Origin) -> Submission:
    """Add who submits it, and when. Its `overrides` must hold all that it asks for."""
    offset = datetime.now(zone_of(origin.environ)).utcoffset()
    submission.MergeFrom(
        Submission(
            request_id=os.urandom(16),
            kind=Job.BATCH,
            skip_directives=True,
            submit_directory=encode(origin.remote_home) or os.fsencode(origin.folder),
            submit_host=legible(socket.gethostname()),
            submit_line=encode(without_credentials(" ".join(origin.words), origin.environ)),
            utc_offset=int(offset.total_seconds()) if offset else 0,
        )
    )
    return submission


def _options(script: bytes, origin: Origin) -> JobOptions:
    """The script's own, and those that variables such as SBATCH_ACCOUNT give where it is silent."""
    written = {use.option.name for use in directives.read(script)}
    written |= {"--account"} if "--workspace" in written else set()
    given = JobOptions(time.time(), zone_of(origin.environ))
    passed_over = {*written, *NOT_FOR_RUNS}
    given.uses = [use for use in SBATCH.from_variables(origin.environ) if use.option.name not in passed_over]
    return directives.with_directives(script, given)


def _inheritance(options: JobOptions, origin: Origin) -> Inheritance:
    environ = portable(origin.environ) if origin.remote_home else dict(origin.environ)
    for name in CHOOSING_VARIABLES:
        environ.pop(name, None)
    if "PYTHONPATH" in environ:
        environ["PYTHONPATH"] = ":".join(_in_copy(entry, origin) for entry in environ["PYTHONPATH"].split(":"))
    entries, login_defaults = exported(environ, options.export or "", "sbatch")
    # A caller with no variables, such as the console, needs the login's as much as a remote one.
    login_defaults = login_defaults or options.login_environment or "HOME" not in environ
    variables = from_entries(entries) | options.step_variables
    return Inheritance(environment=as_entries(variables), umask=_UMASK, login_defaults=login_defaults)


def _in_copy(entry: str, origin: Origin) -> str:
    """Code that is imported from the folder itself would change with later edits."""
    is_inside = os.path.isabs(entry) and os.path.commonpath([entry, origin.folder]) == str(origin.folder)
    return os.path.relpath(entry, origin.folder) if is_inside and "site-packages" not in entry else entry
