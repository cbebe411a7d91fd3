"""The #SBATCH and #STOKER lines at the top of a script.

They are read as Slurm reads them: up to the first command, with quotes and backslashes but no
expansion, and as one command line. Beyond Slurm, what word processors and web pages make of dashes,
quotes and spaces is taken for what was typed, and $'...' holds any text, with \\uXXXX for a character.
"""

import re
from collections.abc import Container, Iterable, Iterator
from datetime import tzinfo

from stoker.errors import StokerError
from stoker.options import Answer
from stoker.options.command import Use
from stoker.options.job import SBATCH, JobOptions
from stoker.options.job.commands import NO_HETEROGENEOUS_JOBS
from stoker.options.job.rules import settle
from stoker.options.merge import overlay
from stoker.spelling import quoted
from stoker.text import decode
from stoker_protos.job_pb2 import JobRequest

MAX_DIRECTIVE_BYTES = 256 << 10
# Slurm passes over these in a directive.
COMMAND_LINE_ONLY = frozenset({"--wrap", "--help", "--usage", "--version"})
# Slurm checks only the value of these that wins, so a header may hold a placeholder such as --array=1-$N
# for the command line to override. Each is under the field of the request that it fills.
_CHECKED_LATE = {
    "array": "--array",
    "dependency": "--dependency",
    "constraint": "--constraint",
    "licenses": "--licenses",
    "nodelist": "--nodelist",
    "exclude": "--exclude",
    "gres_gpus": "--gres",
    "gres_shards": "--gres",
    "other_gres": "--gres",
    "gpus": "--gpus",
    "gpus_per_node": "--gpus-per-node",
    "gpus_per_task": "--gpus-per-task",
}

_COMMAND = re.compile(rb"^[ \t\r\f\v\xc2\xa0]*+[^#\n]", re.MULTILINE)
_DIRECTIVE = re.compile(rb"^#(?:SBATCH|STOKER\b)([^\n]*)", re.MULTILINE)

_PIECE = re.compile(
    r"""
      (?P<blank>[\s\u200b\ufeff]+)
    | (?P<comment>\#.*)
    | \$'(?P<exact>(?:\\u[0-9a-f]{4}|[^'\\])*+)'
    | "(?P<double>(?:\\.|[^"\\])*)"
    | '(?P<single>(?:\\.|[^'\\])*)'
    | ["\u201c-\u201e](?P<curly_double>[^"\u201c-\u201e]*+)["\u201c-\u201e]
    | ['\u2018-\u201a](?P<curly_single>[^'\u2018-\u201a]*+)['\u2018-\u201a]
    | (?P<unclosed>["'])
    | (?P<plain>\\.|\w+|.)
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(.?)")
# No NUL, and of the surrogates only those that stand for bytes that are not UTF-8.
_CODE_POINT = re.compile(r"\\u(dc[89a-f][0-9a-f]|(?!0000|d[89a-f])[0-9a-f]{4})")
_LONG_DASH = re.compile("[\u2010-\u2015\u2212]")
_NO_BREAK_SPACE = re.compile("[\xa0\u2007\u202f]")
# A long dash in one of these may well be meant.
_FREE_TEXT = frozenset(
    {"--job-name", "--comment", "--output", "--error", "--input", "--chdir", "--export", "--wrap", "--flag", "--setup"}
)
# Read as a comment, this # would leave a registry's name to be looked for on Docker Hub.
_CUT_IMAGE = re.compile(r"--container-image[= ](?:docker://)?[\w.@:-]{0,255}(?:\.[a-z]{2,}|:[0-9]{3,5}|localhost)#\w")


def with_directives(script: bytes, given: JobOptions) -> JobOptions:
    """All that sbatch is asked for: a clean script's directives, beneath the variables and the command line."""
    overridden = {use.option.name for use in given.uses}
    options = JobOptions(given.now, given.zone, uses=[*_in_force(script, overridden), *given.uses])
    _apply(options)
    return options


def job_request(script: bytes, overrides: JobRequest, now: float, zone: tzinfo) -> JobRequest:
    """What a clean script asks for, once `overrides` have beaten its directives."""
    overridden = {_CHECKED_LATE.get(field.name) for field, _ in overrides.ListFields()}
    options = JobOptions(now, zone, uses=_in_force(script, overridden))
    _apply(options)
    if (options.node_file and not overrides.nodelist) or (options.exclude_file and not overrides.exclude):
        raise StokerError("only sbatch can read a file of nodes that a directive names; list the nodes instead")
    return overlay(options.request, overrides)


def header_length(script: bytes) -> int:
    """Where the first command begins."""
    command = _COMMAND.search(script)
    return command.start() if command else len(script)


def read(script: bytes) -> list[Use]:
    """The options in a script's directives, each with its line. A value may stand on the line after its option."""
    uses: list[Use] = []
    numbered = iter([(number, word) for number, line in lines(script) for word in _split(line, number)])
    following = (word for _, word in numbered)
    for number, word in numbered:
        try:
            uses += [Use(use.option, _plain_value(use), line=number) for use in _scan(word, following)]
        except StokerError as error:
            raise StokerError(f"line {number}: {error}", exit_status=error.exit_status) from None
    return uses


def lines(script: bytes) -> Iterator[tuple[int, str]]:
    """The number of each directive's line, and what follows its #SBATCH."""
    number, counted_to, size = 1, 0, 0
    for match in _DIRECTIVE.finditer(script, 0, header_length(script)):
        number += script.count(b"\n", counted_to, match.start())
        counted_to = match.start()
        size += len(match[0])
        if size > MAX_DIRECTIVE_BYTES:
            raise StokerError(f"line {number}: the directives pass the limit of {MAX_DIRECTIVE_BYTES >> 10} KiB")
        yield number, decode(match[1])


def _in_force(script: bytes, overridden: Container[str | None]) -> list[Use]:
    uses = [use for use in read(script) if use.option.name not in COMMAND_LINE_ONLY]
    last = {use.option: use for use in uses if use.option.name not in overridden}
    return [use for use in uses if last.get(use.option) is use or use.option.name not in _CHECKED_LATE.values()]


def _apply(options: JobOptions) -> None:
    try:
        SBATCH.apply(options, options.uses)
    except Answer:
        raise StokerError("a directive asks for help, which belongs on the command line; take it out") from None
    settle(options)


def _scan(word: str, following: Iterator[str]) -> Iterable[Use]:
    if word in ("", "--"):
        return []
    if not word.isascii():
        word = _plain_option(word)
    if word.lower() in ("hetjob", "packjob", ":"):
        raise StokerError(NO_HETEROGENEOUS_JOBS)
    if not word.startswith("-") or word == "-":
        raise StokerError(
            f"Invalid directive found in batch script: {quoted(word)} is no option; "
            "quote a value that has spaces, leave none around =, and start a comment with #",
            exit_status=SBATCH.exit_status,
        )
    return SBATCH.scan_option(word, following)


def _plain_option(word: str) -> str:
    """A long dash may stand for one hyphen or for two; the name that follows tells which."""
    name, equals, value = word.partition("=")
    plain = _LONG_DASH.sub("-", name)
    bare = plain.lstrip("-")
    if plain == bare or name.startswith(f"-{bare[:1]}"):
        return word
    is_long = len(bare) > 1 and (plain.startswith("--") or equals or f"--{bare}" in SBATCH.by_name)
    return f"{'--' if is_long else '-'}{bare}{equals}{value}"


def _plain_value(use: Use) -> str:
    return use.value if use.value.isascii() or use.option.name in _FREE_TEXT else _LONG_DASH.sub("-", use.value)


def _split(line: str, number: int) -> list[str]:
    code, mark, comment = line.partition("#")
    if mark and _CUT_IMAGE.search(f"{code[-512:]}#{comment[:1]}"):
        raise StokerError(f"line {number}: # starts a comment in a directive; in an image's name, write \\# or /")
    if code.isascii() and '"' not in code and "'" not in code and "\\" not in code:
        return code.split()
    words: list[list[str]] = [[]]
    for piece in _PIECE.finditer(line):
        if piece.lastgroup == "unclosed":
            raise StokerError(f"line {number}: Unmatched `{piece[0]}`; close the quote, or put \\ before it")
        if piece.lastgroup in ("blank", "comment"):
            words.append([])
        elif piece.lastgroup == "exact":
            words[-1].append(_CODE_POINT.sub(lambda escape: chr(int(escape[1], 16)), piece["exact"]))
        else:
            words[-1].append(_ESCAPE.sub(r"\1", _NO_BREAK_SPACE.sub(" ", piece[piece.lastindex or 0])))
    return ["".join(pieces) for pieces in words if pieces]
