"""The language of --dependency: "afterok:7:8,singleton"."""

import re
from collections.abc import Iterable

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker_protos.job_pb2 import Dependency

MAX_DEPENDENCIES = 5000

# With no burst buffers to stage out, afterburstbuffer is met as soon as its job ends.
_KINDS = {kind: kind for kind in ("after", "afterany", "afterok", "afternotok", "aftercorr")} | {
    "afterburstbuffer": "afterany"
}
# The state in parentheses lets what `describe` wrote be read back.
_JOB = re.compile(r"([0-9]{1,9})(?:_([0-9]{1,9}|\*))?(?:\+([0-9]{1,9}))?(?:\((?:unfulfilled|failed)\))?")


def parse(text: str) -> tuple[list[Dependency], bool]:
    """The conditions, without repeats, and whether one of them is enough. "" and "0" are none."""
    if text in ("", "0"):
        return [], False
    if "," in text and "?" in text:
        raise _invalid(text, "join conditions with ',' (all of them) or '?' (any one), not both")
    clauses = re.split("[,?]", text, maxsplit=MAX_DEPENDENCIES)
    if sum(clause.count(":") or 1 for clause in clauses) > MAX_DEPENDENCIES:
        raise _invalid(text, f"a job may have at most {MAX_DEPENDENCIES} dependencies; depend on a job array instead")
    unique = {each.SerializeToString(): each for clause in clauses for each in _parse_clause(clause)}
    return list(unique.values()), "?" in text


def describe(dependencies: Iterable[Dependency], any: bool) -> str:
    """As squeue and scontrol show them; empty if there are none."""
    return ("?" if any else ",").join(map(_describe, dependencies))


def _parse_clause(clause: str) -> list[Dependency]:
    if clause.lower().removesuffix("(unfulfilled)") == "singleton":
        return [Dependency(kind="singleton")]
    if _JOB.fullmatch(clause):
        return [_parse_job("afterany", clause, clause)]
    kind, _, jobs = clause.partition(":")
    if kind.lower() not in _KINDS:
        raise _invalid(clause, "the kinds are after, afterany, afterok, afternotok, aftercorr and singleton")
    return [_parse_job(_KINDS[kind.lower()], job, clause) for job in jobs.split(":")]


def _parse_job(kind: str, job: str, clause: str) -> Dependency:
    match = _JOB.fullmatch(job)
    if not match or not int(match[1]):
        raise _invalid(clause, f"{kind} takes job ids, as in {kind}:123:124")
    dependency = Dependency(kind=kind, job_id=int(match[1]), delay_minutes=int(match[3] or 0))
    if match[2] == "*":
        dependency.whole_array = True
    elif match[2]:
        dependency.task_id = int(match[2])
    return dependency


def _describe(dependency: Dependency) -> str:
    text = dependency.kind
    if dependency.job_id:
        text += f":{dependency.job_id}"
    if dependency.HasField("task_id"):
        text += f"_{dependency.task_id}"
    elif dependency.whole_array:
        text += "_*"
    if dependency.delay_minutes:
        text += f"+{dependency.delay_minutes}"
    return f"{text}({'failed' if dependency.failed else 'unfulfilled'})"


def _invalid(text: str, reason: str) -> StokerError:
    return StokerError(f"Job dependency problem in {quoted(text)}: {reason}")
