"""The program that a command names: where it is in the folder, and what runs it."""

import codecs
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path, PurePath

from stoker.artifacts.selection import IGNORE_FILE, Selection
from stoker.errors import StokerError
from stoker.spelling import nearest, quoted
from stoker.text import decode
from stoker.training.spec import RunSpec

_INTERPRETERS = {".py": "python3", ".r": "Rscript", ".sh": "bash", ".bash": "bash"}
_HEAD_BYTES = 64 << 10
# A line in which the shell would find nothing but words.
_PLAIN_LINE = re.compile(r"""(?:[\w@%+=:,./ -]|'[^'\n]*'|"[^"$`\\\n]*")*""")
_OF_THE_SHELL = ("exec", "exit", "eval", "source", ".", "cd", "time")
_DIRECTIVE = re.compile(rb"^#(?:SBATCH|STOKER)\s", re.MULTILINE)
_SRUN = re.compile(r"^(?:[^#\n]*[\s;&|(])?srun\s", re.MULTILINE)
_SHELL_LINE = re.compile(rb"#!.*sh\b")


def as_words(command: tuple[str, ...] | str) -> tuple[str, ...] | None:
    """None if the command needs a shell."""
    if not isinstance(command, str):
        return tuple(command)
    if not _PLAIN_LINE.fullmatch(command.strip()):
        return None
    words = tuple(shlex.split(command))
    return None if words and ("=" in words[0] or words[0] in _OF_THE_SHELL) else words


def interpreter_of(program: str) -> str:
    return _INTERPRETERS.get(PurePath(program).suffix.lower(), "")


def program_of(spec: RunSpec) -> str:
    """The script that the command runs, or else its first word."""
    words = as_words(spec.command) or str(spec.command).split()
    return next(filter(interpreter_of, words), words[0] if words else "")


def calls_srun(shell_text: str) -> bool:
    return bool(_SRUN.search(shell_text))


def located(spec: RunSpec, folder: Path) -> tuple[RunSpec, list[str]]:
    """The same run, with a command that works in a copy of the folder; and what there is to say about it."""
    if script := _inside(program_of(spec), folder):
        head = _head(folder / script)
        is_shell = interpreter_of(script) == "bash" or bool(_SHELL_LINE.match(head))
        spec = replace(spec, calls_srun=is_shell and calls_srun(decode(head)))
    if not (words := as_words(spec.command)):
        return spec, []
    program, *arguments = words
    path = _inside(program, folder)
    if not path:
        if interpreter_of(program) and not os.path.isabs(program):
            raise _missing(program, folder)
        shared = [f"{program} is not in the snapshot, so the node must have it"] if interpreter_of(program) else []
        # The script in `python /home/me/project/train.py` is meant to come from the copy too.
        scripts = {word: _inside(word, folder) for word in arguments if interpreter_of(word) and os.path.isabs(word)}
        return replace(spec, command=(program, *(scripts.get(word) or word for word in arguments))), shared
    head, notes = _head(folder / path), []
    if _DIRECTIVE.search(head):
        notes.append(f"the #SBATCH lines of {path} are not read; give them as options, or use `sbatch --snapshot`")
    return replace(spec, command=(*_launcher(path, head), *arguments), name=spec.name or PurePath(path).name), notes


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _inside(program: str, folder: Path) -> str:
    """Its path in the snapshot; empty if it will not be there."""
    path = _below(program, folder)
    return path if path and Selection(folder.resolve()).has(path) else ""


def _below(program: str, folder: Path) -> str:
    """Its path from the folder; empty unless it is a file there."""
    whole = Path(os.path.normpath(folder / program))
    if not os.path.isfile(whole):
        return ""
    for root in (folder, folder.resolve()):
        if whole.is_relative_to(root):
            return str(whole.relative_to(root))
    return ""


def _launcher(path: str, head: bytes) -> list[str]:
    """Python and R come from the job's PATH, since a first line often names an interpreter of the submitter's."""
    path = f"./{path}" if path.startswith("-") or not interpreter_of(path) else path
    first = decode(head.removeprefix(codecs.BOM_UTF8).partition(b"\n")[0])
    named = first[2:].split() if first.startswith("#!") else []
    usual = interpreter_of(path)
    if usual not in ("", "bash") or not (interpreter := named or usual.split()):
        return [path]
    if any(word.endswith("sh") for word in interpreter) and (b"\r\n" in head or head.startswith(codecs.BOM_UTF8)):
        # No shell reads a script as Windows saves it.
        clean = r"""sed '1s/^\xef\xbb\xbf//; s/\r$//' "$0" """.strip()
        return ["sh", "-c", f'exec {shlex.join(interpreter)} -c "$({clean})" "$0" "$@"', path]
    return [*interpreter, path]


def _missing(program: str, folder: Path) -> StokerError:
    if _below(program, folder):
        return StokerError(
            f"{quoted(program)} is left out of the snapshot, as by .gitignore; "
            f"name it, and any ignored folder that holds it, after a ! in {IGNORE_FILE}"
        )
    if os.path.isfile(folder / program):
        return StokerError(f"{quoted(program)} is outside the folder that is sent; run this from one that holds it")
    parent = (folder / program).parent
    guess = nearest(PurePath(program).name, os.listdir(parent) if os.path.isdir(parent) else ())
    advice = f"did you mean {PurePath(program).with_name(guess)}?" if guess else "run this from the program's folder"
    return StokerError(f"there is no {quoted(program)} in {folder}; {advice}")
