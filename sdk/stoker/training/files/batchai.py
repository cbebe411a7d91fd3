"""Azure Batch AI's job.json, translated. Its command becomes shell text that first sets Batch AI's variables."""

import math
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from stoker.training.files.batchai_mounts import ROOTS, read_mounts
from stoker.training.files.entries import Entry
from stoker.training.script import exports_of
from stoker.training.spec import RunSpec

_MPI_TOOLKITS = ("horovodSettings", "chainerSettings", "cntkSettings", "caffeSettings", "customMpiSettings")
_TOOLKITS = ("tensorFlowSettings", "pyTorchSettings", "caffe2Settings", "customToolkitSettings", *_MPI_TOOLKITS)
_TELLING_KEYS = ("nodeCount", "stdOutErrPathPrefix", "mountVolumes", "containerSettings", *_TOOLKITS)
# Each is set if the job's text names it.
_VARIABLES = {
    "AZ_BATCHAI_JOB_TEMP": "$TMPDIR",
    "AZ_BATCHAI_JOB_TEMP_DIR": "$TMPDIR",
    "AZ_BATCHAI_JOB_NAME": "$SLURM_JOB_NAME",
    "AZ_BATCHAI_STDOUTERR_DIR": "$STOKER_OUTPUT_DIR",
    "AZ_BATCHAI_NUM_GPUS": "${SLURM_GPUS_ON_NODE:-0}",
    "AZ_BATCHAI_TASK_INDEX": "$SLURM_PROCID",
    "AZ_BATCHAI_MPI_MASTER_NODE": "$STOKER_MASTER_ADDR",
    "AZ_BATCHAI_PYTORCH_INIT_METHOD": "tcp://$STOKER_MASTER_ADDR:$STOKER_MASTER_PORT",
    "AZ_BATCHAI_WORKER_HOSTS": r"""$(echo "$TF_CONFIG" | sed 's/^[^[]*\[//; s/"\].*//; s/[" ]//g')""",
}
_PERIOD = re.compile(r"P(?:(\d{1,6})W)?(?:(\d{1,6})D)?(?:T(?:(\d{1,6})H)?(?:(\d{1,8})M)?(?:(\d{1,9})S)?)?", re.I)
_PERIOD_MINUTES = (7 * 24 * 60, 24 * 60, 60, 1, 1 / 60)


@dataclass(frozen=True)
class _Toolkit:
    lines: list[str]
    script: str = ""
    tasks: int | None = None
    uses_mpi: bool = False


def recognises(root: Entry) -> bool:
    return root.has("properties") or any(map(root.has, _TELLING_KEYS))


def translate(root: Entry, folder: Path, notes: list[str]) -> RunSpec:
    root["$schema"]
    job = root["properties"] if root.has("properties") else root
    nodes = job["nodeCount"].count()
    toolkit = _toolkit(job, nodes or 1, notes)
    preparation = job["jobPreparation"]["commandLine"].text()
    outputs, prefixes = _outputs(job, notes)
    lines = [*_inputs(job), *outputs, *_environment(job, notes), *([f"( {preparation}\n)"] if preparation else [])]
    text = "\n".join([*lines, *toolkit.lines])
    logs = job["stdOutErrPathPrefix"]
    mounts = read_mounts(job["mountVolumes"], text, " ".join([logs.text(), *prefixes]), folder, notes)
    options = [*_logs(logs, mounts.resolved(logs.text()), notes), *_time_limit(job["constraints"]["maxWallClockTime"])]
    if toolkit.tasks and toolkit.tasks != (nodes or 1):
        options.append(f"--ntasks={toolkit.tasks}")
    experiment = re.sub(r"[^\w.-]+", "-", job["experimentName"].text()).strip("-.")[:64]
    return RunSpec(
        command="\n".join([*mounts.shell_lines(), *_named_variables(text, notes), text]),
        name=root["name"].text() or posixpath.basename(toolkit.script) or "batchai",
        experiment=experiment,
        nodes=nodes,
        image=_image(job["containerSettings"]["imageSourceRegistry"]),
        volumes=mounts.options(),
        environment={"SLURM_MPI_TYPE": "pmi2"} if toolkit.uses_mpi else {},
        options=tuple(options),
    )


def _toolkit(job: Entry, nodes: int, notes: list[str]) -> _Toolkit:
    given = [name for name in _TOOLKITS if job[name]]
    if len(given) != 1:
        raise job.error(f"needs exactly one of {', '.join(given or _TOOLKITS)}")
    name, settings = given[0], job[given[0]]
    if name == "tensorFlowSettings":
        return _tensorflow(settings, notes)
    if name == "customToolkitSettings":
        # Batch AI prepares every node, and runs this on the first.
        others_leave = ['[ "$SLURM_PROCID" = 0 ] || exit 0'] if nodes > 1 else []
        return _Toolkit([*others_leave, _required(settings["commandLine"])])
    tasks, uses_mpi = settings["processCount"].count(), name in _MPI_TOOLKITS
    if name == "customMpiSettings":
        return _Toolkit([_required(settings["commandLine"])], "", tasks, uses_mpi)
    arguments, lines = settings["commandLineArgs"].text(), []
    if name == "pyTorchSettings":
        backend = settings["communicationBackend"].choice("gloo", "tcp", "mpi", "nccl")
        lines.append(f"export AZ_BATCHAI_PYTORCH_BACKEND={backend}")
    if name in ("cntkSettings", "caffeSettings") and (configuration := settings["configFilePath"].text()):
        program = "cntk configFile=" if name == "cntkSettings" else "caffe train --solver="
        return _Toolkit([f"{program}{_expanding(configuration)} {arguments}".strip()], configuration, tasks, uses_mpi)
    script, python = _python(settings)
    return _Toolkit([*lines, f"{python} {arguments}".strip()], script, tasks, uses_mpi)


def _tensorflow(settings: Entry, notes: list[str]) -> _Toolkit:
    script, python = _python(settings)
    master = settings["masterCommandLineArgs"].text()
    worker = settings["workerCommandLineArgs"].text() or master
    if settings["parameterServerCount"].count(least=0):
        notes.append(settings["parameterServerCount"].remark("has no meaning here: every task is a worker"))
    lines = [f"{python} {master}".strip()]
    if worker != master:
        lines = [f'if [ "$SLURM_PROCID" = 0 ]; then {lines[0]} "$@"; else {python} {worker} "$@"; fi']
    return _Toolkit(lines, script, settings["workerCount"].count())


def _python(settings: Entry) -> tuple[str, str]:
    """The script, and the command that starts it. The images of that time have no python3."""
    script = _required(settings["pythonScriptFilePath"])
    interpreter = settings["pythonInterpreterPath"].text()
    return script, f"exec {_expanding(interpreter) if interpreter else 'python'} {_expanding(script)}"


def _inputs(job: Entry) -> list[str]:
    return [
        _export("AZ_BATCHAI_INPUT_", entry["id"], entry["path"].text()) for entry in job["inputDirectories"].items()
    ]


def _outputs(job: Entry, notes: list[str]) -> tuple[list[str], list[str]]:
    """The lines that make the output folders, and the prefixes that they had."""
    lines, prefixes = [], []
    for entry in job["outputDirectories"].items():
        path = entry["pathSuffix"].text().strip("/") or entry["id"].text().lower()
        lines.append(_export("AZ_BATCHAI_OUTPUT_", entry["id"], f"$STOKER_OUTPUT_DIR/{path}"))
        lines.append(f'mkdir -p "$AZ_BATCHAI_OUTPUT_{entry["id"].text()}"')
        if prefix := entry["pathPrefix"]:
            prefixes.append(prefix.text())
            notes.append(prefix.remark(f"has no meaning here; the folder is {path}/ in the run's results"))
    return lines, prefixes


def _environment(job: Entry, notes: list[str]) -> list[str]:
    if job["secrets"]:
        notes.append(job["secrets"].remark("has no meaning here; export those variables before you submit"))
    return [_export("", entry["name"], entry["value"].text()) for entry in job["environmentVariables"].items()]


def _named_variables(text: str, notes: list[str]) -> list[str]:
    named = dict.fromkeys(re.findall(r"\$\{?(AZ_BATCH\w+)", text))
    defined = {*ROOTS, *_VARIABLES, *re.findall(r"^export (\w+)=", text, re.MULTILINE)}
    notes += [f"${name} has no meaning here, and will be empty" for name in named if name not in defined]
    return [f'export {name}="{_VARIABLES[name]}"' for name in named if name in _VARIABLES]


def _logs(entry: Entry, prefix: str, notes: list[str]) -> list[str]:
    if not entry:
        return []
    if "$" in prefix:
        notes.append(entry.remark("names a variable that has no meaning here; the logs are in the run's results"))
        return []
    folder = posixpath.normpath(posixpath.join(prefix.replace("%", "%%"), "%j"))
    return [f"--output={folder}/stdout.txt", f"--error={folder}/stderr.txt"]


def _time_limit(entry: Entry) -> list[str]:
    if not entry:
        return []
    if not (period := _PERIOD.fullmatch(entry.text())):
        return [f"--time={entry.for_option('--time')}"]
    minutes = sum(int(count or 0) * unit for count, unit in zip(period.groups(), _PERIOD_MINUTES, strict=True))
    return [f"--time={math.ceil(minutes)}"]


def _image(registry: Entry) -> str:
    image = registry["image"].text()
    server = registry["serverUrl"].text().removeprefix("https://").rstrip("/")
    whole = f"{server}/{image}" if image and server and not image.startswith(f"{server}/") else image
    return registry["image"].for_option("--container-image", whole)


def _export(prefix: str, name: Entry, value: str) -> str:
    variable = prefix + _required(name)
    with name.blamed():
        exports_of({variable: ""})
    return f"export {variable}={_expanding(value)}"


def _expanding(text: str) -> str:
    """One word for the shell, in which $NAME and ${NAME} are still replaced."""
    return '"' + re.sub(r'["`\\]|\$(?![A-Za-z_]|\{\w+\})', r"\\\g<0>", text) + '"'


def _required(entry: Entry) -> str:
    if not entry.text():
        raise entry.error("is missing")
    return entry.text()
