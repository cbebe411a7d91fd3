"""The sbatch script that a run comes to."""

import re
import shlex
import time
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from stoker.errors import StokerError
from stoker.options.command import Use
from stoker.options.job import SBATCH, JobOptions
from stoker.options.job.rules import settle
from stoker.runs.names import checked_flag
from stoker.spelling import quoted
from stoker.training.programs import as_words, calls_srun, interpreter_of, program_of
from stoker.training.spec import RunSpec

# Options of sbatch that make no sense for a run, each with what to do instead.
NOT_FOR_RUNS = {
    "--wrap": "give the command itself",
    "--array": "use `stoker sweep`",
    "--wait": "a run is followed unless it is detached",
    "--test-only": "use --dry-run",
    "--chdir": "a run works in a copy of its folder; change to that folder first",
    "--nodefile": "list the nodes with --nodelist",
    "--export-file": "name the variables with --export",
    "--propagate": "use ulimit in the command",
}
_REPEATABLE = frozenset({"--volume", "--flag"})
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLAIN = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
_PLACES_FLAGS = re.compile(r"\$\{?[@*]")
_QUOTED_OR_ELSE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)|\$\{[^{}]*\}|\|\|""", re.DOTALL)
# Words added to such a line would go to the end of a pipe, into a comment, or after a block or a here-document.
_CLOSED_LINE = re.compile(r"\||(?:^|\s)#|[;&)}]$|(?:^|;)\s*(?:fi|done|esac)\b|^[A-Z]+$")
_NO_PLACE_FOR_FLAGS = 'it is not clear which part of the command takes the flags; put "$@" where they belong'


def render(spec: RunSpec) -> str:
    """sbatch runs it to the same effect from the run's folder. The flags are added to its arguments."""
    uses = uses_of(spec)
    request = _options(uses).request
    is_parallel = max(request.max_nodes, request.tasks, request.tasks_per_node, request.tasks_per_gpu) > 1
    if is_parallel and not request.rendezvous:
        uses.append(Use(SBATCH.by_name["--rendezvous"], ""))
    # An image need not have bash.
    shell = "sh" if request.container_image or request.container_bundle else "bash"
    lines = [f"#!/bin/{shell}", *map(_directive, uses), "", *exports_of(spec.environment)]
    if spec.flags:
        arguments = " ".join(_quoted(f"--{name}={value}") for name, value in spec.flags.items())
        lines.append(f'# "$@" holds the flags: {arguments}')
    return "\n".join([*lines, _body(spec, shell, is_parallel and not spec.calls_srun), ""])


def uses_of(spec: RunSpec) -> list[Use]:
    given, operands = SBATCH.scan(spec.options)
    if operands:
        raise StokerError(f"{quoted(operands[0])} is not an option of sbatch; write one as in --mem=8G")
    for use in given:
        if advice := NOT_FOR_RUNS.get(use.option.name):
            raise StokerError(f"{use.option.name} is not for a training run: {advice}")
        if use.option.name in ("--nodelist", "--exclude") and "/" in use.value:
            raise StokerError(f"a training run reads no file of nodes; list them in {use.option.name}")
    beaten = {use.option.name for use in given} - _REPEATABLE
    return [*(Use(SBATCH.by_name[name], value) for name, value in _fields(spec) if name not in beaten), *given]


def _options(uses: list[Use]) -> JobOptions:
    options = JobOptions(time.time(), uses=list(uses))
    try:
        SBATCH.apply(options, uses)
    except StokerError as error:
        # sbatch's own 255 is for the sake of scripts written for Slurm.
        raise StokerError(str(error)) from None
    settle(options)
    return options


def exports_of(variables: Mapping[str, str]) -> list[str]:
    for name in variables:
        if not _VARIABLE.fullmatch(name):
            raise StokerError(f"{quoted(name)} is not a variable's name; use letters, digits and underscores")
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def _fields(spec: RunSpec) -> Iterator[tuple[str, str]]:
    single = {
        "--job-name": spec.name or PurePath(program_of(spec)).name,
        "--nodes": "" if spec.nodes is None else str(spec.nodes),
        "--container-image": spec.image,
        "--machine": spec.machine,
        "--workspace": spec.workspace,
        "--experiment": spec.experiment,
        "--retain": spec.retention,
    }
    yield from ((name, value) for name, value in single.items() if value)
    yield "--snapshot", ""
    yield from (("--volume", volume) for volume in spec.volumes)
    yield from (("--setup", line) for line in (spec.setup.strip().split("\n") if spec.setup.strip() else ()))
    yield from (("--flag", f"{checked_flag(name, value).name}={value}") for name, value in spec.flags.items())


def _directive(use: Use) -> str:
    option = use.option
    is_own = option.help.endswith("(Stoker's own)") or not use.value.isprintable()
    value = f"={_quoted(use.value)}" if use.value or option.needs_value else ""
    return f"#{'STOKER' if is_own else 'SBATCH'} {option.name}{value}"


def _quoted(text: str) -> str:
    """As a directive is read, where a backslash escapes even between single quotes."""
    if text and _PLAIN.fullmatch(text):
        return text
    if text.isprintable():
        quote = '"' if "'" in text else "'"
        return quote + re.sub(rf"[\\{quote}]", r"\\\g<0>", text) + quote
    escaped = (c if (c.isprintable() and c not in "\\'") or ord(c) > 0xFFFF else f"\\u{ord(c):04x}" for c in text)
    return f"$'{''.join(escaped)}'"


def _body(spec: RunSpec, shell: str, is_parallel: bool) -> str:
    words = as_words(spec.command)
    if words == ():
        raise StokerError("there is nothing to run; name a program, as in `stoker train train.py`")
    if words is None:
        text = _shell_text(str(spec.command).strip(), has_flags=bool(spec.flags or spec.tuning))
        if not is_parallel or calls_srun(text):
            return f"set -e\n{text}"
        words = (shell, "-ec", text, shell)
    elif interpreter := interpreter_of(words[0]):
        words = (interpreter, *words)
    # What --export has kept from the job is gone already, and what the script has set must reach the tasks.
    launcher = ("srun", "--export=ALL", "--kill-on-bad-exit") if is_parallel and words[0] != "srun" else ()
    return f'exec {shlex.join([*launcher, *words])} "$@"'


def _shell_text(text: str, has_flags: bool) -> str:
    first = text.split()[0]
    if _PLAIN.fullmatch(first) and "=" not in first and (interpreter := interpreter_of(first)):
        text = f"{interpreter} {text}"
    if _PLACES_FLAGS.search(text):
        return text
    if not _CLOSED_LINE.search(_QUOTED_OR_ELSE.sub("x", text).rpartition("\n")[2]):
        return f'{text} "$@"'
    if has_flags:
        raise StokerError(_NO_PLACE_FOR_FLAGS)
    # A rerun may yet be given some.
    return f"[ $# = 0 ] || {{ echo '{_NO_PLACE_FOR_FLAGS}' >&2; exit 2; }}\n{text}"
