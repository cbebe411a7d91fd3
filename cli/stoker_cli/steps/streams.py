"""srun's --input, --output and --error.

Tasks open the names that differ between them, and those in volumes that srun cannot see. srun opens the rest.
"""

import posixpath
from collections.abc import Callable
from contextlib import suppress

from stoker.errors import NotFound, StokerError
from stoker.options.job import JobOptions
from stoker.patterns import expand, is_per_task
from stoker.text import decode
from stoker_cli.invocation import STDERR, STDIN, STDOUT, Invocation, OpenMode
from stoker_cli.reading import open_file
from stoker_cli.steps.attachment import Target
from stoker_cli.steps.output import Display, Outlet, label_width
from stoker_protos.controller_pb2 import AccessRequest, JobSelector
from stoker_protos.job_pb2 import Job, StepSpec


def hand_files_to_tasks(options: JobOptions) -> None:
    """Complete the options before the step starts. Without --error, stderr goes where stdout does."""
    request = options.request
    if not request.error and options.error_rank is None:
        options.error_rank = options.output_rank
        if request.output:
            request.error = request.output
    _hand_over(options, is_per_task)


async def hand_volume_files_to_tasks(call: Invocation, options: JobOptions, job: JobSelector) -> None:
    """The job must have started, for its partition adds volumes. An srun that runs inside it has them itself."""
    request, environ = options.request, call.caller.environ
    is_inside = "SLURMD_NODENAME" in environ and environ.get("SLURM_JOB_ID") == str(job.job_id)
    if is_inside or not (request.input or request.output or request.error):
        return
    with suppress(NotFound):  # Asking for the step will tell of that.
        volumes = (await call.cluster.access_job(AccessRequest(job=job))).job.volumes
        targets = tuple(volume.target.rstrip(b"/") + b"/" for volume in volumes)
        _hand_over(
            options, lambda name: posixpath.normpath(posixpath.join(request.directory, name)).startswith(targets)
        )


def _hand_over(options: JobOptions, is_for_tasks: Callable[[bytes], bool]) -> None:
    for stream in ("input", "output", "error"):
        if (pattern := getattr(options.request, stream)) and is_for_tasks(pattern):
            setattr(options.step, stream, pattern)
    if options.step.input:
        options.step.stdin = StepSpec.TO_NONE


def _is_plain(name: bytes) -> bool:
    return bool(name) and b"%" not in name and b"\\" not in name


class Streams:
    """The descriptors on srun's side. A name that has been opened before gives the same one again."""

    def __init__(self, call: Invocation, options: JobOptions) -> None:
        self._call = call
        self._options = options

    async def open_plain_names(self) -> None:
        """Find out before any task starts, where no pattern has to wait for the step's id."""
        request, spec = self._options.request, self._options.step
        if _is_plain(request.input) and not spec.input:
            await open_file(self._call, decode(request.input))
        for name in (request.output, request.error):
            if _is_plain(name) and name not in (spec.output, spec.error):
                await open_file(self._call, decode(name), self._writing_mode)

    async def stdin(self, job: Job, target: Target) -> tuple[int, list[str]]:
        """The descriptor to read, and the nodes to send it to."""
        spec, pattern = self._options.step, self._options.request.input
        if spec.stdin == StepSpec.TO_NONE:
            return STDIN, []
        if spec.stdin_rank >= target.tasks:
            raise StokerError(f"--input names task {spec.stdin_rank}, but the step's last is {target.tasks - 1}")
        descriptor = await self._open(pattern, OpenMode.READ, job, target) if pattern else STDIN
        return descriptor, target.nodes_with(spec.stdin_rank if spec.stdin == StepSpec.TO_ONE else None)

    async def display(self, job: Job, target: Target) -> Display:
        options = self._options

        async def outlet(pattern: bytes, own: int, rank: int | None) -> Outlet:
            if rank is not None and rank >= target.tasks:  # A number that is no task's is a file's name.
                pattern = b"%d" % rank
            # What the tasks cannot put in their own files, such as why they could not open them, still comes here.
            if not pattern or pattern in (options.step.output, options.step.error):
                return Outlet(own, 0 if options.pty and own == STDOUT else rank)
            return Outlet(await self._open(pattern, self._writing_mode, job, target))

        return Display(
            stdout=await outlet(options.request.output, STDOUT, options.output_rank),
            stderr=await outlet(options.request.error, STDERR, options.error_rank),
            label_width=label_width(target.tasks) if options.label else 0,
        )

    @property
    def _writing_mode(self) -> OpenMode:
        request = self._options.request
        is_restart = "SLURM_RESTART_COUNT" in self._call.caller.environ
        return OpenMode.APPEND if (request.append if request.HasField("append") else is_restart) else OpenMode.TRUNCATE

    async def _open(self, pattern: bytes, mode: OpenMode, job: Job, target: Target) -> int:
        return await open_file(self._call, decode(expand(pattern, job, step_id=target.step_id)), mode)
