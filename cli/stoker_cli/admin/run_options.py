"""The command line of `stoker train` and `stoker sweep`: a program, their own options, and all of sbatch's."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from stoker.errors import StokerError
from stoker.options.command import Answer, Use
from stoker.options.help import help_text
from stoker.options.job import SBATCH
from stoker.options.option import Option
from stoker.runs.names import parse_flag
from stoker.spelling import nearest, quoted
from stoker.text import encode
from stoker.training import files
from stoker.training.programs import located
from stoker.training.script import render
from stoker.training.spec import RunSpec
from stoker_cli.admin.messages import note


def own_option(spelling: str, help: str) -> Option:
    """One that `read_run` hands back as it was typed."""
    return Option(spelling, help, lambda settings, value: None)


_OWN = [
    own_option("--flag=NAME=VALUE", "Give the program --NAME=VALUE, and record it; may be repeated"),
    own_option("--config=FILE", "A job file in YAML or JSON, a Batch AI job.json or a cloudml.yml"),
    own_option("--no-config", "Pass over a cloudml.yml in the folder"),
    own_option("--image=IMAGE", "The same as --container-image"),
    own_option("--env=NAME=VALUE", "Set this variable for the program; may be repeated"),
    own_option("--detach", "Return once it is queued"),
    own_option("--parsable", "Print the job's id alone, and return"),
    own_option("--dry-run", "Print the equal sbatch script, and submit nothing"),
    own_option("-h --help", "Print the options and what they do"),
]
_CHIEF = (
    *("--machine", "--workspace", "--experiment", "--job-name", "--nodes", "--gpus", "--cpus-per-task", "--mem"),
    *("--time", "--partition", "--volume", "--setup", "--retain", "--export"),
)
# Those that --help lists and the shell offers.
SHOWN = [*_OWN, *(SBATCH.by_name[name] for name in _CHIEF)]
_EPILOGUE = "Most of sbatch's other options work too. What follows -- goes to the program as it is."


@dataclass(frozen=True)
class Asked:
    # The job file's, with the command line laid over it.
    spec: RunSpec
    folder: Path
    # Those of its flags that the command line gave.
    typed_flags: Mapping[str, str]
    detach: bool
    dry_run: bool
    parsable: bool
    # The values of the command's extra options, by name. That of a switch is empty.
    extra: Mapping[str, str]


class _Verbatim(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["words"] = args
        return []


def verbatim(function: Callable[[list[str]], int]) -> typer.Typer:
    """A subcommand that reads its words itself, by sbatch's rules, and returns its exit status."""
    app = typer.Typer(cls=_Verbatim, help=function.__doc__)

    @app.callback(invoke_without_command=True)
    def run(context: typer.Context) -> None:
        try:
            raise typer.Exit(function(context.meta["words"]))
        except Answer as answer:
            sys.stdout.write(answer.text)

    return app


def read_run(words: Sequence[str], name: str, summary: str, extra: Sequence[Option] = ()) -> Asked:
    own = [*extra, *_OWN]
    uses, command = _scan(words, name, own)
    typed = {use.option.name: use.value for use in uses if use.option in own}
    if "--help" in typed:
        synopsis = f"{name} [PROGRAM] [OPTION...] [-- ARGUMENT...]"
        raise Answer(help_text(synopsis, summary, [*extra, *SHOWN], _EPILOGUE))
    if "--config" not in typed and len(command) == 1 and command[0].lower().endswith(files.SUFFIXES):
        typed["--config"] = command.pop()
    folder = Path.cwd()
    spec = _overlaid(_job_file(typed, folder), command, uses, own)
    flags = {flag.name: flag.value for flag in map(parse_flag, _values(uses, "--flag"))}
    return Asked(
        spec=replace(spec, flags={**spec.flags, **flags}),
        folder=folder,
        typed_flags=flags,
        detach="--detach" in typed or "--parsable" in typed,
        dry_run="--dry-run" in typed,
        parsable="--parsable" in typed,
        extra={option.name: typed[option.name] for option in extra if option.name in typed},
    )


def print_script(asked: Asked) -> None:
    """For --dry-run, which is also of use away from the program's folder."""
    try:
        spec, remarks = located(asked.spec, asked.folder)
    except StokerError as error:
        spec, remarks = asked.spec, [f"warning: {error}"]
    sys.stdout.buffer.write(encode(render(spec)))
    for remark in remarks:
        note(remark)


def _scan(words: Sequence[str], name: str, own: list[Option]) -> tuple[list[Use], list[str]]:
    taken = {spelling for option in own for spelling in option.names}
    inherited = [option for option in SBATCH.declared if taken.isdisjoint(option.names)]
    command = replace(SBATCH, name=name, declared=[*own, *inherited], runs_program=False, exit_status=1)
    known = {spelling for option in command.declared for spelling in option.names}
    uses: list[Use] = []
    operands = []
    rest = iter(words)
    for word in rest:
        spelling = word.partition("=")[0]
        if word == "--":
            break
        if not word.startswith("-") or word == "-":
            operands.append(word)
        elif word.startswith("--") and spelling not in known:
            # No abbreviations: a program's --batch or --data must not be taken for an option of sbatch's.
            guess = nearest(spelling[2:], (n[2:] for n in (*taken, *_CHIEF) if n.startswith("--")))
            advice = f"did you mean --{guess}? If it is the program's, write" if guess else "for the program, write"
            raise StokerError(f"unrecognized option {quoted(spelling)}; {advice} --flag {spelling[2:66]}=VALUE")
        else:
            uses += command.scan_option(word, rest)
    return uses, [*operands, *rest]


def _job_file(typed: Mapping[str, str], folder: Path) -> files.JobFile:
    usual = [name for name in files.USUAL_NAMES if (folder / name).is_file() and "--no-config" not in typed]
    if "--config" in typed:
        path = typed["--config"]
    elif usual:
        note(f"reading {(path := usual[0])} from this folder; --no-config passes over it")
    else:
        return files.JobFile(RunSpec())
    loaded = files.load(Path(path), folder)
    for remark in loaded.notes:
        note(remark)
    return loaded


def _overlaid(file: files.JobFile, command: list[str], uses: list[Use], own: list[Option]) -> RunSpec:
    spec = file.running(tuple(command))
    if len(command) == 1 and " " in command[0] and not Path(command[0]).exists():
        spec = replace(spec, command=command[0])
    environment = dict(spec.environment)
    for text in _values(uses, "--env"):
        variable, equals, value = text.partition("=")
        if not equals:
            raise StokerError(f"{quoted(text)} has no value; write it as in --env NCCL_DEBUG=INFO")
        environment[variable] = value
    options = [f"--container-image={image}" for image in _values(uses, "--image")]
    for use in uses:
        if use.option not in own:
            options.append(use.option.name + (f"={use.value}" if use.value or use.option.needs_value else ""))
    return replace(spec, environment=environment, options=(*spec.options, *options))


def _values(uses: list[Use], name: str) -> list[str]:
    return [use.value for use in uses if use.option.name == name]
