"""What the form for a new job holds, and the sbatch command that it stands for."""

import os
import pwd
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from stoker.errors import StokerError
from stoker.options import Answer
from stoker.options.command import Use
from stoker.options.job import SBATCH, JobOptions
from stoker.script import clean
from stoker.spelling import quoted
from stoker.text import decode, encode
from stoker.times import format_clock, parse_period
from stoker_protos.job_pb2 import Inheritance

# The fields that each stand for one option. One that is left empty leaves the matter to the script.
OPTIONS = {
    "name": "--job-name",
    "image": "--container-image",
    "volumes": "--volume",
    "nodes": "--nodes",
    "machine": "--machine",
    "time": "--time",
    "retention": "--retain",
    "folder": "--chdir",
}
FIELDS = (*OPTIONS, "options", "script")


class FormErrors(Exception):
    def __init__(self, by_field: dict[str, str]) -> None:
        super().__init__(by_field)
        self.by_field = by_field


@dataclass
class Draft:
    values: dict[str, str] = field(default_factory=lambda: dict.fromkeys(FIELDS, ""))
    # A clone's: the variables and arguments of its original, and what the user should know about it.
    inheritance: Inheritance | None = None
    notes: list[str] = field(default_factory=list)

    def words(self, name: str) -> list[str]:
        """What one field adds to the command line."""
        value = self.values[name].strip()
        if name == "options":
            try:
                return shlex.split(value)
            except ValueError as error:
                raise StokerError(f"{error}: write these as in a shell") from None
        if name == "time" and re.fullmatch(r"\d+[a-zA-Z].*", value):
            # sbatch takes no units there, though it does in the retention period beside it.
            value = format_clock(parse_period(value))
        items = [line.strip() for line in value.splitlines()] if name == "volumes" else [value]
        return [f"{OPTIONS[name]}={item}" for item in items if item]

    def script(self) -> bytes:
        text = self.values["script"].lstrip("\ufeff\r\n")
        if not text.strip():
            raise StokerError("say what the job is to run, as in: python train.py")
        if not text.startswith("#!"):
            # Many images have no bash.
            text = f"#!/bin/{'sh' if self.values['image'].strip() else 'bash'}\n{text}"
        return clean(encode(text.rstrip("\n") + "\n"))

    def command_line(self, options: JobOptions) -> list[Use]:
        """Each field is tried by itself on `options`, so that an error can be shown beside it."""
        uses, errors = [], {}
        for name in (*OPTIONS, "options"):
            try:
                scanned, operands = SBATCH.scan(self.words(name))
                if operands:
                    raise StokerError(f"{quoted(operands[0])} is no option: write them as in --partition=debug")
                SBATCH.apply(options, scanned)
                uses += scanned
            except StokerError as error:
                errors[name] = str(error)
            except Answer:
                errors[name] = "run sbatch --help in a shell to see the options"
        if errors:
            raise FormErrors(errors)
        return uses

    def command(self) -> str:
        """To be pasted into a shell."""
        script, end = decode(self.script()), "END"
        while re.search(f"^{end}$", script, re.MULTILINE):
            end += "_"
        words = [_quoted(word) for name in (*OPTIONS, "options") for word in self.words(name)]
        if self.inheritance and self.inheritance.arguments:
            words.append(shlex.join(["/dev/stdin", *map(decode, self.inheritance.arguments)]))
        return " \\\n  ".join(["sbatch", *words]) + f" <<'{end}'\n{script}{end}"


def usual_folder(user: str) -> str:
    """Where a console was started, for the user who started it. For others their home, if this machine knows it."""
    with suppress(KeyError, OSError):
        account = pwd.getpwnam(user)
        is_own = account.pw_uid == os.geteuid() and os.getcwd() != "/" and os.access(".", os.W_OK)
        return os.getcwd() if is_own else account.pw_dir
    return ""


def _quoted(word: str) -> str:
    name, equals, value = word.partition("=")
    return f"{name}={shlex.quote(value)}" if equals and re.fullmatch(r"--[\w-]+", name) else shlex.quote(word)
