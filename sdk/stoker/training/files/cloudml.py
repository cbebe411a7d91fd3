"""Cloud ML's cloudml.yml, translated."""

import math
import re
import shlex
from dataclasses import replace

from stoker.runs.names import checked_flag
from stoker.training.files.entries import Entry
from stoker.training.spec import RunSpec
from stoker.tuning.plan import Tuning
from stoker.tuning.space import Choice, Dimension, Range

# The machine type of each tier, and how many workers it has beside the master.
_TIERS = {
    "BASIC": ("standard", 0),
    "BASIC_GPU": ("standard_gpu", 0),
    "BASIC_TPU": ("standard", 0),
    "STANDARD_1": ("complex_model_s", 4),
    "PREMIUM_1": ("complex_model_m", 19),
    "CUSTOM": ("", 0),
}
_SAMPLERS = {"ALGORITHM_UNSPECIFIED": "tpe", "GRID_SEARCH": "grid", "RANDOM_SEARCH": "random"}
_SCALES = ("UNIT_LINEAR_SCALE", "UNIT_LOG_SCALE", "UNIT_REVERSE_LOG_SCALE", "NONE")
_DEFAULT_METRIC = "training/hptuning/metric"


def recognises(root: Entry) -> bool:
    return any(root.has(key) for key in ("trainingInput", "customCommands", "gcloud", "cloudml"))


def translate(root: Entry, notes: list[str]) -> tuple[RunSpec, tuple[str, ...]]:
    """The run, and the arguments for its program, which the file need not name."""
    given = root["trainingInput"]
    module = given["pythonModule"].text()
    arguments = [item.written() for item in given["args"].items()]
    if given["jobDir"]:
        notes.append(given["jobDir"].remark("becomes --job-dir=job-dir, a folder that is collected with the run"))
        arguments.append("--job-dir=job-dir")
    if version := given["runtimeVersion"]:
        advice = f"for that TensorFlow, put tensorflow=={version.text()}.* in requirements.txt or give --image"
        notes.append(version.remark(f"has no meaning here; {advice}"))
    commands = [
        shlex.join(word.written() for word in item.items()) if item.is_list else item.text()
        for item in root["customCommands"].items()
    ]
    spec = replace(
        _machines(given, notes),
        command=("python3", "-m", module) if module else (),
        name=root["jobId"].text() or module,
        setup="\n".join(commands),
        tuning=_tuning(given["hyperparameters"], notes),
    )
    return spec, tuple(arguments)


def _machines(given: Entry, notes: list[str]) -> RunSpec:
    tier = given["scaleTier"]
    machine, workers = _TIERS[name := tier.choice(*_TIERS)] if tier else ("", 0)
    if tier and name == "BASIC_TPU":
        notes.append(tier.remark("asks for a TPU, which has no meaning here; choose a machine with --machine"))
    if workers:
        notes.append(tier.remark(f"becomes {workers + 1} nodes and no parameter servers; --nodes changes that"))
    machine = given["masterType"].for_option("--machine") or machine
    workers = given["workerCount"].count(least=0) or workers
    if (other := given["workerType"]) and other.text().lower() != machine.lower():
        notes.append(other.remark("has no meaning here: every node of a run has the master's type"))
    if given["parameterServerCount"].count(least=0):
        notes.append(given["parameterServerCount"].remark("has no meaning here: every node is a worker"))
    options = []
    if gpus := given["masterConfig"]["acceleratorConfig"]["count"].count(least=0):
        options.append(f"--gpus-per-node={gpus}")
    if limit := given["scheduling"]["maxRunningTime"]:
        if not (seconds := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)s?", limit.text(), re.IGNORECASE)):
            raise limit.error("must be a number of seconds, as in 7200s")
        options.append(f"--time={math.ceil(float(seconds[1]) / 60)}")
    return RunSpec(
        machine=machine,
        nodes=workers + 1 if workers else None,
        image=given["masterConfig"]["imageUri"].for_option("--container-image"),
        options=tuple(options),
    )


def _tuning(section: Entry, notes: list[str]) -> Tuning | None:
    if not section:
        return None
    space: dict[str, Dimension] = {}
    for parameter in section["params"].items():
        name = parameter["parameterName"]
        with name.blamed():
            flag = checked_flag(name.text().removeprefix("--"), "").name
        if flag in space:
            raise name.error(f"names {flag} a second time; take one out")
        space[flag] = _dimension(parameter, notes)
    metric = section["hyperparameterMetricTag"].text() or _DEFAULT_METRIC
    maximize = section["goal"].choice("MAXIMIZE", "MINIMIZE", "GOAL_TYPE_UNSPECIFIED") != "MINIMIZE"
    trials, parallel = section["maxTrials"].count() or 1, section["maxParallelTrials"].count() or 1
    sampler = _SAMPLERS[section["algorithm"].choice(*_SAMPLERS)]
    early_stopping = section["enableTrialEarlyStopping"].truth(default=False)
    with section.blamed():
        return Tuning(metric, maximize, space, trials, parallel, sampler, early_stopping=early_stopping)


def _dimension(parameter: Entry, notes: list[str]) -> Dimension:
    if not parameter["type"]:
        raise parameter.error("needs a type: DOUBLE, INTEGER, DISCRETE or CATEGORICAL")
    kind = parameter["type"].choice("DOUBLE", "INTEGER", "DISCRETE", "CATEGORICAL")
    if kind in ("DISCRETE", "CATEGORICAL"):
        listed = parameter[f"{kind.lower()}Values"]
        values = tuple(item.written() for item in listed.items())
        with listed.blamed():
            return Choice(values)
    low, high = parameter["minValue"].number(), parameter["maxValue"].number()
    scale = parameter["scaleType"].choice(*_SCALES)
    if scale == "UNIT_REVERSE_LOG_SCALE":
        notes.append(parameter["scaleType"].remark(f"{scale} has no meaning here; the range is searched evenly"))
    if low == high:
        return Choice((str(int(low)) if kind == "INTEGER" else parameter["minValue"].text(),))
    with parameter.blamed():
        return Range(low, high, log=scale == "UNIT_LOG_SCALE", integer=kind == "INTEGER")
