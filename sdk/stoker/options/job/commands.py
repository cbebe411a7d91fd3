"""sbatch, srun and salloc, put together from the table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from stoker.errors import StokerError
from stoker.options.command import Command
from stoker.options.job import containers, recovery, runs, table, unsupported
from stoker.options.job.rules import settle, settle_step
from stoker.options.job.settings import JobOptions
from stoker.options.option import Option
from stoker.times import zone_of
from stoker_protos.job_pb2 import StepSpec

NO_HETEROGENEOUS_JOBS = "heterogeneous jobs are not supported; submit the parts as separate jobs, or use --multi-prog"


def _command(
    name: str, summary: str, operands: str, prefixes: tuple[str, ...], *groups: Sequence[Option]
) -> Command[JobOptions]:
    def with_own_variables(option: Option) -> Option:
        variables = option.variables.replace("*", prefixes[0]).split()
        return replace(option, variables=" ".join(name for name in variables if name.startswith((*prefixes, "PYXIS"))))

    common = table.FOR_ALL, recovery.FOR_ALL, runs.FOR_ALL, containers.FOR_ALL, unsupported.FOR_ALL
    options = [with_own_variables(option) for group in (*common, *groups) for option in group]
    return Command(name, summary, operands, JobOptions, options, runs_program=True, exit_status=255)


SBATCH = _command(
    "sbatch",
    "Queue a script as a job. Options may also stand in #SBATCH or #STOKER lines at its top.",
    "[SCRIPT [ARGUMENT...]]",
    ("SBATCH",),
    table.FOR_SBATCH,
    recovery.FOR_SBATCH,
    runs.FOR_SBATCH,
    table.FOR_SBATCH_AND_SRUN,
    unsupported.FOR_SBATCH,
    unsupported.FOR_SBATCH_AND_SALLOC,
)
SRUN = _command(
    "srun",
    "Run tasks in parallel: as a step of the job that it is in, or else as a job of their own.",
    "COMMAND [ARGUMENT...]",
    ("SLURM", "SRUN"),
    table.FOR_SRUN,
    table.FOR_SBATCH_AND_SRUN,
    table.FOR_SRUN_AND_SALLOC,
    unsupported.FOR_SRUN,
    unsupported.FOR_SRUN_AND_SALLOC,
)
SALLOC = _command(
    "salloc",
    "Hold resources while a command, or a shell, runs on this machine.",
    "[COMMAND [ARGUMENT...]]",
    ("SALLOC",),
    table.FOR_SALLOC,
    table.FOR_SRUN_AND_SALLOC,
    unsupported.FOR_SALLOC,
    unsupported.FOR_SBATCH_AND_SALLOC,
    unsupported.FOR_SRUN_AND_SALLOC,
)


def parse_sbatch(arguments: Iterable[str], environ: Mapping[str, str], now: float) -> tuple[JobOptions, list[str]]:
    """The options are not yet checked against each other, since the script's directives may add to them."""
    return _parse(SBATCH, JobOptions(now, zone_of(environ)), arguments, environ)


def parse_salloc(arguments: Iterable[str], environ: Mapping[str, str], now: float) -> tuple[JobOptions, list[str]]:
    options, operands = _parse(SALLOC, JobOptions(now, zone_of(environ)), arguments, environ)
    settle(options)
    return options, operands


def parse_srun(arguments: Iterable[str], environ: Mapping[str, str], now: float) -> tuple[JobOptions, list[str]]:
    """Inside a job, `job` is set and the step inherits the job's shape from its variables."""
    if environ.get("SLURM_DISTRIBUTION") == "plane":
        environ = {**environ, "SLURM_DISTRIBUTION": f"plane={environ.get('SLURM_DIST_PLANESIZE', '')}"}
    blank = JobOptions(now, zone_of(environ), step=StepSpec(whole_lines=True))
    options, operands = _parse(SRUN, blank, arguments, environ)
    settle_step(options)
    return options, operands


def _parse(
    command: Command[JobOptions], options: JobOptions, arguments: Iterable[str], environ: Mapping[str, str]
) -> tuple[JobOptions, list[str]]:
    typed, operands = command.scan(arguments)
    # After sbatch's script, a colon is an argument like any other.
    if ":" in (operands[:1] if command is SBATCH else operands):
        raise StokerError(NO_HETEROGENEOUS_JOBS)
    # A variable whose option is typed is not even read, so a bad one can be overridden.
    overridden = {use.option for use in typed}
    options.uses = [use for use in command.from_variables(environ) if use.option not in overridden] + typed
    command.apply(options, options.uses)
    return options, operands
