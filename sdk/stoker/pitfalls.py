"""What Slurm accepts in a script's header without a word, though it is seldom what the author meant."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from stoker import directives
from stoker.options import Support
from stoker.options.command import Use
from stoker.options.job import JobOptions
from stoker.spelling import quoted
from stoker.text import decode
from stoker_protos.job_pb2 import JobRequest

# Up to this, a size with no unit is likelier to mean gigabytes.
_FEW_MEGABYTES = 256
_MOST_LINES = 10_000
_ADDING_UP = frozenset({"--mail-type", "--container-mounts", "--container-env", "--volume"})

_LOOKS_LIKE_DIRECTIVE = re.compile(r"(\s*+)(#?[ \t!]*+[A-Za-z_]{3,8}):?\s+[-\u2010-\u2015]")
_CUT_BY_COMMENT = re.compile(r"""[^#"'\\]*[^#"'\\\s]#\S""")
_EXPANSION = re.compile(r"\$[\w{(]|`")
_UNIQUE_IN_ARRAY = re.compile(r"%[0-9]*[ajJ]")
_SHELL = re.compile(r"#!.*\b(?:ba|da|k|z)?sh\b")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.MULTILINE)


class Pitfall(NamedTuple):
    line: int
    text: str


def in_layout(script: bytes) -> list[Pitfall]:
    """Lines of a clean script that look like directives, and are not read as such or not read whole."""
    found = [
        Pitfall(number, "# starts a comment even inside a word, so the rest is dropped; quote the value")
        for number, text in directives.lines(script)
        if _CUT_BY_COMMENT.match(text)
    ]
    first_command = script.count(b"\n", 0, directives.header_length(script)) + 1
    for number, line in enumerate(decode(script).split("\n")[:_MOST_LINES], start=1):
        # From a second interpreter line on, the script is writing another script.
        if number > first_command and line.lstrip().startswith("#!/"):
            break
        if reason := _why_not_read(line, number, first_command):
            found.append(Pitfall(number, f"this line is ignored: {reason}"))
    return found


def in_options(script: bytes, options: JobOptions) -> list[Pitfall]:
    """Directives that are read, but do something else than they seem to."""
    uses = directives.read(script)
    last = {use.option: use for use in uses}
    found = [Pitfall(use.line, text) for use in uses for text in _surprises(use, last[use.option], options)]
    for use in last.values():
        if use.option.name == "--signal" and (text := _lost_signal(script, options.request.warning.batch_only)):
            found.append(Pitfall(use.line, text))
    return found


def _why_not_read(line: str, number: int, first_command: int) -> str:
    if not (match := _LOOKS_LIKE_DIRECTIVE.match(line)):
        return ""
    indent, marker = match.groups()
    if marker in ("#SBATCH", "#STOKER"):
        if number > first_command:
            return f"directives end at the first command, on line {first_command}; move it above that"
        return f"{marker} must be at the very start of its line" if indent else ""
    if marker in ("#PBS", "#BSUB", "#SLURM"):
        return f"{marker} lines are not read; write it as an #SBATCH line"
    word = marker.lstrip("# \t!")
    # Without its #, the lower-case word is the command itself.
    is_marker = marker.startswith("#") or word.isupper()
    if is_marker and number <= first_command and SequenceMatcher(None, word.upper(), "SBATCH").ratio() > 0.8:
        return f"a directive starts with exactly #SBATCH, not {quoted(marker)}"
    return ""


def _surprises(use: Use, last: Use, options: JobOptions) -> Iterator[str]:
    name, value = use.option.name, use.value
    if name in directives.COMMAND_LINE_ONLY:
        yield f"{name} is ignored in a directive; give it on the command line"
        return
    if use.option.support is Support.NO_EFFECT:
        yield f"{name} has no effect in Stoker. {use.option.help}"
    elif use.value != last.value and name not in _ADDING_UP:
        yield f"{name} is given again on line {last.line}, which wins"
    if use.option.needs_value and value.startswith("--"):
        yield f"{name} has no value of its own, so it takes {quoted(value)} as one"
    if _EXPANSION.search(value):
        yield f"no shell reads a directive, so {quoted(value)} stays as it is; give {name} on the command line"
    if value.startswith("~"):
        yield f"~ is not expanded in a directive, so {quoted(value)} names a folder called ~; write the full path"
    if name.startswith("--mem") and re.fullmatch("[0-9]{1,3}", value) and 0 < int(value) <= _FEW_MEGABYTES:
        yield f"{name}={value} means {value} MB; write {value}G for gigabytes, or {value}M to confirm it"
    if name in ("--output", "--error") and options.request.array and not _separates_tasks(value):
        yield f"all of the array's tasks write to one file; put %a or %j in {name}"
    if name in ("--output", "--error", "--input") and (source := _mounted_from(value, options.request)):
        yield f"{name} is a path on the node, not in the container; there the same file is {quoted(source)}"
    if name == "--retain-allocation" and not _asks_for_gpus(options.request):
        yield f"{name} keeps only GPUs, and the header asks for none"


def _mounted_from(path: str, request: JobRequest) -> str:
    for mount in request.container_mounts:
        source, target = decode(mount.source).rstrip("/"), decode(mount.target)
        if source != target and path.startswith(f"{target}/"):
            return source + path.removeprefix(target)
    return ""


def _asks_for_gpus(request: JobRequest) -> bool:
    counts = request.gpus, request.gres_gpus, request.gpus_per_node, request.gpus_per_task
    return any(gpus.count for gpus in (*counts, request.gres_shards))


def _separates_tasks(pattern: str) -> bool:
    return pattern.lower() in ("none", "/dev/null") or bool(_UNIQUE_IN_ARRAY.search(pattern))


def _lost_signal(script: bytes, to_script: bool) -> str:
    text = decode(script)
    words = set(re.findall(r"\w+", _COMMENT.sub("", text)))
    if not to_script:
        if words & {"srun", "mpirun", "mpiexec"}:
            return ""
        return "--signal without B: reaches only programs that srun starts; use srun, or B: with exec or a trap"
    if not _SHELL.match(text) or "exec" in words:
        return ""
    if "trap" not in words:
        return "--signal with B: reaches only the shell, which has no trap for it; start the program with exec"
    if "wait" not in words:
        return "a shell runs its trap only between commands; start the program with & and then wait"
    return ""
