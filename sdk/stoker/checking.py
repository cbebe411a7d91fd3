"""What a script asks for, and what in it is unlikely to be meant: the findings of `stoker check`."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

from stoker import directives, pitfalls
from stoker.errors import StokerError
from stoker.options.command import Use
from stoker.options.job import JobOptions
from stoker.options.job.commands import NO_HETEROGENEOUS_JOBS
from stoker.options.job.summary import summarize
from stoker.pitfalls import Pitfall
from stoker.script import clean
from stoker.text import legible

_NEXT_COMPONENT = re.compile(rb"^#SBATCH\s+(?:hetjob|packjob)\b", re.MULTILINE)


@dataclass
class Report:
    script: str
    request: dict[str, str] = field(default_factory=dict)
    # Line 0 stands for the header as a whole.
    warnings: list[Pitfall] = field(default_factory=list)
    error: str | None = None


def check_script(name: str, content: bytes, zone: tzinfo, command_line: Sequence[Use] = ()) -> Report:
    report = Report(name)
    try:
        _fill(report, content, JobOptions(time.time(), zone, list(command_line)))
    except StokerError as error:
        report.error = legible(str(error))
    report.warnings.sort(key=lambda pitfall: pitfall.line)
    return report


def _fill(report: Report, content: bytes, given: JobOptions) -> None:
    script = clean(content)
    if script != content:
        report.warnings.append(Pitfall(1, "Stoker reads these line endings and this encoding, but Slurm would not"))
    # A heterogeneous header is well formed, so its first component is still worth checking.
    if component := _NEXT_COMPONENT.search(script, 0, directives.header_length(script)):
        line = script.count(b"\n", 0, component.start()) + 1
        report.warnings.append(Pitfall(line, f"Slurm accepts this, but Stoker will not: {NO_HETEROGENEOUS_JOBS}"))
        script = script[: component.start()]
    report.warnings += pitfalls.in_layout(script)
    options = directives.with_directives(script, given)
    report.request = summarize(options)
    report.warnings += pitfalls.in_options(script, options)
    report.warnings += (Pitfall(0, text) for text in options.warnings)
