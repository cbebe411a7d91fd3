"""srun's --input, --output and --error. Tasks open the names that differ between them; srun opens the rest."""

from stoker.errors import StokerError
from stoker.options.job import JobOptions
from stoker.patterns import expand, is_per_task
from stoker.text import decode
from stoker_cli.invocation import STDERR, STDIN, STDOUT, Invocation, OpenMode
from stoker_cli.reading import open_file
from stoker_cli.steps.attachment import Target
from stoker_cli.steps.output import Display, Outlet, label_width
from stoker_protos.job_pb2 import Job, StepSpec


def hand_files_to_tasks(options: JobOptions) -> None:
    """Complete the options before the step starts. Without --error, stderr goes where stdout does."""
    request, spec = options.request, options.step
    if not request.error and options.error_rank is None:
        options.error_rank = options.output_rank
        if request.output:
            request.error = request.output
    spec.input, spec.output, spec.error = (
        pattern if is_per_task(pattern) else b"" for pattern in (request.input, request.output, request.error)
    )
    if spec.input:
        spec.stdin = StepSpec.TO_NONE
    if options.label and (spec.output or spec.error):
        options.warnings.append("--label does not reach files that the tasks open themselves (%t, %n, %N)")


class Streams:
    """The descriptors on srun's side. A name that has been opened before gives the same one again."""

    def __init__(self, call: Invocation, options: JobOptions) -> None:
        self._call = call
        self._options = options

    async def open_plain_names(self) -> None:
        """Find out before any task starts, where no pattern has to wait for the step's id."""
        request = self._options.request
        if request.input and b"%" not in request.input and b"\\" not in request.input:
            await open_file(self._call, decode(request.input))
        for name in (request.output, request.error):
            if name and b"%" not in name and b"\\" not in name:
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
            if not pattern or is_per_task(pattern):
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
