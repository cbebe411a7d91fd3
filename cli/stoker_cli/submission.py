"""What sbatch, srun and salloc do alike: turn options and their caller into a submission, and report on it."""

import posixpath
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from stoker import hostlist
from stoker.client.remote import portable
from stoker.environment import as_entries, exported, from_entries
from stoker.errors import StokerError
from stoker.jobs import node_names
from stoker.options.job import JobOptions
from stoker.options.job.containers import CHOOSING_VARIABLES, names_container
from stoker.secrecy import without_credentials
from stoker.text import decode, defused, encode, legible
from stoker.times import format_moment
from stoker_cli.invocation import Caller, Invocation
from stoker_cli.reading import read_file
from stoker_protos.controller_pb2 import Submission, Submitted
from stoker_protos.job_pb2 import Inheritance, Job, ResourceLimit

MAX_HOST_FILE_BYTES = 1 << 20
MAX_EXPORT_FILE_BYTES = 4 << 20

_HOST = legible(socket.gethostname())
_COMMENT = re.compile("#.*")


class NotImmediate(StokerError):
    """--immediate has run out."""


@contextmanager
def chosen_exit_status(environ: Mapping[str, str]) -> Iterator[None]:
    """A script may choose the status of the command's own errors, to tell them from its program's."""
    try:
        yield
    except StokerError as error:
        chosen = environ.get("SLURM_EXIT_IMMEDIATE" if isinstance(error, NotImmediate) else "SLURM_EXIT_ERROR", "")
        if re.fullmatch("[0-9]{1,3}", chosen) and 0 < int(chosen) < 256:
            error.exit_status = int(chosen)
        raise


@contextmanager
def refused_as(phrase: str) -> Iterator[None]:
    """Put Slurm's phrase, which tools match, before the controller's reason."""
    try:
        yield
    except StokerError as error:
        error.args = (f"{phrase}: {error}",)
        raise


async def complete_request(call: Invocation, options: JobOptions) -> None:
    """Fill in what depends on where the caller is: the working directory, paths from it, and files of node names."""
    request = options.request
    directory = posixpath.join(encode(call.caller.remote_home or call.caller.directory), request.directory)
    if not posixpath.isabs(directory):
        raise StokerError("the working directory has been deleted; change to another, or give --chdir a full path")
    request.directory = directory.rstrip(b"/") or b"/"
    for mount in request.container_mounts:
        mount.source = posixpath.join(request.directory, mount.source.removeprefix(b"./"))
    if options.node_file:
        request.nodelist = await _read_hosts(call, options.node_file)
    if options.exclude_file:
        request.exclude = await _read_hosts(call, options.exclude_file)


async def _read_hosts(call: Invocation, path: str) -> str:
    words = _COMMENT.sub("", decode(await read_file(call, path, MAX_HOST_FILE_BYTES))).split()
    if not words:
        raise StokerError(f"{path} names no nodes; list them one to a line")
    return legible(hostlist.fold(dict.fromkeys(hostlist.expand(",".join(words)))))


async def inheritance(
    call: Invocation, options: JobOptions, arguments: list[str], variables: Mapping[str, str]
) -> Inheritance:
    """What the processes get from the caller. `variables` are set whatever --export says."""
    caller = call.caller
    own = portable(caller.environ) if caller.remote_home else caller.environ
    environ = await _read_variables(call, options.export_file) if options.export_file else own
    entries, login_defaults = exported(handed_on(environ, options), options.export or "", caller.command)
    return Inheritance(
        environment=as_entries(from_entries(entries) | dict(variables)) if variables else entries,
        umask=_umask(caller),
        limits=[
            ResourceLimit(name=name, soft=soft)
            for name, soft in caller.limits.items()
            if (not caller.remote_home if options.propagate is None else name in options.propagate)
        ],
        arguments=map(encode, arguments),
        login_defaults=login_defaults or options.login_environment or bool(caller.remote_home),
    )


def handed_on(environ: Mapping[str, str], options: JobOptions) -> Mapping[str, str]:
    """A variable that has chosen the job's container must not make each of its sruns start another."""
    if not names_container(options.request):
        return environ
    return {name: value for name, value in environ.items() if name not in CHOOSING_VARIABLES}


async def _read_variables(call: Invocation, name: str) -> dict[str, str]:
    path = f"/dev/fd/{name}" if name.isdigit() else name
    return from_entries((await read_file(call, path, MAX_EXPORT_FILE_BYTES)).split(b"\0"))


def _umask(caller: Caller) -> int:
    chosen = caller.environ.get("SLURM_UMASK", "")
    return int(chosen, 8) if re.fullmatch("0?[0-7]{1,3}", chosen) else caller.umask


def new_submission(
    caller: Caller, options: JobOptions, kind: Job.Kind.ValueType, inherited: Inheritance, name: str, command: str
) -> Submission:
    offset = datetime.fromtimestamp(options.now, options.zone).utcoffset()
    return Submission(
        request_id=caller.request_id,
        kind=kind,
        overrides=options.request,
        inheritance=inherited,
        default_name=encode(name),
        command=encode(command),
        submit_directory=encode(caller.remote_home or caller.directory) or options.request.directory,
        submit_host=_HOST,
        submit_line=encode(without_credentials(" ".join([caller.command, *caller.arguments]), caller.environ)),
        utc_offset=int(offset.total_seconds()) if offset else 0,
        test_only=options.test_only,
    )


def remarks(options: JobOptions) -> list[str]:
    """What there is to say about the options: warnings, and with --verbose each one that is in force."""
    in_force = [
        defused(f"{use.option.name}{f'={use.value}' if use.value else ''} (from {use.origin or 'the command line'})")
        for use in (options.uses if options.verbosity else ())
    ]
    return [*in_force, *(f"warning: {warning}" for warning in options.warnings)]


async def give_hints(call: Invocation, options: JobOptions, submitted: Submitted) -> None:
    if not options.quiet:
        for hint in submitted.hints:
            await call.hint(defused(hint))


def forecast(job: Job, options: JobOptions) -> str:
    """The answer to --test-only."""
    cpus = sum(len(share.cpus) for share in job.allocation) or job.wanted.cpus
    return (
        f"Job {job.id} to start at {format_moment(job.expected_start, options.zone)} using {cpus} processors "
        f"on nodes {hostlist.fold(node_names(job))} in partition {job.partition or ','.join(job.request.partitions)}"
    )
