"""Stoker's own job file. docs/job.schema.json describes the same keys."""

from stoker.options.job import SBATCH
from stoker.runs.names import checked_flag
from stoker.spelling import nearest, quoted
from stoker.training.files.entries import Entry
from stoker.training.script import exports_of, uses_of
from stoker.training.spec import RunSpec
from stoker.tuning.plan import SAMPLERS, Tuning
from stoker.tuning.space import Choice, Dimension, parse_dimension

VERSION = 1
KEYS = (
    *("$schema", "version", "name", "workspace", "experiment", "command", "flags", "environment", "setup"),
    *("machine", "nodes", "image", "volumes", "retention", "options", "tuning"),
)
TUNING_KEYS = ("maximize", "minimize", "flags", "trials", "parallel", "sampler", "seed", "early_stopping")


def read(root: Entry) -> RunSpec:
    if (root["version"].count() or VERSION) > VERSION:
        raise root["version"].error(f"is newer than the {VERSION} that this Stoker reads; upgrade it")
    _allow_only(root, KEYS)
    command, tuning = root["command"], _tuning(root["tuning"])
    flags = _flags(root["flags"])
    return RunSpec(
        command=tuple(item.written() for item in command.items()) if command.is_list else command.text(),
        flags={name: value for name, value in flags.items() if not (tuning and name in tuning.space)},
        name=root["name"].text(),
        workspace=root["workspace"].for_option("--workspace"),
        experiment=root["experiment"].for_option("--experiment"),
        machine=root["machine"].for_option("--machine"),
        nodes=root["nodes"].count(),
        image=root["image"].for_option("--container-image"),
        volumes=tuple(item.for_option("--volume") for item in root["volumes"].items()),
        setup="\n".join(item.text() for item in root["setup"].items()),
        retention=root["retention"].for_option("--retain"),
        environment=_environment(root["environment"]),
        options=tuple(word for name, entry in root["options"].members().items() for word in _option(name, entry)),
        tuning=tuning,
    )


def _allow_only(section: Entry, keys: tuple[str, ...]) -> None:
    for key in keys:
        section[key]
    for entry, guess in section.unread():
        name = entry.path.rpartition(".")[2]
        if keys is KEYS and f"--{_option_name(name)}" in SBATCH.by_name and not guess:
            raise entry.error("is an option of sbatch; put it under `options:`")
        guess = guess or nearest(name, keys)
        raise entry.error(f"is an unknown key; {f'did you mean {guess}?' if guess else 'use ' + ', '.join(keys)}")


def _flags(section: Entry) -> dict[str, str]:
    flags = {}
    for name, entry in section.members().items():
        if entry.is_list:
            raise entry.error("is a list; put it in quotes, or under `tuning: flags:` to try each value")
        value = entry.written()
        with entry.blamed():
            flags[checked_flag(name.removeprefix("--"), value).name] = value
    return flags


def _environment(section: Entry) -> dict[str, str]:
    variables = {}
    for name, entry in section.members().items():
        variables[name] = entry.written()
        with entry.blamed():
            exports_of({name: ""})
    return variables


def _option_name(key: str) -> str:
    return key.lower().replace("_", "-").lstrip("-")


def _option(key: str, entry: Entry) -> list[str]:
    if not (option := SBATCH.by_name.get(f"--{_option_name(key)}")):
        guess = nearest(key, (name[2:] for name in SBATCH.by_name if name.startswith("--")))
        raise entry.error(f"is no option of sbatch; {f'did you mean {guess}?' if guess else 'see sbatch --help'}")
    is_switch = not option.placeholder or (not option.needs_value and entry.text().lower() in ("", "true", "false"))
    if is_switch:
        words = [option.name] if entry.truth(default=True) else []
    else:
        words = [f"{option.name}={item.for_option(option.name)}" for item in entry.items()]
    with entry.blamed():
        uses_of(RunSpec(options=tuple(words)))
    return words


def _tuning(section: Entry) -> Tuning | None:
    if not section:
        return None
    _allow_only(section, TUNING_KEYS)
    maximize, minimize = section["maximize"].text(), section["minimize"].text()
    if bool(maximize) == bool(minimize):
        raise section.error("needs one of maximize and minimize, as in `maximize: val_accuracy`")
    space = {name.removeprefix("--"): dimension for name, dimension in _space(section["flags"]).items()}
    if not space:
        raise section.error("needs `flags:` of its own, as in `lr: log(1e-4,1e-1)` or `units: [64, 128]`")
    trials, parallel, seed = section["trials"].count(), section["parallel"].count(), section["seed"].count(least=0)
    sampler, early_stopping = section["sampler"].choice(*SAMPLERS), section["early_stopping"].truth(default=True)
    with section.blamed():
        return Tuning(maximize or minimize, bool(maximize), space, trials, parallel or 1, sampler, seed, early_stopping)


def _space(section: Entry) -> dict[str, Dimension]:
    space: dict[str, Dimension] = {}
    for name, entry in section.members().items():
        values = tuple(item.written() for item in entry.items())
        if not entry.is_list and values and values[0].count("(") > values[0].count(")"):
            raise entry.error(f"is cut off at {quoted(values[0])}; between braces, put a range in quotes")
        with entry.blamed():
            checked_flag(name.removeprefix("--"), "")
            parsed = Choice(values) if entry.is_list or not values else parse_dimension(values[0])
            space[name] = Choice((parsed,)) if isinstance(parsed, str) else parsed
    return space
