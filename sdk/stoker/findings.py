"""What a check of `stoker doctor` has found."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    # Stoker works, with less than it can give.
    LIMITED = "limited"
    FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: Verdict
    detail: str
    fix: str = ""


def sound(subject: str, detail: str) -> Finding:
    return Finding(subject, Verdict.OK, detail)


def limited(subject: str, detail: str, fix: str) -> Finding:
    return Finding(subject, Verdict.LIMITED, detail, fix)


def fault(subject: str, detail: str, fix: str) -> Finding:
    return Finding(subject, Verdict.FAULT, detail, fix)
