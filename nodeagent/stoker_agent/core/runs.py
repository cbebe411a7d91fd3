"""What a run's processes see: its own copy of the snapshot, its environment, and its output folder."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stoker.environment import from_entries, witnessed
from stoker.jobs import BATCH_STEP
from stoker.outputs import OUTPUT_VARIABLE, STDERR, STDOUT, worker_logs
from stoker.text import decode, encode
from stoker_agent.core import containers
from stoker_agent.core.containers import Venue
from stoker_agent.core.environment import CHECKPOINT_VARIABLE, SYSTEM_PATH
from stoker_agent.core.state import JobRecord, LocalRun, StepKey
from stoker_agent.keeper.protocol import Launch
from stoker_agent.runs.folder import SETUP_VARIABLE, RunFolder
from stoker_protos.job_pb2 import Job

# Every path of a run's begins with this, so what one node has said can be translated for another.
_FOLDER_VARIABLE = "STOKER_RUN_DIR"
# Where in a built environment each of these looks first.
_SEARCH_PATHS = {"PATH": "bin", "LD_LIBRARY_PATH": "lib", "PYTHONPATH": "python", "R_LIBS": "R"}


@dataclass(frozen=True)
class Host:
    """What only the agent's shell knows."""

    python: str
    # The agent's own folder, to which the keeper copies what srun's tasks print.
    worker_logs: str


def settle(record: JobRecord, run: LocalRun) -> None:
    """From here on the job's directory is its copy, for logs, shells, containers and all else."""
    record.run, record.ordered = run, record.ordered or record.job
    folder, job = RunFolder(run.folder), Job()
    job.CopyFrom(record.ordered)
    record.job, request = job, job.request
    if not request.snapshot:
        return
    request.directory = job.submit_directory = encode(folder.work)
    if containers.names_container(request) and not request.container_workdir:
        request.container_workdir = request.directory
    if not request.output:
        logs = encode(folder.logs).replace(b"%", b"%%")
        request.output = posixpath.join(logs, encode(STDOUT))
        request.error = request.error or posixpath.join(logs, encode(STDERR))
    if checkpoints := run.substitutes.get(CHECKPOINT_VARIABLE):
        job.checkpoint_directory = encode(checkpoints)


def adapt(launch: Launch, key: StepKey, record: JobRecord, venue: Venue, host: Host) -> None:
    assert record.run
    folder, is_srun = RunFolder(record.run.folder), key.step_id > BATCH_STEP
    if is_srun:
        _translate(launch, folder)
    if is_srun and record.job.request.snapshot and launch.fallback_directory:
        launch.fallback_directory = folder.work
    for task in launch.tasks:
        task.environment = _variables(task.environment, record, venue, host, is_srun)
        if is_srun and not task.terminal:
            task.copies = [posixpath.join(host.worker_logs, name) for name in worker_logs(task.rank)]


def _translate(launch: Launch, folder: RunFolder) -> None:
    """srun was run in another node's copy."""
    origin = launch.tasks[0].environment.get(_FOLDER_VARIABLE) if launch.tasks else None
    if not origin or origin == folder.top:
        return

    def moved(text: str) -> str:
        return text.replace(origin, folder.top)

    launch.directory = moved(launch.directory)
    for task in launch.tasks:
        task.arguments = list(map(moved, task.arguments))
        task.environment = {name: moved(value) for name, value in task.environment.items()}
        task.input, task.output, task.error = map(moved, (task.input, task.output, task.error))


def _variables(given: Mapping[str, str], record: JobRecord, venue: Venue, host: Host, is_srun: bool) -> dict[str, str]:
    assert record.run
    run, folder, variables = record.run, RunFolder(record.run.folder), dict(given)
    submitted = from_entries(record.inheritance.environment)
    for name, substitute in run.substitutes.items():
        if variables.get(name) == submitted.get(name):
            variables[name] = substitute
    if (outer := variables.get(_FOLDER_VARIABLE, folder.top)) != folder.top:
        # It was submitted from inside another run, whose packages are not its own.
        for name in _SEARCH_PATHS.keys() & variables.keys():
            variables[name] = ":".join(entry for entry in variables[name].split(":") if not entry.startswith(outer))
    if record.job.request.snapshot and not is_srun:
        variables["PWD"] = decode(record.job.request.directory)
    variables |= {_FOLDER_VARIABLE: folder.top} | witnessed({OUTPUT_VARIABLE: folder.output})
    if "PYTHONUNBUFFERED" not in variables:
        variables |= witnessed({"PYTHONUNBUFFERED": "1"})

    if (run.has_packages or record.job.request.setup) and _is_as_built(record, venue):
        variables |= witnessed({SETUP_VARIABLE: folder.environment})
        for name, inner in _SEARCH_PATHS.items():
            _search(variables, name, first=[posixpath.join(folder.environment, inner)])
        if run.has_packages:
            variables |= witnessed({"VIRTUAL_ENV": folder.environment})
            variables.pop("PYTHONHOME", None)
    _search(variables, "PYTHONPATH", first=[folder.guest, *run.source_folders])
    if not venue.interior:
        variables |= witnessed({"STOKER_PYTHON": host.python})
        if not submitted.get("PATH"):
            # As from a laptop. The system's folders are there by default alone, and come after the agent's.
            variables["PATH"] = variables["PATH"].removesuffix(f":{SYSTEM_PATH}")
        _search(variables, "PATH", last=[posixpath.dirname(host.python), *SYSTEM_PATH.split(":")])
    _search(variables, "PATH", last=[folder.fallback_programs])
    return variables


def _is_as_built(record: JobRecord, venue: Venue) -> bool:
    """An environment is of no use in a step's own image."""
    jobs = containers.job_choice(record)
    return not venue.interior or bool(jobs and jobs.layer == venue.interior.choice.layer)


def _search(variables: dict[str, str], name: str, first: Sequence[str] = (), last: Sequence[str] = ()) -> None:
    """Folders that are there already stay where the script has put them."""
    present = variables[name].split(":") if variables.get(name) else []
    before, after = ([folder for folder in folders if folder not in present] for folders in (first, last))
    variables[name] = ":".join(before + present + after)
