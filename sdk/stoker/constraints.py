"""The language of --constraint: features joined by & and |, with parentheses."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from stoker.errors import StokerError
from stoker.spelling import quoted

MAX_LENGTH = 4096
MAX_DEPTH = 16

_TOKEN = re.compile(r"[&|,()]|[^&|,()\s]+")
_OPERATORS = ("&", ",", "|")


@dataclass(frozen=True)
class Constraint:
    """Terms, each with the operator before it. As in Slurm, & and | bind alike, from left to right."""

    terms: tuple[tuple[str, "str | Constraint"], ...] = ()

    @property
    def features(self) -> frozenset[str]:
        """Every feature that it names."""
        return frozenset().union(*({term} if isinstance(term, str) else term.features for _, term in self.terms))

    def matches(self, features: Collection[str]) -> bool:
        met = True
        for operator, term in self.terms:
            holds = term in features if isinstance(term, str) else term.matches(features)
            met = met or holds if operator == "|" else met and holds
        return met


def parse(text: str) -> Constraint:
    """An empty text gives the constraint that every node meets."""
    if len(text) > MAX_LENGTH:
        raise _invalid(text, f"it may have at most {MAX_LENGTH} characters")
    if "*" in text:
        raise _invalid(text, "node counts (feature*N) are not supported; choose the nodes with --nodelist")
    # Brackets ask that all of a job's nodes meet the same alternative, so on one node they only group.
    tokens = _TOKEN.findall(text.replace("[", "(").replace("]", ")"))
    return _parse_group(iter(tokens), text, depth=0) if tokens else Constraint()


def _parse_group(tokens: Iterator[str], text: str, depth: int) -> Constraint:
    """Reads up to the closing parenthesis or, at depth 0, to the end."""
    if depth > MAX_DEPTH:
        raise _invalid(text, f"parentheses may nest at most {MAX_DEPTH} deep")
    terms: list[tuple[str, str | Constraint]] = []
    operator = "&"
    while operator in _OPERATORS:
        token = next(tokens, "")
        if token in (*_OPERATORS, ")", ""):
            raise _invalid(text, "a feature is missing; write it as in a100&(ssd|nvme)")
        terms.append((operator, _parse_group(tokens, text, depth + 1) if token == "(" else token))
        operator = next(tokens, "")
    if operator != (")" if depth else ""):
        raise _invalid(text, "join features with & or |, and close each parenthesis")
    return Constraint(tuple(terms))


def _invalid(text: str, reason: str) -> StokerError:
    return StokerError(f"Invalid feature specification {quoted(text)}: {reason}")
