"""Submitting a batch script."""

import os
import subprocess

from stoker.api.job import Job
from stoker.api.words import OptionValue, Value, option_words, text_of
from stoker.client import find_layout
from stoker.errors import StokerError, Unavailable
from stoker.text import decode, encode

# With these, sbatch prints no id.
_NOT_HERE = {"wait": "call wait() on the job", "test_only": "run sbatch itself", "quiet": "nothing is printed"}


def submit(script: str | os.PathLike[str] | None = None, *arguments: Value, **options: OptionValue) -> Job:
    """Queue a script, exactly as `sbatch` would.

    Args:
        script: Its path, or else its text, which begins with `#!`. Leave it out with `wrap="COMMAND"`.
        arguments: For the script.
        options: Those of `sbatch`, with underscores for dashes: `gpus=1`, `time="2:00:00"`, `snapshot=True`.
    """
    for name, advice in _NOT_HERE.items():
        if options.get(name):
            raise StokerError(f"submit() takes no {name}: {advice}")
    if script is None and not options.get("wrap"):
        raise StokerError("there is nothing to submit; give a script's path, its text, or wrap='COMMAND'")
    text = script.lstrip("\ufeff \t\r\n") if isinstance(script, str) and "\n" in script else ""
    # sbatch takes arguments only after a script's path.
    path = ("/dev/stdin" if arguments else None) if text else script
    operands = [text_of(word) for word in (() if path is None else (path, *arguments))]

    # The cluster's own sbatch, so that there is one reading of every option, variable and directive.
    layout = find_layout(os.environ)
    command = [str(layout.bin / "sbatch"), "--parsable", *option_words(options), "--", *operands]
    try:
        result = subprocess.run(command, input=encode(text), capture_output=True)
    except FileNotFoundError:
        raise Unavailable(f"there is no cluster in {layout.root}: start one with `stoker up`, or log in") from None
    except (OSError, ValueError) as error:
        raise StokerError(f"cannot run sbatch: {error}") from None
    # With #SBATCH --wait, its status is the job's.
    if (printed := result.stdout.strip()).isdigit():
        return Job(int(printed))
    complaint = decode(result.stderr).strip().rpartition("sbatch: error: ")[2]
    raise StokerError(complaint or "sbatch printed no job id; take --quiet out of the script")
