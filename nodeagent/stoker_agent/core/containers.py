"""Which container a step runs in, and what it finds there. The options mean what they do in pyxis."""

import hashlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from stoker.environment import as_entries, from_entries, witnessed
from stoker.jobs import BATCH_STEP, step_name
from stoker.text import decode
from stoker_agent.core.environment import SYSTEM_PATH
from stoker_agent.core.state import JobRecord
from stoker_agent.keeper.protocol import Account, Sandbox
from stoker_protos.job_pb2 import Inheritance, Job, JobRequest, Step

USER_SCRIPT = "/usr/config/user_script"
JOB_LAYER = "job"
# Tells an srun that was run inside a container from one that was run outside it.
_MARK = "STOKER_CONTAINER"
# They name the host's folders and locales, which an image seldom has.
_HOST_ONLY = ("PATH", "PWD", "TMPDIR", "LANG", "LANGUAGE", "LC_ALL")


@dataclass(frozen=True)
class Choice:
    """One step's container."""

    # Steps with the same layer share their files, though each may have mounts of its own.
    layer: str
    # The container options, and the directory that paths in them start from.
    options: JobRequest
    # That of whoever named the image, with their way to its registry; for a shell, that of the step.
    inheritance: Inheritance


@dataclass(frozen=True)
class Contents:
    """An image or a bundle, ready on this node."""

    root: str
    environment: dict[str, str]
    entrypoint: list[str]
    directory: str
    # A bundle's own, as source, target and flags.
    mounts: list[tuple[str, str, list[str]]] = field(default_factory=list)
    read_only: bool = False


@dataclass(frozen=True)
class Interior:
    mark: str
    choice: Choice
    contents: Contents
    # For the GPUs: variables to set, and folders to add to the search paths with these names.
    variables: Mapping[str, str]
    search_paths: Mapping[str, str]
    # It has the devices of its own GPUs and no others.
    hides_gpus: bool

    @property
    def directory(self) -> str:
        default = self.contents.directory or "/"
        return posixpath.join(default, decode(self.choice.options.container_workdir)).rstrip("/") or "/"


@dataclass(frozen=True)
class Venue:
    """Where tasks run: in a sandbox that is ready, or by default on the host itself."""

    sandbox: Sandbox | None = None
    interior: Interior | None = None
    # Why they cannot.
    refusal: str = ""


def names_container(request: JobRequest) -> bool:
    return bool(request.container_image or request.container_bundle or request.container_name)


def needs_sandbox(job: Job, step: Step) -> bool:
    return bool(job.volumes) or names_container(job.request) or bool(_options(step.request).ListFields())


def own_layer(step_id: int) -> str:
    return f"step-{step_name(step_id)}"


def job_choice(record: JobRecord) -> Choice | None:
    request = record.job.request
    if not names_container(request):
        return None
    return Choice(_named_layer(request) or JOB_LAYER, _placed(request), record.inheritance)


def step_choice(record: JobRecord, step: Step, inheritance: Inheritance) -> Choice | None:
    jobs = job_choice(record)
    if step.id == BATCH_STEP:
        return jobs
    if names_container(step.request):
        options = _placed(step.request)
        is_jobs = jobs and _source(options) == _source(jobs.options)
        default = jobs.layer if jobs and is_jobs else own_layer(step.id)
        return Choice(_named_layer(options) or default, options, inheritance)
    if not jobs:
        return None
    jobs.options.MergeFrom(_options(step.request))
    return jobs


def without_mounts(choice: Choice, contents: Contents) -> tuple[Choice, Contents]:
    options = _placed(choice.options)
    options.ClearField("container_mounts")
    options.ClearField("container_mount_home")
    return replace(choice, options=options), replace(contents, mounts=[])


def stray_option(step: Step) -> str:
    """One that a step with no container was given."""
    return next((f"--{known.name.replace('_', '-')}" for known, _ in _options(step.request).ListFields()), "")


def home_of(options: JobRequest, account: Account) -> str:
    return "/root" if options.container_remap_root else account.home


def is_from_inside(interior: Interior, inheritance: Inheritance) -> bool:
    return from_entries(inheritance.environment).get(_MARK) == interior.mark


def inheritance_within(interior: Interior, inheritance: Inheritance, account: Account) -> Inheritance:
    """The image's variables beat the host's, but not those that a script has set inside the same container."""
    options, given = interior.choice.options, from_entries(inheritance.environment)
    image = {"PATH": SYSTEM_PATH} | interior.contents.environment | dict(interior.variables)
    if options.container_remap_root:
        image = {"HOME": home_of(options, account)} | image
    if is_from_inside(interior, inheritance):
        variables = image | given
    else:
        portable = {name: value for name, value in given.items() if name not in _HOST_ONLY}
        variables = portable | image | {name: given[name] for name in options.container_env if name in given}
    for name, folder in interior.search_paths.items():
        if folder not in (present := variables.get(name, "")).split(":"):
            variables[name] = f"{present}:{folder}" if present else folder
    within = Inheritance()
    within.CopyFrom(inheritance)
    within.environment[:] = as_entries(variables)
    return within


def mark_variables(interior: Interior) -> dict[str, str]:
    return witnessed({_MARK: interior.mark})


def _options(request: JobRequest) -> JobRequest:
    return JobRequest(**{known.name: value for known, value in request.ListFields() if "container_" in known.name})


def _placed(request: JobRequest) -> JobRequest:
    options = _options(request)
    options.directory = request.directory
    return options


def _source(options: JobRequest) -> tuple[bytes, ...]:
    is_relative = options.container_image.startswith(b".") or options.container_bundle[:1] not in (b"", b"/")
    return options.container_image, options.container_bundle, options.directory if is_relative else b""


def _named_layer(options: JobRequest) -> str:
    name = options.container_name
    return name and f"named-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
